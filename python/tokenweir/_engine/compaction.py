"""Tier 2: plan a cut, ask for a summary, and commit it only if it is good.

Nothing here calls a summariser. `summarise` yields a job and is sent the outcome, so sync and
async callers share it.
"""

import math
import zlib
from collections.abc import Generator
from time import perf_counter
from typing import Any, NamedTuple

from tokenweir import _core
from tokenweir._breaker import Breaker
from tokenweir._conversation import Conversation
from tokenweir._errors import InvalidRequest
from tokenweir._events import Kind
from tokenweir._policy import seconds
from tokenweir._summary import Summary, SummaryJob

DIGEST = "digest"
#: A summary is asked to take at most this share of the limit, and of what it replaces.
_SHARE_OF_LIMIT = 1 / 8
_SHARE_OF_REMOVED = 3 / 4
#: The tail takes at most this share of the messages, so a compaction at low fill has work to do.
_SHARE_OF_MESSAGES = 1 / 3
#: Of the space for messages, what is kept word for word must leave the summary some.
_SHARE_FOR_KEEPING = 0.95
#: Nothing useful can be said in fewer tokens.
_SMALLEST_SUMMARY = 24


class Outcome(NamedTuple):
    """A summary, or the failure's description, or neither if the attempt was put off."""

    summary: Summary | None
    error: str | None
    latency_ms: float


class Room(NamedTuple):
    cut: _core.PlannedCut
    #: The size of the request with an empty summary.
    floor: int
    #: The summary's size if space were no object, and the space under the ceiling; local tokens.
    wanted: int
    free: int

    @property
    def budget(self) -> int:
        return min(self.wanted, self.free)


def target_tokens(conversation: Conversation) -> int:
    """The largest size that is under the target."""
    return math.ceil(conversation.limit * conversation.policy.target) - 1


def find_room(conversation: Conversation, ceiling: int) -> Room | None:
    """A cut with the usual tail, or with the shortest if the summary needs the space."""
    core, gauge, status = conversation.core, conversation.gauge, conversation.status
    limit, policy = gauge.to_local(conversation.limit), conversation.policy
    frame, room = core.summary_frame(), None
    usual = min(limit * policy.keep_tail, status.message_tokens * _SHARE_OF_MESSAGES)
    most = max(status.message_tokens + gauge.to_local(conversation.limit - conversation.tokens), 0)
    for tail in (int(usual), 0):
        cut = core.plan_cut(tail, int(most * _SHARE_FOR_KEEPING), conversation.model.binds_thinking)
        if cut is None:
            break
        gain = cut.removed_tokens - frame
        wanted = min(policy.summary_tokens, limit * _SHARE_OF_LIMIT, gain * _SHARE_OF_REMOVED)
        if wanted < _SMALLEST_SUMMARY:
            continue
        floor = gauge.tokens(status.tokens - gain)
        # The margin covers framing that changes with the new neighbours.
        room = Room(cut, floor, int(wanted), int(gauge.to_local(ceiling - floor) * 0.95) - 8)
        if room.free >= room.wanted:
            break
    return room


def summarise(
    conversation: Conversation, reason: str, profile: str, focus: str | None = None
) -> Generator[SummaryJob, Outcome, None]:
    """One attempt. `reason` is `"manual"` for one that bypasses the breaker and the veto."""
    room = find_room(conversation, target_tokens(conversation))
    if obstacle := _obstacle(conversation, room, reason, profile):
        return _report(conversation, "compaction_skipped", obstacle, profile)
    assert room is not None
    saving = conversation.tokens - room.floor
    if reason != "manual" and conversation.is_vetoed("compacted", reason, saving, profile=profile):
        return None
    if profile == DIGEST:
        return digest(conversation, room, reason, room.budget, focus)

    request, size = conversation.request, conversation.status.tokens
    conversation.summarising = True
    try:
        outcome = yield _job(conversation, room, focus)
    finally:
        conversation.summarising = False
    # Messages may have arrived, and other calls may have used the window.
    conversation.take_in(request)
    arrived = max(conversation.status.tokens - size, 0)
    return _conclude(conversation, room, reason, profile, outcome, arrived)


def _obstacle(conversation: Conversation, room: Room | None, reason: str, profile: str) -> str:
    if room is None:
        return "nothing_to_summarise"
    if room.free < _SMALLEST_SUMMARY:
        return "target_unreachable"
    if profile != DIGEST and reason != "manual":
        if conversation.summarising:
            return "in_progress"
        if conversation.breaker.state(conversation.policy, conversation.now_ms()) == "open":
            return "breaker_open"
    return ""


def _job(conversation: Conversation, room: Room, focus: str | None) -> SummaryJob:
    before_cut, removed = conversation.core.before_cut(room.cut)
    tokenizer, ratio = (
        conversation.tokenizer or conversation.model.vocabulary,
        conversation.gauge.ratio,
    )

    def count(text: str) -> int:
        local = _core.count(text, tokenizer) if isinstance(tokenizer, str) else tokenizer(text)
        return math.ceil(local * ratio)

    return SummaryJob(
        format=conversation.format,
        model=conversation.model_name or "",
        messages=removed,
        request=conversation.outgoing(before_cut),
        tokens=conversation.gauge.tokens(conversation.status.tokens - room.cut.tail_tokens),
        input_limit=conversation.limit,
        focus=focus,
        max_tokens=int(room.budget * min(ratio, 1)),
        timeout=seconds(conversation.policy.summary_timeout),
        key=f"{room.cut.identity:016x}{zlib.crc32(ascii(focus).encode()):08x}",
        cache_seconds=conversation.status.cache_seconds,
        count=count,
    )


def _conclude(
    conversation: Conversation,
    room: Room,
    reason: str,
    profile: str,
    outcome: Outcome,
    arrived: int,
) -> None:
    summary, error, latency = outcome
    if summary is None and error is None:
        return _report(conversation, "compaction_skipped", "deferred", profile, latency=latency)
    before, policy = conversation.tokens, conversation.policy
    profile = (summary.profile if summary else None) or profile
    if summary is not None and not (error := summary.fault()):
        if not conversation.core.is_current(room.cut):
            return _report(conversation, "compaction_skipped", "stale", profile, latency=latency)
        error = _commit(conversation, room, summary, arrived)

    was_open = conversation.breaker.failures >= policy.max_failures
    if error:
        conversation.breaker.fail(error, conversation.now_ms())
        _report(conversation, "compaction_failed", reason, profile, latency=latency)
        if conversation.breaker.failures >= policy.max_failures:
            cause = "probe_failed" if was_open else "failures"
            _report(conversation, "breaker_opened", cause, profile, latency=latency)
        return None
    conversation.breaker = Breaker()
    _compacted(conversation, reason, profile, before, latency)
    if was_open:
        _report(conversation, "breaker_closed", "success", profile, latency=latency)
    return None


def _commit(conversation: Conversation, room: Room, summary: Summary, arrived: int) -> str | None:
    """Applies `summary`, or returns why not and leaves everything as it was."""
    mark, before = conversation.mark(), conversation.tokens
    if not summary.messages:
        conversation.core.commit_text(room.cut, summary.text)
    else:
        try:
            conversation.core.commit_messages(room.cut, list(summary.messages))
        except InvalidRequest:
            return "malformed summary messages"
    conversation.recount()
    if conversation.tokens >= before:
        error = "summary no smaller than what it replaces"
    # What arrived meanwhile is not the summary's fault.
    elif conversation.gauge.tokens(conversation.status.tokens - arrived) > target_tokens(
        conversation
    ):
        error = f"summary leaves the window {conversation.fill:.0%} full"
    else:
        return None
    conversation.roll_back(mark)
    return error


def digest(
    conversation: Conversation, room: Room, reason: str, budget: int, focus: str | None = None
) -> None:
    core, before, began = conversation.core, conversation.tokens, perf_counter()
    core.commit_text(room.cut, core.digest(room.cut, max(budget, _SMALLEST_SUMMARY), focus or ""))
    conversation.recount()
    _compacted(conversation, reason, DIGEST, before, (perf_counter() - began) * 1000)


def _compacted(
    conversation: Conversation, reason: str, profile: str, before: int, latency: float
) -> None:
    _report(conversation, "compacted", reason, profile, before=before, latency=latency)
    conversation.protect_thinking()
    conversation.memory.carried = 0


def _report(
    conversation: Conversation,
    kind: Kind,
    reason: str,
    profile: str,
    *,
    before: int | None = None,
    latency: float = 0.0,
) -> None:
    breaker = conversation.breaker
    details: dict[str, Any] = {"fail_streak": breaker.failures, "last_error": breaker.last_error}
    conversation.report(
        kind, reason, before, compact_latency_ms=latency, profile=profile, **details
    )
