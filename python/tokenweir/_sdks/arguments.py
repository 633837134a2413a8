"""Reads and changes the keyword arguments of an SDK's method, without changing the original."""

from collections.abc import Mapping
from typing import Any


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


def merged_headers(given: Any, added: Mapping[str, str]) -> dict[str, Any]:
    """`given` with each added value in its comma-separated header. A sentinel stands for none."""
    headers = dict(given) if isinstance(given, Mapping) else {}
    for name, more in added.items():
        values = [headers.pop(own) for own in list(headers) if own.lower() == name]
        listed = ",".join([*(value for value in values if isinstance(value, str)), more])
        headers[name] = ",".join(dict.fromkeys(filter(None, map(str.strip, listed.split(",")))))
    return headers


def with_headers(request: Mapping[str, Any], added: Mapping[str, str]) -> dict[str, Any]:
    headers = request.get("extra_headers")
    # This header replaces the one that the SDK builds from `betas`.
    if "anthropic-beta" in added and request.get("betas"):
        headers = merged_headers(headers, {"anthropic-beta": ",".join(request["betas"])})
    return {**request, "extra_headers": merged_headers(headers, added)}
