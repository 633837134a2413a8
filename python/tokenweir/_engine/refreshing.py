"""`Policy(keep_warm=True)`: what renews the cache during a pause. The core says when."""

from tokenweir import _core
from tokenweir._engine.engine import Engine
from tokenweir._engine.limits import HOUR_MS
from tokenweir._events import Plan
from tokenweir._refresh import LastSent, Refresh
from tokenweir._refusals import status_of
from tokenweir._usage import Usage

#: After a rate limit or an outage, real requests have the route to themselves for this long.
_BUSY_MS = 60_000

Changes = list[tuple[list[str], object]]


def changes_for(engine: Engine) -> Changes | None:
    """What would make a refresh of the request in hand. An event says why nothing would."""
    if engine.is_subagent or engine.status.history_on_server:
        return None
    if engine.choices.as_edits or not engine.model.takes_refresh:
        skip(engine, "adapter" if engine.choices.as_edits else "model")
    elif isinstance(changes := _core.refresh_of(engine.format, engine.request), str):
        skip(engine, changes)
    else:
        return changes
    return None


def skip(engine: Engine, reason: str) -> None:
    engine.last_sent = None
    if engine.memory.no_refresh_reason != reason:
        engine.memory.no_refresh_reason = reason
        engine.report("refresh_skipped", reason)


def keep(engine: Engine, plan: Plan, changes: Changes | None) -> None:
    """A throwaway request reads the cache of the one before it, which is the one to renew."""
    status, timeline, earlier = engine.status, engine.timeline, engine.last_sent
    if status.begins_turn and any(event.reason == "history" for event in plan.events):
        timeline.has_asides = True
    elif timeline.was_aside and not status.is_repeat:
        timeline.has_asides = False
    timeline.was_aside = timeline.has_asides and status.begins_turn and not plan.events
    if earlier and timeline.was_aside:
        engine.last_sent = earlier._replace(ticket=plan.ticket)
    else:
        engine.last_sent = LastSent.of(engine.format, plan, changes) if changes else None


def next_refresh(engine: Engine) -> Refresh | None:
    if engine.last_sent is None or not engine.choices.policy_now().keep_warm:
        return None
    due = engine.cache.next_refresh(engine.status, engine.now_ms())
    return due and Refresh(due[0] / 1000, due[1], engine.last_sent)


def record(engine: Engine, usage: Usage, refresh: Refresh) -> None:
    follows, read = (refresh.sent.ticket, refresh.number), usage.cache_read or 0
    is_hit = engine.cache.book_refresh(follows, usage, engine.now_ms())
    engine.totals.tokens_billed += usage.prompt or 0
    engine.totals.tokens_cached += read
    figures = {"read": read, "written": usage.cache_write or 0}
    engine.report("refreshed", "pause", figures=figures)
    if not is_hit:
        engine.report("refresh_stopped", "cache_was_gone")


def stop(engine: Engine, error: BaseException | None, refresh: Refresh) -> None:
    """The refresh raised `error`, or its reply had no usage."""
    status = status_of(error) if error else 400
    is_refused = status in (400, 404, 422)
    until_ms = engine.now_ms() + (HOUR_MS if is_refused else _BUSY_MS)
    engine.cache.stop_refreshing(refresh.sent.ticket, until_ms)
    reason = "refused" if is_refused else "rate_limit" if status == 429 else "failed"
    engine.report("refresh_stopped", reason, last_error=error and type(error).__name__)
