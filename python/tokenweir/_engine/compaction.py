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
from tokenweir._engine.breaker import Breaker
from tokenweir._engine.engine import DIGEST, Engine
from tokenweir._errors import InvalidRequest
from tokenweir._events import Kind
from tokenweir._policy import seconds
from tokenweir._summary import Summary, SummaryJob

#: A summary is asked to take at most this share of the limit, and of what it replaces.
_SHARE_OF_LIMIT = 1 / 8
_SHARE_OF_REMOVED = 3 / 4
#: The tail takes at most this share of the messages, so a compaction at low fill has work to do.
_SHARE_OF_MESSAGES = 1 / 3
#: Of the space for messages, what is kept word for word must leave the summary some.
_SHARE_FOR_KEEPING = 0.95
#: Nothing useful can be said in fewer tokens.
_SMALLEST_SUMMARY = 24


class Attempt(NamedTuple):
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


def target_tokens(engine: Engine) -> int:
    """The largest size that is under the target."""
    return math.ceil(engine.limit * engine.policy.target) - 1


def find_room(engine: Engine, ceiling: int) -> Room | None:
    """A cut with the usual tail, or with the shortest if the summary needs the space."""
    core, gauge, status = engine.core, engine.gauge, engine.status
    limit, policy = gauge.to_local(engine.limit), engine.policy
    frame, room = core.summary_frame(), None
    usual = min(limit * policy.keep_tail, status.message_tokens * _SHARE_OF_MESSAGES)
    most = max(status.message_tokens + gauge.to_local(engine.limit - engine.tokens), 0)
    for tail in (int(usual), 0):
        cut = core.plan_cut(tail, int(most * _SHARE_FOR_KEEPING), engine.model.binds_thinking)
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
    engine: Engine, reason: str, profile: str, focus: str | None = None
) -> Generator[SummaryJob, Attempt, None]:
    """One attempt. `reason` is `"manual"` for one that bypasses the breaker and the veto."""
    room = find_room(engine, target_tokens(engine))
    if obstacle := _obstacle(engine, room, reason, profile):
        return _report(engine, "compaction_skipped", obstacle, profile)
    assert room is not None
    saving = engine.tokens - room.floor
    if reason != "manual" and engine.is_vetoed("compacted", reason, saving, profile=profile):
        return None
    if profile == DIGEST:
        return digest(engine, room, reason, room.budget, focus)

    request, size = engine.request, engine.status.tokens
    engine.summarising = True
    try:
        attempt = yield _job(engine, room, focus)
    finally:
        engine.summarising = False
    # Messages may have arrived, and other calls may have used the window.
    engine.take_in(request)
    arrived = max(engine.status.tokens - size, 0)
    return _conclude(engine, room, reason, profile, attempt, arrived)


def _obstacle(engine: Engine, room: Room | None, reason: str, profile: str) -> str:
    if room is None:
        return "nothing_to_summarise"
    if room.free < _SMALLEST_SUMMARY:
        return "target_unreachable"
    if profile != DIGEST and reason != "manual":
        if engine.summarising:
            return "in_progress"
        if engine.breaker.state(engine.policy, engine.now_ms()) == "open":
            return "breaker_open"
    return ""


def _job(engine: Engine, room: Room, focus: str | None) -> SummaryJob:
    before_cut, removed = engine.core.before_cut(room.cut)
    tokenizer, ratio = (
        engine.tokenizer or engine.model.vocabulary,
        engine.gauge.ratio,
    )

    def count(text: str) -> int:
        local = _core.count(text, tokenizer) if isinstance(tokenizer, str) else tokenizer(text)
        return math.ceil(local * ratio)

    return SummaryJob(
        format=engine.format,
        model=engine.model_name or "",
        messages=removed,
        request=engine.outgoing(before_cut),
        tokens=engine.gauge.tokens(engine.status.tokens - room.cut.tail_tokens),
        input_limit=engine.limit,
        focus=focus,
        max_tokens=int(room.budget * min(ratio, 1)),
        timeout=seconds(engine.policy.summary_timeout),
        key=f"{room.cut.identity:016x}{zlib.crc32(ascii(focus).encode()):08x}",
        cache_seconds=engine.status.cache_seconds,
        count=count,
    )


def _conclude(
    engine: Engine,
    room: Room,
    reason: str,
    profile: str,
    attempt: Attempt,
    arrived: int,
) -> None:
    summary, error, latency = attempt
    if summary is None and error is None:
        return _report(engine, "compaction_skipped", "deferred", profile, latency=latency)
    before, policy = engine.tokens, engine.policy
    profile = (summary.profile if summary else None) or profile
    if summary is not None and not (error := summary.fault()):
        if not engine.core.is_current(room.cut):
            return _report(engine, "compaction_skipped", "stale", profile, latency=latency)
        error = _commit(engine, room, summary, arrived)

    was_open = engine.breaker.failures >= policy.max_failures
    if error:
        engine.breaker.fail(error, engine.now_ms())
        _report(engine, "compaction_failed", reason, profile, latency=latency)
        if engine.breaker.failures >= policy.max_failures:
            cause = "probe_failed" if was_open else "failures"
            _report(engine, "breaker_opened", cause, profile, latency=latency)
        return None
    engine.breaker = Breaker()
    _compacted(engine, reason, profile, before, latency)
    if was_open:
        _report(engine, "breaker_closed", "success", profile, latency=latency)
    return None


def _commit(engine: Engine, room: Room, summary: Summary, arrived: int) -> str | None:
    """Applies `summary`, or returns why not and leaves everything as it was."""
    mark, before = engine.mark(), engine.tokens
    if not summary.messages:
        engine.core.commit_text(room.cut, summary.text)
    else:
        try:
            engine.core.commit_messages(room.cut, list(summary.messages))
        except InvalidRequest:
            return "malformed summary messages"
    engine.recount()
    if engine.tokens >= before:
        error = "summary no smaller than what it replaces"
    # What arrived meanwhile is not the summary's fault.
    elif engine.gauge.tokens(engine.status.tokens - arrived) > target_tokens(engine):
        error = f"summary leaves the window {engine.fill:.0%} full"
    else:
        return None
    engine.roll_back(mark)
    return error


def digest(engine: Engine, room: Room, reason: str, budget: int, focus: str | None = None) -> None:
    core, before, began = engine.core, engine.tokens, perf_counter()
    core.commit_text(room.cut, core.digest(room.cut, max(budget, _SMALLEST_SUMMARY), focus or ""))
    engine.recount()
    _compacted(engine, reason, DIGEST, before, (perf_counter() - began) * 1000)


def _compacted(engine: Engine, reason: str, profile: str, before: int, latency: float) -> None:
    _report(engine, "compacted", reason, profile, before=before, latency=latency)
    engine.protect_thinking()
    engine.memory.carried = 0


def _report(
    engine: Engine,
    kind: Kind,
    reason: str,
    profile: str,
    *,
    before: int | None = None,
    latency: float = 0.0,
) -> None:
    breaker = engine.breaker
    details: dict[str, Any] = {"fail_streak": breaker.failures, "last_error": breaker.last_error}
    engine.report(kind, reason, before, compact_latency_ms=latency, profile=profile, **details)
