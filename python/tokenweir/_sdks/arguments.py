"""Reads and changes the keyword arguments of an SDK's method, without changing the original."""

import re
from collections.abc import Mapping
from typing import Any

_ONE_REQUEST = re.compile("idempotency|content-(md5|digest)", re.I)


def get(holder: Any, name: str) -> Any:
    """A field of a dict or of an SDK object, or `None`."""
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def setting(request: Mapping[str, Any], name: str) -> Any:
    """`extra_body` wins, as in the SDKs, whose sentinels for "not given" are false."""
    return get(request.get("extra_body"), name) or request.get(name) or None


def without(request: Mapping[str, Any], *names: str) -> dict[str, Any]:
    kept = {name: value for name, value in request.items() if name not in names}
    if kept.get("extra_body"):
        kept["extra_body"] = without(kept["extra_body"], *names)
    return kept


def replaced(request: Mapping[str, Any], name: str, value: Any) -> dict[str, Any]:
    """An empty `value` removes the parameter."""
    return {**without(request, name), **({name: value} if value else {})}


def reusable(headers: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Under the caller's key for one request, a call of ours would pass for that request."""
    return [(name, value) for name, value in headers.items() if not _ONE_REQUEST.search(name)]
