"""Tier 1: replace old tool results by markers, at the moments when that is cheap.

Costs are in uncached input tokens.
"""

from tokenweir._engine.engine import Engine
from tokenweir._models import Model
from tokenweir._policy import seconds

#: How long a cache is taken to last when nothing says.
_DEFAULT_LIFETIME = 3600
_LONG_LIFETIME = 3600
#: On the warm track, a batch must take at least this share off the prompt.
_SMALLEST_SHARE = 0.15
#: A batch needs some tens of requests to earn back its rewrite, and a conversation with fewer
#: than this behind it may well not have them ahead.
_YOUNG_REQUESTS = 32
#: With no cache to lose, a batch this large is worth it even then.
_LARGE_SAVING = 20_000
#: Should the conversation end just after a batch, it costs at most this share more than unmanaged.
_LARGEST_LOSS = 0.10


def cache_prices(model: Model, lifetime: int | None, is_cached: bool) -> tuple[float, float]:
    """What a token costs to send again, and to send anew."""
    if not is_cached:
        return 1.0, 1.0
    is_long = lifetime is not None and lifetime >= _LONG_LIFETIME
    return model.cache_read, model.cache_write_long if is_long else model.cache_write


class _Tariff:
    """What the request in hand costs, given the state of the cache."""

    __slots__ = ("fresh", "idle", "lifetime", "read", "resend", "write")

    def __init__(self, engine: Engine, now_ms: int) -> None:
        status, memory = engine.status, engine.memory
        lifetime = status.cache_seconds or memory.cache_seconds
        is_cached = lifetime is not None or status.caches_by_default
        self.read, self.write = cache_prices(engine.model, lifetime, is_cached)
        self.lifetime = lifetime or _DEFAULT_LIFETIME
        self.idle = None if memory.began_ms is None else (now_ms - memory.began_ms) / 1000
        is_lost = self.idle is None or self.idle > self.lifetime or status.preamble_changed
        #: The price of a token that the last request had too.
        self.resend = self.write if is_lost else self.read
        #: The tokens that it did not have, which are written with or without an edit.
        self.fresh = max(status.tokens - (memory.sent_local or 0), 0)

    def rewrite_cost(self, tokens: int, price: float) -> float:
        """What it costs to write a prompt's older tokens anew, over sending them at `price`."""
        return max(tokens - self.fresh, 0) * (self.write - price)

    def edit_cost(self, tokens: int, saving: int) -> float:
        """What clearing adds to this request's bill at worst, when nothing stays cached."""
        return self.rewrite_cost(tokens - saving, self.resend) - saving * self.resend


def clear_if_cheap(engine: Engine, now_ms: int) -> None:
    """The cold track, then the warm track's rules that are about cost."""
    policy, memory = engine.policy, engine.memory
    tariff = _Tariff(engine, now_ms)
    cold = _cold(engine, tariff)
    is_warm_turn = not engine.status.is_repeat and (policy.break_even or policy.clear_after_results)
    if not (cold or is_warm_turn):
        return
    count, saving = _survey(engine)
    if is_warm_turn:
        memory.carried += saving
        memory.credit += _earned(engine, tariff)
    if saving < max(policy.min_saving, 1):
        return
    if cold:
        reason, figures = "idle", cold
    elif policy.clear_after_results and count >= policy.clear_after_results:
        reason, figures = "count", {}
    elif policy.break_even and (costs := _broke_even(engine, tariff, saving)):
        reason, figures = "break_even", costs
    else:
        return
    # Money is no reason to lose the reasoning of a loop that is still running.
    if engine.model.binds_thinking and engine.core.survey().costs_reasoning:
        return
    cost = round(tariff.edit_cost(engine.tokens, saving))
    if _clear(engine, reason, count, saving, figures):
        memory.credit = max(memory.credit - cost, 0)


def clear_under_pressure(engine: Engine, *, at_least: float) -> None:
    """Clears if that saves `at_least` tokens."""
    if engine.policy.pressure_clearing:
        count, saving = _survey(engine)
        if saving >= max(at_least, 1):
            _clear(engine, "pressure", count, saving, {})


def _cold(engine: Engine, tariff: _Tariff) -> dict[str, float] | None:
    policy, idle = engine.policy, tariff.idle
    if not policy.idle_clearing or idle is None:
        return None
    if engine.is_subagent and not policy.idle_subagents:
        return None
    gap = tariff.lifetime if policy.idle_gap is None else seconds(policy.idle_gap)
    return {"idle_seconds": idle, "gap_seconds": gap} if idle > gap else None


def _earned(engine: Engine, tariff: _Tariff) -> int:
    """What earlier edits save on this request, plus the share of its cost that may be risked."""
    status = engine.status
    removed = status.unedited_tokens - status.tokens
    unmanaged = (engine.tokens + removed) * tariff.resend
    unmanaged += tariff.fresh * (tariff.write - tariff.resend)
    return max(int(removed * tariff.resend + unmanaged * _LARGEST_LOSS), 0)


def _broke_even(engine: Engine, tariff: _Tariff, saving: int) -> dict[str, float] | None:
    """Rent or buy: clear once the rent paid on old results equals the price of the edit.

    With results arriving at a steady rate, that is the cheapest size for a batch.
    """
    status, memory = engine.status, engine.memory
    if saving < engine.tokens * _SMALLEST_SHARE:
        return None
    # A pause is the cold track's business. Here only a new system prompt or tool loses the cache.
    price = tariff.write if status.preamble_changed else tariff.read
    is_urgent = price == tariff.write and saving >= _LARGE_SAVING
    if engine.totals.requests < _YOUNG_REQUESTS and not is_urgent:
        return None
    carry_cost = memory.carried * tariff.read
    history = round(status.message_tokens * engine.gauge.ratio)
    rewrite_cost = tariff.rewrite_cost(history - saving, price)
    if carry_cost < rewrite_cost:
        return None
    if tariff.edit_cost(engine.tokens, saving) > memory.credit:
        return None
    return {
        "carry_cost": carry_cost,
        "rewrite_cost": rewrite_cost,
        "read_price": tariff.read,
        "write_price": tariff.write,
    }


def _survey(engine: Engine) -> tuple[int, int]:
    survey = engine.core.survey()
    count, gain = survey.results, survey.gain
    gauge, local = engine.gauge, engine.status.tokens
    return count, engine.tokens - gauge.tokens(local - gain) if gain else 0


def _clear(engine: Engine, reason: str, count: int, saving: int, figures: dict[str, float]) -> bool:
    figures = {"results": count, "expected_saving": saving, **figures}
    if engine.is_vetoed("cleared", reason, saving, figures=figures):
        return False
    engine.report_edit("cleared", reason, engine.core.clear(), figures=figures)
    engine.memory.carried = 0
    return True
