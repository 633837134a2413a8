"""Tells messages and request bodies from other JSON, and their format."""

from collections.abc import Iterable, Sequence
from typing import Any

from tokenweir import _core
from tokenweir._checks import Format
from tokenweir._errors import InvalidLog, InvalidRequest
from tokenweir._usage import usages_in
from tokenweir.replay._log import FORMATS, HISTORY_KEYS, Json
from tokenweir.replay._records import parse

_ROLES = ("system", "developer", "user", "assistant", "model", "tool", "function")
_CONTENT_KEYS = ("content", "parts", "tool_calls")
#: Under these a proxy's log or a batch file keeps the body that was sent.
_WRAPPERS = ("request", "body", "params")
_MODEL_KEYS = frozenset(map(_core.model_key, FORMATS))


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if "role" in value:
        return value["role"] in _ROLES and any(key in value for key in _CONTENT_KEYS)
    return "parts" in value or value.get("type") == "reasoning" or {"call_id", "type"} <= set(value)


def is_setup(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") in ("system", "developer")


def is_reply(message: Json) -> bool:
    kind = str(message.get("type"))
    is_item = kind == "reasoning" or kind.endswith("_call")
    return is_item or message.get("role") in ("assistant", "model")


def is_history(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value))


def history_key_of(value: Any) -> str | None:
    """The key of the history, if `value` is a request body."""
    if not isinstance(value, dict):
        return None
    for key in HISTORY_KEYS:
        history = value.get(key)
        names_model = isinstance(history, list | str) and _MODEL_KEYS & set(value)
        # Traces call whatever went into a span its input.
        if names_model or (is_history(history) and key != "input"):
            return key
    return None


def request_in(value: Any) -> Json | None:
    """`value` itself, or the body that it wraps."""
    if not isinstance(value, dict):
        return None
    return next(filter(history_key_of, (value, *map(value.get, _WRAPPERS))), None)


def text_under(keys: Sequence[str], holders: Iterable[Json]) -> str | None:
    values = (holder.get(key) for holder in holders for key in keys)
    return next((value for value in values if value and isinstance(value, str)), None)


def format_of(
    messages: Any, request: Json | None, model: str | None, usage: Json | None = None
) -> tuple[Format, bool]:
    """Of a request or bare messages, and whether it is a guess from usage or the model."""
    key = history_key_of(request)
    possible = [each for each in FORMATS if key in (None, _core.history_key(each))]
    sniffed = _core.sniff(request or {HISTORY_KEYS[0]: messages})
    # Anthropic's own API has no system role among the opening messages.
    is_plain = not (isinstance(messages, list) and messages and is_setup(messages[0]))
    usual = "anthropic" if is_plain and "claude" in (model or "").lower() else "openai-chat"
    named = [each for each in possible if _core.model_key(each) in set(request or ()) - {"model"}]
    answered = [each for each in possible if usages_in(each, usage)]
    likely = sniffed, *named, *answered, usual, *possible
    ranked = [each for each in likely if each and each in possible]
    return next((each for each in ranked if _reads(each, messages)), ranked[0]), not sniffed


def _reads(format: Format, messages: Any) -> bool:
    try:
        _core.transcript(format, messages if isinstance(messages, list) else [])
    except InvalidRequest:
        return False
    return True


def request_in_text(
    text: str, name: str, format: Format | None, model: str | None
) -> tuple[Json, Format] | None:
    """The request or list of messages that `text` is, and its format. `None` for other JSON.

    `format` says that it is one, and `model` helps to tell the format.

    Raises:
        InvalidLog: It is not JSON.
    """
    records, cut_line = parse(text, name)
    value = records[0].value if len(records) == 1 and not cut_line else None
    if isinstance(value, list) and value and all(map(is_message, value)):
        format = format or format_of(value, None, model)[0]
        return {_core.history_key(format): value}, format
    request = request_in(value)
    if format and isinstance(value, dict):
        return request or value, format
    if format:
        raise InvalidLog(f"{name}: expected one JSON request body or list of messages")
    if not (request and (key := history_key_of(request))):
        return None
    model = model or text_under(["model"], [request])
    return request, format_of(request[key], request, model)[0]
