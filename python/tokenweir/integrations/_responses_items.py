"""The Agents SDK's input items, as turns and back, for a model that does not speak Responses."""

from typing import Any

from tokenweir.integrations import _wire
from tokenweir.integrations._bridge import Dialect
from tokenweir.integrations._wire import Json, Revision, Turn


def _turn(item: Json) -> Turn:
    kind = item.get("type", "message")
    if kind == "function_call":
        return "assistant", [_wire.call(item["call_id"], item["name"], item["arguments"])]
    if kind == "function_call_output":
        output = item["output"]
        content = output if isinstance(output, str) else _wire.chat_blocks(output)
        return "user", [_wire.result(item["call_id"], content)]
    if kind == "reasoning":
        whole = (item.get("provider_data") or {}).get("thinking_blocks")
        words = "".join(each["text"] for each in item.get("content") or ())
        return "assistant", list(whole or [_wire.thinking(words, item.get("encrypted_content"))])
    if kind != "message":
        return "assistant", [_wire.data(item)]
    role: Any = "system" if item["role"] == "developer" else item["role"]
    return role, _wire.chat_blocks(item["content"])


def _revise(item: Json, revisions: list[Revision | None]) -> Json | None:
    (revision,) = revisions
    if revision is None:
        return None
    if revision.results:
        return {**item, "output": revision.results[item["call_id"]]}
    if revision.arguments:
        return {**item, "arguments": _wire.arguments_text(revision.arguments[item["call_id"]])}
    return {**item, "content": _wire.with_media(item["content"], revision, _input_text)}


def _input_text(words: str) -> dict[str, Any]:
    return {"type": "input_text", "text": words}


DIALECT = Dialect(
    lambda item: ([_turn(item)], False), _revise, lambda role, text: {"role": role, "content": text}
)
