"""Tier 1: replace old tool results by markers, at the moments when that is cheap."""

from tokenweir._conversation import Conversation
from tokenweir._policy import seconds

_DEFAULT_GAP = 3600
_LONG_LIFETIME = 3600
#: On a warm cache, a batch must take at least this share off the prompt.
_SMALLEST_SHARE = 0.15


def _cache_lifetime(conversation: Conversation) -> int | None:
    return conversation.status.cache_seconds or conversation.memory.cache_seconds


def _prices(conversation: Conversation) -> tuple[float, float]:
    """What a token costs to send again and to send anew, in uncached input tokens."""
    model, lifetime = conversation.model, _cache_lifetime(conversation)
    if lifetime is None and not conversation.status.caches_by_default:
        return 1.0, 1.0
    is_long = lifetime is not None and lifetime >= _LONG_LIFETIME
    return model.cache_read, model.cache_write_long if is_long else model.cache_write


def _cold(conversation: Conversation, now_ms: int) -> dict[str, float] | None:
    policy, began_ms = conversation.policy, conversation.memory.began_ms
    if not policy.idle_clearing or began_ms is None:
        return None
    if conversation.is_subagent and not policy.idle_subagents:
        return None
    if policy.idle_gap is None:
        gap: float = _cache_lifetime(conversation) or _DEFAULT_GAP
    else:
        gap = seconds(policy.idle_gap)
    idle = (now_ms - began_ms) / 1000
    return {"idle_seconds": idle, "gap_seconds": gap} if idle > gap else None


def _broke_even(conversation: Conversation, saving: int) -> dict[str, float] | None:
    """Rent or buy: clear once the rent paid on old results equals the price of the edit.

    With results arriving at a steady rate this is the cheapest batch size, and whatever comes
    next it costs at most twice what hindsight would.
    """
    if saving < conversation.tokens * _SMALLEST_SHARE:
        return None
    read, write = _prices(conversation)
    carry_cost = conversation.memory.carried * read
    rewrite_cost = (conversation.tokens - saving) * (write - read)
    if carry_cost < rewrite_cost:
        return None
    return {
        "carry_cost": carry_cost,
        "rewrite_cost": rewrite_cost,
        "read_price": read,
        "write_price": write,
    }


def clear_if_cheap(conversation: Conversation, now_ms: int) -> None:
    """The cold track, then the warm track's rules that are about cost."""
    policy = conversation.policy
    cold = _cold(conversation, now_ms)
    is_warm_turn = not conversation.status.is_repeat and (
        policy.break_even or policy.clear_after_results
    )
    if not (cold or is_warm_turn):
        return
    count, saving = _survey(conversation)
    if is_warm_turn:
        conversation.memory.carried += saving
    if saving < max(policy.min_saving, 1):
        return
    if cold:
        reason, figures = "idle", cold
    elif policy.clear_after_results and count >= policy.clear_after_results:
        reason, figures = "count", {}
    elif policy.break_even and (costs := _broke_even(conversation, saving)):
        reason, figures = "break_even", costs
    else:
        return
    # Money is no reason to lose the reasoning of a loop that is still running.
    by_server = policy.clear_on_server and conversation.core.server_can_clear()
    may_lose_reasoning = conversation.model.binds_thinking and not by_server
    if not (may_lose_reasoning and conversation.core.clearing_costs_reasoning()):
        _clear(conversation, reason, count, saving, figures)


def clear_under_pressure(conversation: Conversation, *, at_least: float) -> None:
    """Clears if that saves `at_least` tokens."""
    if conversation.policy.pressure_clearing:
        count, saving = _survey(conversation)
        if saving >= max(at_least, 1):
            _clear(conversation, "pressure", count, saving, {})


def _survey(conversation: Conversation) -> tuple[int, int]:
    count, gain = conversation.core.survey()
    gauge, local = conversation.gauge, conversation.status.tokens
    return count, conversation.tokens - gauge.tokens(local - gain) if gain else 0


def _clear(
    conversation: Conversation, reason: str, count: int, saving: int, figures: dict[str, float]
) -> None:
    figures = {"results": count, "expected_saving": saving, **figures}
    if conversation.is_vetoed("cleared", reason, saving, figures=figures):
        return
    by_server = conversation.policy.clear_on_server and conversation.format == "anthropic"
    conversation.report_edit("cleared", reason, conversation.core.clear(by_server), figures=figures)
    conversation.memory.carried = 0
