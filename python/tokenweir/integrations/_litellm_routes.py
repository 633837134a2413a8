"""What LiteLLM's routes pass on to Claude, called directly or by the Agents SDK."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tokenweir._checks import Format
from tokenweir.integrations import _wire
from tokenweir.integrations._adapter import Changes, Route
from tokenweir.integrations._wire import ANTHROPIC, Json

_TAKE_BETAS = ("anthropic", "bedrock", "vertex_ai")
_TAKE_BREAKPOINTS = (*_TAKE_BETAS, "azure_ai", "databricks", "openrouter")
_POINTS = "cache_control_injection_points"


@lru_cache(maxsize=256)
def route(model: str, provider: str | None = None) -> Route:
    if not provider:
        provider = "anthropic" if model.startswith("claude") else model.partition("/")[0]
        provider = "bedrock" if "anthropic." in provider else provider
    # Converse, Bedrock's default, drops the request to clear.
    clears = "invoke/" in model if provider == "bedrock" else provider in _TAKE_BETAS
    return Route(provider in _TAKE_BETAS, clears, provider in _TAKE_BREAKPOINTS)


def settings(format: Format, model: str, route: Route, given: Json) -> tuple[Json, Json | None]:
    """Those that a window needs to know of, and any breakpoint that will precede the history."""
    found, leading = _wire.settings(format, given), None
    effort = given.get("reasoning_effort")
    effort = effort.get("effort") if isinstance(effort, Mapping) else effort
    if format == ANTHROPIC and route.takes_betas and isinstance(effort, str):
        found = _thinking_for(model, effort) | found
    for point in _injection_points(given) if route.takes_breakpoint else ():
        marker = point.get("control") or {"type": "ephemeral"}
        is_system = point.get("role") == "system" or point.get("index") in (0, "0")
        if is_system or point.get("location") != "message":
            leading = marker
        else:
            found.setdefault("cache_control", marker)
    return found, leading


def _injection_points(given: Json) -> list[Json]:
    import litellm

    if points := given.get(_POINTS):
        return list(points)
    if not (litellm.enable_anthropic_prompt_caching or given.get("enable_prompt_caching")):
        return []
    return [_at_the_end({"type": "ephemeral", "ttl": litellm.anthropic_prompt_caching_ttl})]


def _at_the_end(marker: Json) -> Json:
    return {"location": "message", "index": -1, "control": marker}


@lru_cache(maxsize=256)
def _thinking_for(model: str, effort: str) -> Json:
    from litellm.utils import get_optional_params

    mapped = get_optional_params(
        model, custom_llm_provider="anthropic", reasoning_effort=effort, drop_params=True
    )
    return {"thinking": mapped["thinking"]} if mapped.get("thinking") else {}


def changed_arguments(arguments: Mapping[str, Any], changes: Changes) -> Json:
    """LiteLLM writes an injection point in the form that each route takes."""
    changed = {**arguments, **changes.body}
    if changes.breakpoint:
        changed[_POINTS] = [*(arguments.get(_POINTS) or ()), _at_the_end(changes.breakpoint)]
    return changed


def changed_body(extra_body: Any, changes: Changes) -> Json:
    """`extra_body`, less what would override the changes."""
    return {key: value for key, value in extra_body.items() if key not in changes.body}
