"""Finds the entry that a request belongs to, or starts one."""

import os
from collections.abc import Callable, Iterator
from hashlib import blake2b
from typing import Any, NamedTuple

from tokenweir._engine.flow import Flow
from tokenweir._engine.window import ContextWindow
from tokenweir._events import Totals
from tokenweir.pool._content import Bearings, Trail
from tokenweir.pool._journal import Journal, Saved
from tokenweir.pool._shelf import Entry, Shelf


def key_of(*parts: object) -> str:
    """Whatever an id holds, its key is 32 hex digits."""
    return blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


class Parent(NamedTuple):
    """A conversation that a request begins as, but does not continue."""

    key: str
    #: `None` if they share only an opening, so that nothing is inherited.
    state: Any


class Finder(NamedTuple):
    shelf: Shelf
    journal: Journal
    #: Other workers write to the store too, so a live window may be behind it.
    is_shared: bool
    new_window: Callable[[], ContextWindow]

    def named(self, key: str) -> Flow[Entry]:
        entry = self.shelf.entries.get(key)
        if entry is not None and not self.is_shared:
            return entry
        return self._caught_up(key, (yield from self.journal.news(key, entry)))

    def hinted(self, bearings: Bearings) -> Flow[Entry | None]:
        """The likely entry, in constant time."""
        hints = self.shelf.hints
        entry = next((hints.get(hint) for hint in bearings.hints_sought() if hint in hints), None)
        if entry is None or not self.is_shared:
            return entry
        if (yield from self.journal.news(entry.key, entry)):
            return None
        # One that was started while the store was down may be known there under another key.
        return entry if entry.version or self.journal.is_cut_off else None

    def traced(self, trail: Trail) -> Flow[Entry | Parent | None]:
        """The entry that the request continues, else the conversation that it branches from."""
        parent = None
        for key, has_common_reply in (yield from self._leads(trail)).items():
            entry, saved = self.shelf.entries.get(key), None
            if entry is None or self.is_shared:
                saved = yield from self.journal.news(key, entry)
            if (known := saved or entry) is None:
                continue
            if trail.continues(known.ends or (entry.ends if entry else ())):
                return self._caught_up(key, saved) if saved else entry
            if parent is None:
                state = known.state if isinstance(known, Saved) else known.window.state()
                parent = Parent(key, state if has_common_reply else None)
        return parent

    def branch(self, parent: Parent | None, name: str | None) -> Entry:
        """A new entry. Workers that race with one request give it one `name`, and so one key."""
        key = key_of(name, parent and parent.key) if name and self.is_shared else None
        held = self.shelf.entries.get(key or "")
        entry = Entry(os.urandom(16).hex() if held or not key else key, self.new_window())
        if parent is not None and parent.state is not None:
            # The core keeps only the decisions that fit the new history.
            self.journal.restore(entry, parent.state)
            engine = entry.engine
            engine.totals, entry.opening = Totals(), 0
            engine.memory.output = engine.memory.reasoning = None
        return self.shelf.add(entry)

    def _leads(self, trail: Trail) -> Flow[dict[str, bool]]:
        for stretch in trail.stretches():
            names = trail.names(stretch)
            stored = trail.leads(stretch, (yield from self.journal.read(names)))
            live = trail.leads(stretch, [*map(self.shelf.links.get, names)])
            if stored or live:
                return stored | live if self.is_shared else live | stored
        return {}

    def _caught_up(self, key: str, saved: Saved | None) -> Entry:
        entry = self.shelf.entries.get(key) or self.shelf.add(Entry(key, self.new_window()))
        self.journal.catch_up(entry, saved)
        return entry


def live_leads(shelf: Shelf, trail: Trail) -> Iterator[Entry]:
    """The live entries whose last request is all in this one."""
    for stretch in trail.stretches():
        for key in trail.leads(stretch, [*map(shelf.links.get, trail.names(stretch))]):
            if (entry := shelf.entries.get(key)) and trail.contains(entry.ends):
                yield entry
