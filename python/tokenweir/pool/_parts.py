"""What all the calls of one pool share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from tokenweir._checks import Format
from tokenweir._core import Route
from tokenweir._engine import driver
from tokenweir._engine.window import ContextWindow
from tokenweir._events import Plan, Totals
from tokenweir._forking import TABLES
from tokenweir._refresh import Refresh
from tokenweir.pool import _records
from tokenweir.pool._content import Scopes
from tokenweir.pool._deadline import TimedStore
from tokenweir.pool._live import Entry, LiveWindows
from tokenweir.pool._observing import Observer, Tally, notify
from tokenweir.pool._warming import Warmer


@lru_cache(1024)
def key_of(*parts: object) -> str:
    """Whatever an id holds, its key is 32 hex digits."""
    return blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


class Caller(NamedTuple):
    """What keeps a conversation apart from others with the same id or content."""

    format: Format
    source: str
    credential: str | None = None

    @property
    def _owner(self) -> str:
        return self.source if self.credential is None else f"{self.credential} {self.source}"

    def key_of(self, conversation: str | None) -> str:
        return key_of(self.format, self._owner, conversation)

    @property
    def scopes(self) -> Scopes:
        open = None if self.credential is None else key_of(self.format, self.source, 0)[:16]
        return Scopes(key_of(self.format, self._owner)[:16], open)


@dataclass(frozen=True, slots=True)
class PoolParts:
    live: LiveWindows
    timed: TimedStore
    #: Other workers write to the store too, so a live window may be behind it.
    is_shared: bool
    window_options: dict[str, Any]
    on_plan: Callable[[Plan], object] | None
    telemetry: Observer | None
    #: By credential and model.
    routes: Callable[[str | None, str], Route]
    warmer: Warmer

    def new_window(self, format: Format, source: str) -> ContextWindow:
        return ContextWindow(format, source=source, **self.window_options)

    def record(self, entry: Entry, reply: Any, plan: Plan | Refresh) -> None:
        tally = None if self.telemetry is None else Tally(entry.window)
        driver.record(entry.engine, reply, plan, tally)
        if tally is not None:
            self.measure(entry, tally.added, None)

    def measure(self, entry: Entry, added: Totals, plan: Plan | None) -> None:
        if self.telemetry is not None:
            notify(self.telemetry.measure, added, entry.engine.policy.variant, plan)

    def evict(self) -> None:
        live, store = self.live, self.timed.store
        while live.is_over and (entry := live.surplus()) is not None:
            if not self.is_shared:
                record = _records.encode(entry, None)
                with TABLES:
                    (held,) = store.read([entry.key])
                    if not entry.is_forgotten:
                        pointers = entry.rewind_pointers | live.pointers_of(entry)
                        store.write(entry.key, record, held and held.version, also=pointers)
            self.warmer.cancel(entry.key)
            live.remove(entry)

    def forget(self, key: str) -> None:
        live, store = self.live, self.timed.store
        self.warmer.cancel(key)
        while True:
            if (entry := live.get(key)) is not None:
                live.forget(entry)
            (held,) = store.read([key])
            replaces = held.version if held else None
            if store.write(key, _records.tombstone(replaces) if self.is_shared else None, replaces):
                return

    def keys_to_forget(self, caller: Caller, conversation: str) -> list[str]:
        """`conversation` is an id, or the key that `Call.conversation` gave in place of one."""
        if len(conversation) == len(key_of()) and conversation.isascii() and conversation.isalnum():
            (held,) = self.timed.store.read([conversation])
            known = [self.live.get(conversation), held and _records.decode(held)]
            if found := [each for each in known if each and each.last.end_hashes]:
                return [*{key for each in found for key in each.parents}, conversation]
        return [caller.key_of(conversation)]
