"""The live windows of a pool, in order of use."""

import os
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from threading import RLock

from tokenweir._engine.engine import Engine
from tokenweir._engine.window import ContextWindow, engine_of
from tokenweir._forking import TABLES, survivors
from tokenweir.stores import Record

#: Only this many windows keep their edited copies of messages, which can triple their size.
MOST_AWAKE = 512

#: The marks of a whole history, and of its part up to the end of the last reply.
Ends = Sequence[tuple[int, int | None]]


@dataclass(slots=True, eq=False)
class Entry:
    """One conversation in this process."""

    key: str
    window: ContextWindow
    #: About what the messages that it keeps alive take.
    bytes: int = 0
    #: The stored version that the window has caught up with, and our name in those we write.
    version: str | None = None
    writer: str = field(default_factory=lambda: os.urandom(6).hex())
    #: The checksum of the state that the host last gave or was given.
    host_has: object = None

    #: The rest is for conversations without an id. Its first request's mark; its last's `Ends`.
    opening: int | None = None
    ends: Ends = ()
    hints: Sequence[Hashable] = ()
    #: What leads to it from its last request, and from a few earlier ones, for rewinds.
    links: dict[str, Record] = field(default_factory=dict)
    milestones: dict[str, Record] = field(default_factory=dict)
    turns: int = 0

    @property
    def engine(self) -> Engine:
        return engine_of(self.window)


class Shelf:
    def __init__(self, max_windows: int, max_bytes: int) -> None:
        self.entries: OrderedDict[str, Entry] = OrderedDict()
        self.links: dict[str, Record] = {}
        #: A hint that two conversations have given leads to neither.
        self.hints: dict[Hashable, Entry | None] = {}
        self._awake: OrderedDict[Entry, None] = OrderedDict()
        self._max_windows, self._free = max_windows, max_bytes
        survivors.add(self)

    def add(self, entry: Entry) -> Entry:
        """`entry`, unless another thread has just added one for its conversation."""
        with TABLES:
            return self.entries.setdefault(entry.key, entry)

    def use(self, entry: Entry, size: int) -> None:
        with TABLES:
            held = self.entries.get(entry.key)
            if held is not entry:
                # It was evicted while it waited for a summary.
                self.remove(held)
                self.entries[entry.key] = entry
                self.links |= entry.milestones | entry.links
            self.entries.move_to_end(entry.key)
            self._free += entry.bytes - size
            entry.bytes = size
            self._awake[entry] = None
            self._awake.move_to_end(entry)
            idle = self._awake.popitem(last=False)[0] if len(self._awake) > MOST_AWAKE else None
        # The caller holds its own window's lock, so it must not wait for another.
        if idle is not None and idle.engine.lock.acquire(blocking=False):
            try:
                idle.engine.rest()
            finally:
                idle.engine.lock.release()

    def index(self, entry: Entry, hints: Sequence[Hashable], links: dict[str, Record]) -> None:
        with TABLES:
            self._unindex(entry, entry.links.keys() - entry.milestones.keys())
            entry.turns += links.keys() != entry.links.keys()
            if entry.turns.bit_count() == 1:
                entry.milestones |= links
            entry.hints, entry.links = hints, links
            if self.entries.get(entry.key) is entry:
                self.links |= links
                for hint in hints:
                    self.hints[hint] = None if hint in self.hints else entry

    def surplus(self) -> Entry | None:
        """The entry to evict next, if there are too many. The newest always stays."""
        with TABLES:
            count = len(self.entries)
            if count > self._max_windows or (self._free < 0 and count > 1):
                return next(iter(self.entries.values()))
            return None

    def remove(self, entry: Entry | None) -> None:
        with TABLES:
            if entry is not None and self.entries.get(entry.key) is entry:
                del self.entries[entry.key]
                self._awake.pop(entry, None)
                self._unindex(entry, [*entry.links, *entry.milestones])
                self._free += entry.bytes
                entry.bytes, entry.hints = 0, ()

    def _unindex(self, entry: Entry, links: Iterable[str]) -> None:
        for hint in entry.hints:
            if self.hints.get(hint) in (entry, None):
                self.hints.pop(hint, None)
        for name in links:
            if name in self.links and self.links[name].data == entry.key:
                del self.links[name]

    def after_fork(self) -> None:
        for entry in list(self.entries.values()):
            engine = entry.engine
            if engine.lock.acquire(blocking=False):
                engine.lock.release()
                engine.summarising = False
                entry.writer = os.urandom(6).hex()
            else:
                # A thread that the child lacks was changing it.
                engine.lock = RLock()
                self.remove(entry)
