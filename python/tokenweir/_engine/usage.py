"""Takes in the usage of a reply."""

from tokenweir._engine import limits
from tokenweir._engine.engine import Engine
from tokenweir._engine.truncation import is_truncated
from tokenweir._events import Measured, Plan
from tokenweir._models import lookup, prices_of
from tokenweir._usage import Usage

#: No call has this many tokens.
_IMPOSSIBLE = 10**9


def record(engine: Engine, usage: Usage, plan: Plan | None) -> None:
    """`plan` is the request that `usage` is for; `None` means the last one."""
    timeline, memory = engine.timeline, engine.memory
    sent = timeline.sent_local
    last = None if sent is None else Measured(sent, timeline.sent_guesses)
    status = getattr(engine, "status", None)
    measured = plan.measured if plan else last
    if measured is None:
        return
    if measured == last and usage.model:
        limits.learn_model(engine, usage.model)

    distrust = None
    if usage.prompt is not None:
        if is_billable(usage):
            model = lookup(memory.model_behind(timeline.sent_model), engine.format)
            engine.cache.settle(plan.ticket if plan else None, usage, prices_of(model))
            _bill(engine, usage, is_last=measured == last)
        expected = engine.gauge.tokens(*measured)
        limit = min(engine.limit or limits.NO_LIMIT, _IMPOSSIBLE)
        if usage.summed:
            distrust = "summed"
        elif measured == last and is_truncated(engine, usage.prompt, measured):
            distrust = "truncated"
        else:
            distrust = engine.gauge.observe(min(usage.prompt, _IMPOSSIBLE * 10), *measured, limit)
        if distrust:
            figures = {"reported": usage.prompt, "expected": expected}
            engine.report("usage_distrusted", distrust, figures=figures)
    if measured == last:
        memory.refusals, engine.before_refusals = 0, None
        most = (status and status.max_output) or engine.limit or _IMPOSSIBLE
        is_possible = max(usage.output or 0, usage.reasoning or 0) <= min(most, _IMPOSSIBLE)
        if usage.output is not None and is_possible and not distrust:
            memory.output, memory.reasoning = usage.output, usage.reasoning


def is_billable(usage: Usage) -> bool:
    """Some gateways open a stream with zeros, which say nothing of the bill."""
    figures = usage.prompt or 0, usage.cache_read or 0, usage.cache_write or 0, *usage.other_passes
    return figures[0] > 0 and max(figures) < _IMPOSSIBLE


def _bill(engine: Engine, usage: Usage, *, is_last: bool) -> None:
    totals, memory = engine.totals, engine.memory
    billed, cached = usage.prompt or 0, usage.cache_read or 0
    totals.tokens_billed += billed
    totals.tokens_cached += cached
    if is_last:
        # A stream reports one call several times, and the latest figure replaces the others.
        totals.tokens_billed -= memory.billed
        totals.tokens_cached -= memory.cached
        memory.billed, memory.cached = billed, cached
