"""From a request to a plan: the steps in order, cheapest first."""

from collections.abc import Generator, Mapping
from typing import Any

from tokenweir._clearing import clear_if_cheap, clear_under_pressure
from tokenweir._compaction import Outcome, summarise, target_tokens
from tokenweir._conversation import RELEASED, Conversation
from tokenweir._errors import ContextOverflow
from tokenweir._events import Event, Plan
from tokenweir._fitting import fit_bytes, fit_tokens, shorten_newest
from tokenweir._summary import SummaryJob

Steps = Generator[SummaryJob, Outcome, Plan]


def prepare(
    conversation: Conversation,
    request: Mapping[str, Any],
    profile: str,
    *,
    manual: bool = False,
    recovering: bool = False,
    focus: str | None = None,
) -> Steps:
    now_ms = conversation.now_ms()
    conversation.take_in(request)
    if conversation.status.history_on_server:
        if manual:
            conversation.report("compaction_skipped", "history_on_server")
        return _plan(conversation, now_ms, recovering)

    if not (manual or recovering):
        clear_if_cheap(conversation, now_ms)
    policy = conversation.policy
    if manual or conversation.tokens >= conversation.limit * policy.compact_at:
        yield from _relieve(conversation, profile, manual, focus)
        # The request begins after any wait for a summary.
        now_ms = conversation.now_ms()
    if policy.enforce_limit:
        fit_bytes(conversation)
    return _plan(conversation, now_ms, recovering)


def _relieve(
    conversation: Conversation, profile: str, manual: bool, focus: str | None
) -> Generator[SummaryJob, Outcome, None]:
    policy, start = conversation.policy, len(conversation.events)
    trigger = conversation.limit * policy.compact_at
    mark = conversation.mark()
    if conversation.tokens > conversation.limit and policy.enforce_limit:
        shorten_newest(conversation)
    excess = conversation.tokens - target_tokens(conversation)
    if excess > 0 and not manual:
        clear_under_pressure(conversation, at_least=excess)

    # Hysteresis: once at the trigger, only a fill under the target will do.
    if manual or (policy.compaction and conversation.tokens > target_tokens(conversation)):
        status = conversation.status
        yield from summarise(conversation, "manual" if manual else "fill", profile, focus)
        if conversation.status is not status:
            mark = conversation.mark()
    if trigger <= conversation.tokens <= conversation.limit:
        # No summary came. A batch as large as the hysteresis band still buys some turns.
        band = trigger - target_tokens(conversation)
        clear_under_pressure(conversation, at_least=max(band, policy.min_saving))
    if conversation.tokens > conversation.limit and policy.enforce_limit:
        vetoed = any(event.reason == "compacted:fill" for event in conversation.events[start:])
        try:
            fit_tokens(conversation, may_digest=policy.compaction and not vetoed)
        except ContextOverflow:
            # No request went out, so nothing is given up for it.
            conversation.roll_back(mark)
            raise


def _plan(conversation: Conversation, now_ms: int, recovering: bool) -> Plan:
    status, memory, totals = conversation.status, conversation.memory, conversation.totals
    for position in conversation.core.new_duplicates():
        conversation.report("duplicate_result", "already_answered", figures={"message": position})
    request = conversation.outgoing(conversation.core.send())
    if conversation.core.release():
        conversation.request = {**conversation.request, conversation.core.history_key: RELEASED}
    tokens, measured = conversation.tokens, conversation.measured
    if not (status.is_repeat or recovering):
        totals.requests += 1
        totals.tokens_sent += tokens
        totals.tokens_saved += conversation.gauge.tokens(status.unedited_tokens) - tokens
        memory.refusals = 0
    memory.began_ms = now_ms
    memory.sent_local, memory.sent_guesses = measured
    memory.output = memory.reasoning = None
    memory.billed = memory.cached = 0

    events = conversation.deliver()
    for event in events:
        totals.clearings += event.kind == "cleared"
        totals.compactions += event.kind == "compacted"
    fill = conversation.fill
    is_calm = not events and fill < conversation.policy.advise_at
    warning = None if is_calm else _warning(conversation, events)
    estimated = status.estimated or conversation.gauge.learns_ratio
    limit, origins = conversation.limit, conversation.core.origins()
    return Plan(request, tokens, fill, events, warning, limit, estimated, measured, origins)


def _warning(conversation: Conversation, events: tuple[Event, ...]) -> str | None:
    policy, breaker, fill = conversation.policy, conversation.breaker, conversation.fill
    state = f"The context window is {fill:.0%} full"
    reasons = {(event.kind, event.reason) for event in events}
    kinds = {kind for kind, _ in reasons}
    if "breaker_opened" in kinds or ("compaction_skipped", "breaker_open") in reasons:
        wait = max(breaker.wait_seconds(policy, conversation.now_ms()), 0)
        return (
            f"{state}. The summariser failed {breaker.failures} times in a row "
            f"({breaker.last_error}), so the breaker is open for {wait:.0f} s; a request that does "
            "not fit gets the built-in digest. Mend the summariser and call reset_breaker(), "
            "or start a new conversation from handoff()."
        )
    if "compaction_failed" in kinds:
        return f"{state}. The summariser failed ({breaker.last_error}), and will be tried again."
    if fill < policy.advise_at or kinds & {"cleared", "compacted"}:
        return None
    if conversation.status.history_on_server:
        return f"{state}. The server holds the history, so only the server can compact it."
    if ("compaction_skipped", "target_unreachable") in reasons:
        return (
            f"{state}, and no summary can bring it under {policy.target:.0%}: the system "
            "prompt, tools, pinned content and latest messages take too much."
        )
    return f"{state}. At a natural break, call compact(request, focus=...) with what matters next."
