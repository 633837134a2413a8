"""Finds the entry that a request belongs to, or starts one."""

import os
from collections.abc import Callable, Iterator
from hashlib import blake2b
from typing import Any, NamedTuple

from tokenweir._engine.flow import Flow
from tokenweir._engine.window import ContextWindow
from tokenweir._events import Totals
from tokenweir.pool._content import Prefixes, RecentTurns
from tokenweir.pool._live import Entry, LiveWindows
from tokenweir.pool._storing import StoreAccess, Stored


def key_of(*parts: object) -> str:
    """Whatever an id holds, its key is 32 hex digits."""
    return blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


class Parent(NamedTuple):
    """A conversation that a request begins as, but does not continue."""

    key: str
    #: `None` if they share only an opening, so that nothing is inherited.
    state: Any


class Finder(NamedTuple):
    live: LiveWindows
    access: StoreAccess
    #: Other workers write to the store too, so a live window may be behind it.
    is_shared: bool
    new_window: Callable[[], ContextWindow]

    def by_id(self, key: str) -> Flow[Entry]:
        entry = self.live.entries.get(key)
        if entry is not None and not self.is_shared:
            return entry
        return self._caught_up(key, (yield from self.access.newer(key, entry)))

    def by_last_turn(self, recent: RecentTurns) -> Flow[Entry | None]:
        """The likely entry, in constant time."""
        turn_keys = self.live.by_last_turn
        entry = next(
            (turn_keys.get(turn_key) for turn_key in recent.keys_sought() if turn_key in turn_keys),
            None,
        )
        if entry is None or not self.is_shared:
            return entry
        if (yield from self.access.newer(entry.key, entry)):
            return None
        # One that was started while the store was down may be known there under another key.
        return entry if entry.version or self.access.is_cut_off else None

    def by_prefix(self, prefixes: Prefixes) -> Flow[Entry | Parent | None]:
        """The entry that the request continues, else the conversation that it branches from."""
        parent = None
        for key, has_common_reply in (yield from self._candidates(prefixes)).items():
            entry, stored = self.live.entries.get(key), None
            if entry is None or self.is_shared:
                stored = yield from self.access.newer(key, entry)
            if (known := stored or entry) is None:
                continue
            if prefixes.continues(known.end_hashes or (entry.end_hashes if entry else ())):
                return self._caught_up(key, stored) if stored else entry
            if parent is None:
                state = known.state if isinstance(known, Stored) else known.window.state()
                parent = Parent(key, state if has_common_reply else None)
        return parent

    def branch(self, parent: Parent | None, name: str | None) -> Entry:
        """A new entry. Workers that race with one request give it one `name`, and so one key."""
        key = key_of(name, parent and parent.key) if name and self.is_shared else None
        held = self.live.entries.get(key or "")
        entry = Entry(os.urandom(16).hex() if held or not key else key, self.new_window())
        if parent is not None and parent.state is not None:
            # The core keeps only the decisions that fit the new history.
            self.access.restore(entry, parent.state)
            engine = entry.engine
            engine.totals, entry.opening = Totals(), 0
            engine.memory.output = engine.memory.reasoning = None
        return self.live.add(entry)

    def _candidates(self, prefixes: Prefixes) -> Flow[dict[str, bool]]:
        for stretch in prefixes.stretches():
            names = prefixes.names(stretch)
            stored = prefixes.candidates(stretch, (yield from self.access.read(names)))
            live = prefixes.candidates(stretch, [*map(self.live.pointers.get, names)])
            if stored or live:
                return stored | live if self.is_shared else live | stored
        return {}

    def _caught_up(self, key: str, stored: Stored | None) -> Entry:
        entry = self.live.entries.get(key) or self.live.add(Entry(key, self.new_window()))
        self.access.catch_up(entry, stored)
        return entry


def live_candidates(live: LiveWindows, prefixes: Prefixes) -> Iterator[Entry]:
    """The live entries whose last request is all in this one."""
    for stretch in prefixes.stretches():
        for key in prefixes.candidates(stretch, [*map(live.pointers.get, prefixes.names(stretch))]):
            if (entry := live.entries.get(key)) and prefixes.contains(entry.end_hashes):
                yield entry
