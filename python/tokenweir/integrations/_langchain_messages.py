"""LangChain's messages, as turns and back."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from tokenweir.integrations import _wire
from tokenweir.integrations._bridge import Dialect
from tokenweir.integrations._wire import Json, Revision, Turn

_REASONING = (*_wire.THINKING, "reasoning", "reasoning_content")
#: Blocks that repeat an entry of `tool_calls`.
_CALLS = ("tool_use", "tool_call", "invalid_tool_call", "function_call", "custom_tool_call")
_MEDIA = ("image", "image_url", "input_image", "document", "file", "input_file")
_SOUNDS = ("audio", "input_audio", "video", "media")
_ANTHROPIC_ONLY = ("tool_result", "server_tool_use", "mcp_tool_use", "compaction")


def blocks(content: str | list[Any]) -> list[Json]:
    """One block for each item."""
    if isinstance(content, str):
        return [_wire.text(content)] if content else []
    return [_wire.text(item) if isinstance(item, str) else _block(item) for item in content]


def _block(item: Json) -> Json:
    kind = item.get("type") or ""
    if kind == "non_standard":
        return _block(item["value"])
    if kind in ("text", "input_text", "output_text"):
        return _wire.text(item.get("text", ""))
    if kind == "redacted_thinking" or kind.endswith(_ANTHROPIC_ONLY):
        return item
    if kind in _REASONING:
        inner = item.get("reasoning_content") or item.get("extras") or item
        words = item.get("thinking") or item.get("reasoning") or inner.get("text")
        summary = (each["text"] for each in item.get("summary") or ())
        return _wire.thinking(words or "\n\n".join(summary), inner.get("signature"))
    if kind in _MEDIA or kind in _SOUNDS:
        return item if "source" in item else _media(item)
    return _wire.data(item)


def _media(item: Json) -> Json:
    standard: Any = HumanMessage([item]).content_blocks[0]
    found = standard.get("value", standard)
    url = found.get("url") or found.get("image_url") or found.get("file_data")
    return _wire.media(
        "image" in item["type"],
        url=url if isinstance(url, str) else "",
        base64=found.get("base64") or "",
        mime=found.get("mime_type") or "",
    )


def _kind(item: str | Json) -> str | None:
    return None if isinstance(item, str) else item.get("value", item).get("type")


def _describe(message: BaseMessage) -> tuple[list[Turn], bool]:
    content = message.content
    if isinstance(message, AIMessage):
        return [("assistant", _reply(message))], False
    if isinstance(message, ToolMessage) and not _holds_results(content):
        output = content if isinstance(content, str) else blocks(content)
        result = _wire.result(message.tool_call_id, output, message.status == "error")
        return [("user", [result])], False
    role = getattr(message, "role", message.type)
    if role in ("system", "developer"):
        return [("system", blocks(content))], False
    return [("assistant" if role == "assistant" else "user", blocks(content))], False


def _holds_results(content: str | list[Any]) -> bool:
    return isinstance(content, list) and {*map(_kind, content)} == {"tool_result"}


def _reply(message: AIMessage) -> list[Json]:
    calls = {
        call["id"] or "": _wire.call(call["id"] or "", call["name"] or "", call["args"] or {})
        for listed in (message.tool_calls, message.invalid_tool_calls)
        for call in listed
    }
    content = message.content
    if isinstance(content, list):
        for item in content:
            if isinstance(item, dict) and _kind(item) == "tool_use" and item["id"] not in calls:
                calls[item["id"]] = _wire.call(item["id"], item["name"], item.get("input") or {})
        content = [item for item in content if _kind(item) not in _CALLS]
    return [*blocks(content), *calls.values()]


def _revise(message: BaseMessage, revisions: list[Revision | None]) -> BaseMessage | None:
    (revision,) = revisions
    if revision is None:
        return None
    content = message.content
    if isinstance(message, ToolMessage) and not _holds_results(content):
        words = revision.results[message.tool_call_id]
        return message.model_copy(update={"content": _wire.in_place_of(content, words)})
    update: Json = {}
    if isinstance(message, AIMessage):
        if revision.arguments:
            update["tool_calls"] = [_revised_item(call, revision) for call in message.tool_calls]
    elif revision.media:
        content = _wire.with_media(content, revision, _wire.text)
    if isinstance(content, list):
        kept = (i for i in content if not (revision.without_thinking and _kind(i) in _REASONING))
        update["content"] = [_revised_item(item, revision) for item in kept]
    return message.model_copy(update=update)


def _revised_item(item: Any, revision: Revision) -> Any:
    kind = _kind(item)
    if kind == "tool_result" and (words := revision.results.get(item["tool_use_id"])):
        return {**item, "content": words}
    if kind in _CALLS and (new := revision.arguments.get(item.get("call_id") or item.get("id"))):
        spellings = {"args": new, "input": new, "arguments": _wire.arguments_text(new)}
        return {key: spellings.get(key, value) for key, value in item.items()}
    return item


DIALECT = Dialect(
    _describe,
    _revise,
    lambda role, text: HumanMessage(text) if role == "user" else AIMessage(text),
    ignored=("artifact", "additional_kwargs", "response_metadata", "usage_metadata"),
)
