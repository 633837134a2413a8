"""The parameters and beta headers that Anthropic needs for a request that we edited.

They go in `thinking`, `extra_body` and `extra_headers`, which `messages.create` and
`beta.messages.create` both accept.
"""

from collections.abc import Iterable, Mapping
from typing import Any

_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_EDITING_BETA = "context-management-2025-06-27"
_CLEAR_RESULTS = "clear_tool_uses_20250919"
_HEADER = "anthropic-beta"


def _mapping(value: Any) -> Mapping[str, Any]:
    """SDK sentinels and `None` stand for nothing given."""
    return value if isinstance(value, Mapping) else {}


def _get(request: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return _mapping(_mapping(request.get("extra_body")).get(key) or request.get(key))


def _set_extra(request: dict[str, Any], key: str, value: Any) -> None:
    request["extra_body"] = {**_mapping(request.get("extra_body")), key: value}


def can_drop_thinking(request: Mapping[str, Any]) -> bool:
    return _get(request, "thinking").get("type") not in ("disabled", "between_tools")


def add_betas(request: dict[str, Any], betas: Iterable[str]) -> None:
    headers = dict(_mapping(request.get("extra_headers")))
    given = [headers.pop(name) for name in list(headers) if name.lower() == _HEADER]
    named = [part.strip() for value in given if isinstance(value, str) for part in value.split(",")]
    # This header replaces the one that the SDK builds from `betas`.
    merged = dict.fromkeys([*(request.get("betas") or ()), *named, *betas])
    request["extra_headers"] = {**headers, _HEADER: ",".join(merged)}


def drop_stale_thinking(request: dict[str, Any]) -> None:
    # Thinking in the history with no `thinking` parameter means a model that thinks by default.
    thinking = dict(_get(request, "thinking") or {"type": "adaptive"})
    binding = _mapping(thinking.get("block_binding"))
    thinking["block_binding"] = {**binding, "prefix_mismatch_behavior": "drop_block"}
    if "thinking" in _mapping(request.get("extra_body")):
        _set_extra(request, "thinking", thinking)
    else:
        request["thinking"] = thinking
    add_betas(request, [_BINDING_BETA])


def clear_on_server(request: dict[str, Any], keep: int, exempt: Iterable[str]) -> None:
    """`keep` grows with each new result, so the cleared part, and the cache, stay as they are."""
    edit: dict[str, Any] = {
        "type": _CLEAR_RESULTS,
        "trigger": {"type": "input_tokens", "value": 1},
        "keep": {"type": "tool_uses", "value": keep},
    }
    if exempt:
        edit["exclude_tools"] = list(exempt)
    management = _get(request, "context_management")
    others = [each for each in management.get("edits") or () if each.get("type") != _CLEAR_RESULTS]
    _set_extra(request, "context_management", {**management, "edits": [*others, edit]})
    add_betas(request, [_EDITING_BETA])
