"""Finds the histories in JSON of any layout, and what was recorded beside them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tokenweir.replay._log import HISTORY_KEYS, Json
from tokenweir.replay._records import Record

_ROLES = ("system", "developer", "user", "assistant", "model", "tool", "function")
#: Where a message keeps what it says. Nothing in there describes the call.
_CONTENT_KEYS = ("content", "parts", "tool_calls")
#: Under these a proxy's log or a batch file keeps the body that was sent.
_WRAPPERS = ("request", "body", "params")
#: How many containers deep a history, or a fact about it, is looked for.
_DEPTH = 4
_ANTHROPIC_BLOCKS = (
    "tool_use",
    "tool_result",
    "thinking",
    "redacted_thinking",
    "image",
    "document",
)
_RESPONSES_PARTS = ("input_text", "output_text", "input_image", "input_file")


class Place(NamedTuple):
    """Where a history is."""

    record: Record
    messages: Any
    #: Its key in the first holder; empty for a list that stands alone.
    key: str = ""
    #: The objects around it that describe it alone, innermost first.
    holders: tuple[Json, ...] = ()
    #: Those further out, which it shares with the other items of a list.
    shared: tuple[Json, ...] = ()


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if "role" in value:
        return value["role"] in _ROLES and any(key in value for key in _CONTENT_KEYS)
    return "parts" in value or value.get("type") == "reasoning" or {"call_id", "type"} <= set(value)


def is_setup(message: Json) -> bool:
    return message.get("role") in ("system", "developer")


def is_reply(message: Json) -> bool:
    kind = str(message.get("type"))
    is_item = kind == "reasoning" or kind.endswith("_call")
    return is_item or message.get("role") in ("assistant", "model")


def _is_history(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value))


def _history_key(value: Any) -> str | None:
    """The key of the history, if `value` is a request body."""
    if not isinstance(value, dict):
        return None
    for key in HISTORY_KEYS.values():
        history = value.get(key)
        if _is_history(history) or ("model" in value and isinstance(history, list | str)):
            return key
    return None


def request_in(value: Any) -> Json | None:
    """`value` itself, or the body that it wraps."""
    if not isinstance(value, dict):
        return None
    return next(filter(_history_key, (value, *map(value.get, _WRAPPERS))), None)


def histories(record: Record) -> Iterator[Place]:
    """Each request body or list of messages in the record. One that is found hides deeper ones."""
    return _search(record, record.value, (), (), _DEPTH)


def _search(
    record: Record, value: Any, holders: tuple[Json, ...], shared: tuple[Json, ...], depth: int
) -> Iterator[Place]:
    if _is_history(value):
        yield Place(record, value, "", holders, shared)
    elif isinstance(value, list) and depth:
        for at, item in enumerate(value):
            if isinstance(item, dict | list):
                yield from _search(record.inside(at), item, (), (*holders, *shared), depth - 1)
    elif isinstance(value, dict):
        holders = (value, *holders)
        inner = {key: each for key, each in value.items() if not key.startswith("response")}
        if (request := request_in(value)) and (key := _history_key(request)):
            holders = holders if request is value else (request, *holders)
            yield Place(record, request[key], key, holders, shared)
        elif keys := [key for key, each in inner.items() if _is_history(each)]:
            yield from (Place(record.inside(key), value[key], key, holders, shared) for key in keys)
        elif depth:
            for key, each in inner.items():
                if isinstance(each, dict | list):
                    yield from _search(record.inside(key), each, holders, shared, depth - 1)


def objects_within(holders: Sequence[Json]) -> Iterator[Json]:
    """`holders` and the objects nested in them, the outer ones first."""
    for _ in range(_DEPTH):
        yield from holders
        holders = [
            inner
            for holder in holders
            for key, inner in holder.items()
            if isinstance(inner, dict) and key not in _CONTENT_KEYS
        ]


def text_under(keys: Sequence[str], holders: Iterable[Json]) -> str | None:
    values = (holder.get(key) for holder in holders for key in keys)
    return next((value for value in values if value and isinstance(value, str)), None)


def _objects(values: Any) -> Iterator[Json]:
    return (each for each in (values if isinstance(values, list) else ()) if isinstance(each, dict))


def format_of(request: Json) -> str:
    """The wire format, from what only one of them has; failing that, from the model."""
    if "contents" in request:
        return "gemini"
    if "messages" not in request:
        return "openai-responses"
    for message in _objects(request["messages"]):
        if "tool_calls" in message or message.get("role") in ("tool", "function", "developer"):
            return "openai-chat"
        if any(each.get("type") in _ANTHROPIC_BLOCKS for each in _objects(message.get("content"))):
            return "anthropic"
    tools = list(_objects(request.get("tools")))
    if "system" in request or any("input_schema" in tool for tool in tools):
        return "anthropic"
    first: Json = next(_objects(request["messages"]), {})
    if first.get("role") == "system" or any("function" in tool for tool in tools):
        return "openai-chat"
    return "anthropic" if "claude" in str(request.get("model")).lower() else "openai-chat"


def request_of(messages: list[Json], format: str | None) -> Json:
    """A request that holds bare `messages` under the key of their format."""
    if format:
        return {HISTORY_KEYS[format]: messages}
    if any("parts" in message for message in messages):
        return {"contents": messages}
    parts = (part for message in messages for part in _objects(message.get("content")))
    if any("role" not in message for message in messages) or any(
        part.get("type") in _RESPONSES_PARTS for part in parts
    ):
        return {"input": messages}
    return {"messages": messages}
