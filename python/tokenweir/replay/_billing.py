"""A provider's prompt cache and bill, in figures only."""

from dataclasses import dataclass
from typing import NamedTuple

from tokenweir._engine.clearing import cache_prices
from tokenweir._models import Model, lookup
from tokenweir.replay._log import Json

#: Prices that stand for every Claude model, and for every other.
_FLAT_CLAUDE = lookup("", "anthropic")
_FLAT_OTHER = lookup("")
_HOUR = 3600


@dataclass(frozen=True, slots=True, kw_only=True)
class CostModel:
    """How requests are billed. An edit to the history always rewrites the whole history."""

    #: Reads at 0.1; writes at 1.25 or 2 for Anthropic and 1 elsewhere. Else each model's own.
    flat_prices: bool = False
    #: The system prompt and tools stay cached across an edit to the history.
    keeps_preamble: bool = True
    #: Seconds that a cache lasts where the request names no lifetime.
    unstated_lifetime: float = _HOUR
    #: The cache is warm when the log's usage shows a hit, whatever the clock says.
    recorded_hits: bool = False


class Bill(NamedTuple):
    tokens: int
    cached: int
    #: In uncached input tokens.
    cost: float


class Cache:
    """What one conversation has in the provider's cache."""

    def __init__(self, costs: CostModel) -> None:
        self._costs = costs
        self._model: str | None = None
        self._time = 0.0
        self._tokens = 0

    def bill(
        self,
        model: Model,
        format: str,
        *,
        time: float,
        tokens: int,
        unchanged: int | None,
        lifetime: int | None,
        is_used: bool,
        recorded_hit: bool | None,
    ) -> Bill:
        """`unchanged` is how much of the prompt is as it was; `None` means all that was sent."""
        costs = self._costs
        is_warm = time - self._time <= (lifetime or costs.unstated_lifetime)
        if costs.recorded_hits and recorded_hit is not None:
            is_warm = recorded_hit
        cached = 0
        if is_used and is_warm and model.name == self._model:
            cached = min(self._tokens, tokens, tokens if unchanged is None else unchanged)
        self._model, self._time, self._tokens = model.name, time, tokens
        if costs.flat_prices:
            model = _FLAT_CLAUDE if format == "anthropic" else _FLAT_OTHER
        read, write = cache_prices(model, lifetime, is_used)
        return Bill(tokens, cached, cached * read + (tokens - cached) * write)


def usage_of(
    format: str, bill: Bill, lifetime: int | None, output: int | None, reasoning: int | None
) -> Json:
    """What the provider would report."""
    fresh = bill.tokens - bill.cached
    if format == "anthropic":
        written = fresh if lifetime else 0
        kind = "1h" if (lifetime or 0) >= _HOUR else "5m"
        return {
            "input_tokens": fresh - written,
            "cache_read_input_tokens": bill.cached,
            "cache_creation_input_tokens": written,
            "cache_creation": {f"ephemeral_{kind}_input_tokens": written},
            "output_tokens": output,
            "output_tokens_details": {"thinking_tokens": reasoning},
        }
    if format == "gemini":
        return {
            "promptTokenCount": bill.tokens,
            "cachedContentTokenCount": bill.cached,
            "candidatesTokenCount": output and output - (reasoning or 0),
            "thoughtsTokenCount": reasoning,
        }
    prompt, answer = ("prompt", "completion") if format == "openai-chat" else ("input", "output")
    return {
        f"{prompt}_tokens": bill.tokens,
        f"{prompt}_tokens_details": {"cached_tokens": bill.cached},
        f"{answer}_tokens": output,
        f"{answer}_tokens_details": {"reasoning_tokens": reasoning},
    }
