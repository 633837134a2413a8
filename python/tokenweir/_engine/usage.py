"""Takes in the usage of a reply."""

from typing import Any

from tokenweir import _core
from tokenweir._conversation import Conversation
from tokenweir._events import Measured

#: What Anthropic's cache keeps to when usage shows that it is on but names no lifetime.
_DEFAULT_LIFETIME = 300
#: No call has this many tokens.
_IMPOSSIBLE = 10**9


def record(conversation: Conversation, reply: Any, measured: Measured | None) -> None:
    """`measured` is the request that `reply` answers; `None` means the last one."""
    memory = conversation.memory
    last = None if memory.sent_local is None else Measured(memory.sent_local, memory.sent_guesses)
    usage = _core.read_usage(conversation.format, reply)
    measured = measured or last
    if usage is None or measured is None:
        return
    if usage.cache_seconds:
        memory.cache_seconds = usage.cache_seconds
    elif conversation.format == "anthropic" and (usage.cache_read or usage.cache_write):
        memory.cache_seconds = memory.cache_seconds or _DEFAULT_LIFETIME

    distrust = None
    if usage.prompt is not None:
        if max(usage.prompt, usage.cache_read or 0) < _IMPOSSIBLE:
            _bill(conversation, usage, is_last=measured == last)
        expected = conversation.gauge.tokens(measured.local)
        limit = conversation.limit or conversation.given_limit or _IMPOSSIBLE
        if usage.summed:
            distrust = "summed"
        else:
            distrust = conversation.gauge.observe(usage.prompt, measured, limit)
        if distrust:
            figures = {"reported": usage.prompt, "expected": expected}
            conversation.report("usage_distrusted", distrust, figures=figures)
    if measured == last:
        memory.refusals = 0
        status = getattr(conversation, "status", None)
        most = (status and status.max_output) or conversation.limit or _IMPOSSIBLE
        is_possible = max(usage.output or 0, usage.reasoning or 0) <= min(most, _IMPOSSIBLE)
        if usage.output is not None and is_possible and not distrust:
            memory.output, memory.reasoning = usage.output, usage.reasoning


def _bill(conversation: Conversation, usage: _core.Usage, *, is_last: bool) -> None:
    totals, memory = conversation.totals, conversation.memory
    billed, cached = usage.prompt or 0, usage.cache_read or 0
    totals.tokens_billed += billed
    totals.tokens_cached += cached
    if is_last:
        # A stream reports one call several times, and the latest figure replaces the others.
        totals.tokens_billed -= memory.billed
        totals.tokens_cached -= memory.cached
        memory.billed, memory.cached = billed, cached
