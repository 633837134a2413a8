"""Claude's own parameters as LiteLLM takes them, called directly or by the Agents SDK."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tokenweir.integrations._wire import SETTINGS, Json

#: Other routes to Claude, such as OpenRouter, do not pass Anthropic's beta headers on.
_ROUTES = ("anthropic", "claude", "bedrock", "vertex_ai")


def takes_betas(route: str) -> bool:
    return route.startswith(_ROUTES)


def settings(model: str, arguments: Mapping[str, Any], extra_body: Mapping[str, Any]) -> Json:
    """Those that a window needs to know of."""
    given = {**arguments, **extra_body}
    found = {key: given[key] for key in SETTINGS if given.get(key)}
    effort = given.get("reasoning_effort")
    effort = effort.get("effort") if isinstance(effort, Mapping) else effort
    if isinstance(effort, str) and (thinking := _thinking_for(model, effort)):
        found.setdefault("thinking", thinking)
    return found


@lru_cache(maxsize=256)
def _thinking_for(model: str, effort: str) -> Any:
    from litellm.utils import get_optional_params

    mapped = get_optional_params(
        model, custom_llm_provider="anthropic", reasoning_effort=effort, drop_params=True
    )
    return mapped.get("thinking")


def without(extra_body: Mapping[str, Any], arguments: Json) -> Json:
    """`extra_body` less what would override `arguments`."""
    return {key: value for key, value in extra_body.items() if key not in arguments}
