"""LiteLLM's Chat messages, as turns for Claude and back. They are dicts or its `Message`s."""

from typing import Any

from tokenweir.integrations import _wire
from tokenweir.integrations._bridge import Dialect
from tokenweir.integrations._wire import Json, Revision, Turn

#: Everywhere that LiteLLM keeps a reply's thinking.
_THINKING_KEYS = ("thinking_blocks", "reasoning_content")


def _fields(value: Any) -> Json:
    return value if isinstance(value, dict) else {**vars(value), **(value.model_extra or {})}


def _turn(message: Json) -> Turn:
    role, content = message["role"], message.get("content")
    if role in ("tool", "function"):
        output = content if isinstance(content, str) else _wire.chat_blocks(content)
        return "user", [_wire.result(message.get("tool_call_id") or message["name"], output)]
    blocks = _wire.chat_blocks(content)
    if role != "assistant":
        return "system" if role == "developer" else role, blocks
    for entry in map(_fields, message.get("tool_calls") or ()):
        function = _fields(entry["function"])
        call = _wire.call(entry["id"], function["name"], function.get("arguments") or {})
        # LiteLLM lists the calls that Anthropic ran itself here too, and they get no tool message.
        blocks.append(_wire.data(call) if entry["id"].startswith("srvtoolu_") else call)
    thinking = [
        block
        if block["type"] == "redacted_thinking"
        else _wire.thinking(block.get("thinking"), block.get("signature"))
        for block in message.get("thinking_blocks") or ()
    ]
    return "assistant", thinking + blocks


def _revise(message: Any, revisions: list[Revision | None]) -> Json | None:
    (revision,) = revisions
    if revision is None:
        return None
    revised = dict(message) if isinstance(message, dict) else message.model_dump(exclude_none=True)
    content: Any = revised.get("content")
    for words in revision.results.values():
        revised["content"] = _wire.in_place_of(content, words)
    if revision.media and revised["role"] != "assistant":
        revised["content"] = _wire.with_media(content, revision, _wire.text)
    if revision.arguments:
        revised["tool_calls"] = [_revised_call(_fields(c), revision) for c in revised["tool_calls"]]
    if revision.without_thinking:
        revised = _without_thinking(revised)
        if extras := revised.get("provider_specific_fields"):
            revised["provider_specific_fields"] = _without_thinking(extras)
        if isinstance(content, list):
            revised["content"] = [part for part in content if part["type"] not in _wire.THINKING]
    return revised


def _without_thinking(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if key not in _THINKING_KEYS}


def _revised_call(entry: Json, revision: Revision) -> Json:
    if entry["id"] not in revision.arguments:
        return entry
    arguments = _wire.arguments_text(revision.arguments[entry["id"]])
    return {**entry, "function": {**_fields(entry["function"]), "arguments": arguments}}


DIALECT = Dialect(
    lambda message: ([_turn(_fields(message))], False),
    _revise,
    lambda role, text: {"role": role, "content": text},
)
