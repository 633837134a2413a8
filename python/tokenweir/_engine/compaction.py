"""Tier 2: plan a cut, ask for a summary, and commit it only if it is good.

Nothing here calls a summariser. `summarise` yields a job and is sent the outcome, so sync and
async callers share it.
"""

import math
import zlib
from collections.abc import Generator
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple

from tokenweir import _core
from tokenweir._engine.breaker import Breaker
from tokenweir._engine.engine import DIGEST, Engine
from tokenweir._errors import InvalidRequest
from tokenweir._events import Kind, as_dict
from tokenweir._policy import seconds
from tokenweir._sdks.arguments import with_headers
from tokenweir._summary import Summary, SummaryJob

#: A summary is asked to take at most this share of the limit, and of what it replaces.
_SHARE_OF_LIMIT = 1 / 8
_SHARE_OF_REMOVED = 3 / 4
#: A model's summary and the facts behind it take at most this share of what they replace.
_SHARE_WITH_FACTS = 0.85
#: The tail takes at most this share of the messages, so a compaction at low fill has work to do.
_SHARE_OF_MESSAGES = 1 / 3
#: Of the space for messages, what is kept word for word must leave the summary some.
_SHARE_FOR_KEEPING = 0.95
#: Of the spare room, for exempt results and for the working set. The conversation grows into the
#: rest. The working set gets less at a low fill, where a summary is asked for to be rid of things.
_SHARE_FOR_EXEMPT = 0.85
_SHARE_FOR_WORK = 0.55
#: Nothing useful can be said in fewer tokens.
_SMALLEST_SUMMARY = 24
#: The arguments that say where a request may go.
_HANDLING = {"extra_headers", "extra_query", "inference_geo"}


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
    room = None
    usual = min(limit * policy.keep_tail, status.message_tokens * _SHARE_OF_MESSAGES)
    most = max(status.message_tokens + gauge.to_local(engine.limit - engine.tokens), 0)
    asked = min(policy.summary_tokens, limit * _SHARE_OF_LIMIT)
    # What is left under the ceiling with only the usual tail and a summary.
    spare = status.message_tokens + gauge.to_local(ceiling - engine.tokens) - usual - asked
    exempt = max(int(spare * _SHARE_FOR_EXEMPT), 0)
    work = max(int(min(spare * _SHARE_FOR_WORK, status.message_tokens * engine.fill / 2)), 0)
    for tail, more in (usual, (exempt, work)), (usual, (exempt, 0)), (usual, (0, 0)), (0, (0, 0)):
        cut = core.plan_cut(int(tail), int(most * _SHARE_FOR_KEEPING), more)
        if cut is None:
            continue
        wanted = min(asked, cut.gain * _SHARE_OF_REMOVED)
        if wanted < _SMALLEST_SUMMARY:
            continue
        floor = gauge.tokens(status.tokens - cut.gain)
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
    if reason != "manual" and is_vetoed(engine, room, reason, profile):
        return None
    if profile == DIGEST:
        return digest(engine, room, reason, room.budget, focus)

    request, size = engine.request, engine.status.tokens
    job = _job(engine, room, focus)
    engine.summarising = True
    try:
        attempt = yield job
    finally:
        engine.summarising = False
    # Messages may have arrived, and other calls may have used the window.
    engine.take_in(request)
    arrived = max(engine.status.tokens - size, 0)
    return _conclude(engine, room, reason, profile, attempt, arrived, job)


def is_vetoed(engine: Engine, room: Room, reason: str, profile: str) -> bool:
    return engine.is_vetoed("compacted", reason, engine.tokens - room.floor, profile=profile)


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
    def written(as_cached: bool) -> tuple[dict[str, Any], list[int], int]:
        (body, headers), removed, restored = engine.core.before_cut(
            engine.request, room.cut, as_cached
        )
        request = with_headers(as_dict(body), dict(headers)) if headers else as_dict(body)
        return request, removed, restored

    request, removed, restored = written(as_cached=False)
    size = engine.status.tokens - room.cut.tail_tokens + restored
    history = request[_core.history_key(engine.format)]
    tokenizer, ratio = engine.tokenizer or engine.model.vocabulary, engine.gauge.ratio

    def count(text: str) -> int:
        local = _core.count(text, tokenizer) if isinstance(tokenizer, str) else tokenizer(text)
        return math.ceil(local * ratio)

    job = SummaryJob(
        format=engine.format,
        model=engine.model_name or "",
        messages=[history[at] for at in removed],
        request=request,
        tokens=engine.gauge.tokens(size),
        cached_request=written(as_cached=True)[0] if room.cut.cached_tail_tokens else None,
        cached_tokens=engine.gauge.tokens(size + room.cut.cached_tail_tokens),
        input_limit=engine.limit,
        focus=focus,
        max_tokens=int(room.budget * min(ratio, 1)),
        timeout=seconds(engine.policy.summary_timeout),
        key=f"{room.cut.identity:016x}{zlib.crc32(ascii(focus).encode()):08x}",
        cache_seconds=engine.status.cache_seconds or engine.memory.marked_seconds,
        count=count,
    )
    if not (engine.is_guessed and engine.is_unsteady):
        return replace(job, key=f"{job.key}{room.cut.prompt:016x}")
    # A summary must not be made from what the next request may lack.
    kept = {
        name: value
        for name, value in request.items()
        if name in _HANDLING or isinstance(value, int) or value == job.model
    }
    request = {**kept, _core.history_key(job.format): history[room.cut.start :]}
    return replace(job, request=request, cached_request=None, is_isolated=True)


def _shown(engine: Engine, job: SummaryJob | None = None, focus: str | None = None) -> str:
    """What went into a summary besides the messages that it replaces, as the core's `Shown`."""
    if job is not None and not job.is_isolated:
        return "request"
    if not (job.focus if job else focus):
        return "nothing"
    return "focus" if engine.is_unsteady else "request"


def _conclude(
    engine: Engine,
    room: Room,
    reason: str,
    profile: str,
    attempt: Attempt,
    arrived: int,
    job: SummaryJob,
) -> None:
    summary, error, latency = attempt
    if summary is None and error is None:
        return _report(engine, "compaction_skipped", "deferred", profile, latency)
    policy, profile = engine.policy, (summary.profile if summary else None) or profile
    was_open = engine.breaker.failures >= policy.max_failures
    if summary is not None and not (error := summary.fault()):
        checkpoint = engine.checkpoint()
        try:
            whole = _with_facts(engine, room, summary, job)
            edit = engine.core.summarise(room.cut, whole, _shown(engine, job))
        except InvalidRequest:
            error = "malformed summary messages"
        else:
            if edit is None:
                return _report(engine, "compaction_skipped", "stale", profile, latency)
            if not (error := _shortfall(engine, edit[1].tokens, arrived)):
                engine.breaker = Breaker()
                engine.report_edit("compacted", reason, edit, **_details(engine, profile, latency))
                if was_open:
                    _report(engine, "breaker_closed", "success", profile, latency)
                return None
            engine.roll_back(checkpoint)

    engine.breaker.fail(error or "", engine.now_ms())
    _report(engine, "compaction_failed", reason, profile, latency)
    if engine.breaker.failures >= policy.max_failures:
        cause = "probe_failed" if was_open else "failures"
        _report(engine, "breaker_opened", cause, profile, latency)
    return None


def _with_facts(engine: Engine, room: Room, summary: Summary, job: SummaryJob) -> str | list[Any]:
    """Models drop most ids and literals, so the facts follow their summary in the space left."""
    story = "" if summary.messages else summary.text
    # The size of a provider's summary is hidden, so it is taken to be as large as was asked.
    used = room.budget if summary.messages else engine.gauge.to_local(job.count(story))
    space = min(room.free, int(room.cut.gain * _SHARE_WITH_FACTS)) - used
    text = engine.core.digest(room.cut, max(min(room.wanted, space), 0), job.focus or "", story)
    return [*summary.messages, text] if summary.messages else text


def _shortfall(engine: Engine, local: int, arrived: int) -> str | None:
    """Why a summary that leaves `local` tokens will not do."""
    tokens = engine.gauge.tokens(local)
    if tokens >= engine.tokens:
        return "summary no smaller than what it replaces"
    # What arrived meanwhile is not the summary's fault.
    if engine.gauge.tokens(local - arrived) > target_tokens(engine):
        return f"summary leaves the window {tokens / engine.limit:.0%} full"
    return None


def digest(engine: Engine, room: Room, reason: str, budget: int, focus: str | None = None) -> None:
    core, began = engine.core, perf_counter()
    text = core.digest(room.cut, max(budget, _SMALLEST_SUMMARY), focus or "", None)
    if edit := core.summarise(room.cut, text, _shown(engine, focus=focus)):
        latency = (perf_counter() - began) * 1000
        engine.report_edit("compacted", reason, edit, **_details(engine, DIGEST, latency))


def _report(engine: Engine, kind: Kind, reason: str, profile: str, latency: float = 0.0) -> None:
    engine.report(kind, reason, **_details(engine, profile, latency))


def _details(engine: Engine, profile: str, latency: float) -> dict[str, Any]:
    return {
        "compact_latency_ms": latency,
        "profile": profile,
        "fail_streak": engine.breaker.failures,
        "last_error": engine.breaker.last_error,
    }
