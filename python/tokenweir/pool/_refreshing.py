"""One conversation's refreshes, through a pause."""

from time import perf_counter

from tokenweir._engine import driver, refreshing
from tokenweir._engine.flow import Flow, Send
from tokenweir.pool._live import Entry
from tokenweir.pool._parts import PoolParts
from tokenweir.pool._storing import StoreAccess
from tokenweir.pool._warming import Sender


def keep_warm(parts: PoolParts, entry: Entry, sender: Sender, ticket: int) -> None:
    """Schedules that request's next refresh, if one is due. Otherwise nothing keeps `sender`."""
    engine = entry.engine
    with engine.lock:
        # A later request may be another client's, and must not go out with this one's credential.
        if engine.last_sent is None or engine.last_sent.ticket != ticket:
            return
        if sender.obstacle:
            refreshing.skip(engine, sender.obstacle)
        elif refresh := refreshing.next_refresh(engine):
            flow = _refreshing(parts, entry, sender, ticket)
            parts.warmer.schedule(entry.key, refresh.at, flow, sender)
    driver.finish(engine, perf_counter())


def _refreshing(parts: PoolParts, entry: Entry, sender: Sender, ticket: int) -> Flow[None]:
    access = StoreAccess(parts)
    # If another worker has the conversation now, the refresh is that worker's.
    if parts.is_shared and ((yield from access.newer(entry.key, entry)) or access.troubles):
        return
    refresh = entry.window.next_refresh()
    if not refresh or refresh.sent.ticket != ticket or entry.is_forgotten or sender.is_closed():
        return
    try:
        reply = yield Send(sender.send, refresh)
    except Exception as error:
        reply = error
    parts.record(entry, reply, refresh)
    if not parts.is_shared or (yield from access.save(entry)) is None:
        keep_warm(parts, entry, sender, ticket)
