"""The live windows of a pool, in order of use."""

import os
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from threading import RLock

from cachetools import LRUCache

from tokenweir._engine.engine import Engine
from tokenweir._engine.window import ContextWindow, engine_of
from tokenweir._forking import TABLES, ForkAware
from tokenweir.stores import Record

#: Only this many windows keep their edited copies of messages, which can triple their size.
MOST_AWAKE = 512

#: The hashes of a whole history, and of its part up to the end of the last reply.
EndHashes = Sequence[tuple[int, int | None]]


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

    #: The rest is for conversations without an id. `opening` is its first request's hash.
    opening: int | None = None
    end_hashes: EndHashes = ()
    turn_keys: Sequence[Hashable] = ()
    #: What leads to it from its last request, and from a few earlier ones, for rewinds.
    pointers: dict[str, Record] = field(default_factory=dict)
    rewind_pointers: dict[str, Record] = field(default_factory=dict)
    turns: int = 0

    @property
    def engine(self) -> Engine:
        return engine_of(self.window)


class _Awake(LRUCache[Entry, None]):
    def popitem(self) -> tuple[Entry, None]:
        idle, _ = super().popitem()
        # The caller holds its own window's lock, so it must not wait for another.
        if idle.engine.lock.acquire(blocking=False):
            try:
                idle.engine.rest()
            finally:
                idle.engine.lock.release()
        return idle, None


class LiveWindows(ForkAware):
    def __init__(self, max_windows: int, max_bytes: int) -> None:
        self.entries: OrderedDict[str, Entry] = OrderedDict()
        self.pointers: dict[str, Record] = {}
        #: A turn key that two conversations have given leads to neither.
        self.by_last_turn: dict[Hashable, Entry | None] = {}
        self._awake = _Awake(MOST_AWAKE)
        self._max_windows, self._free = max_windows, max_bytes
        super().__init__()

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
                self.pointers |= entry.rewind_pointers | entry.pointers
            self.entries.move_to_end(entry.key)
            self._free += entry.bytes - size
            entry.bytes = size
            self._awake[entry] = None

    def index(
        self, entry: Entry, turn_keys: Sequence[Hashable], pointers: dict[str, Record]
    ) -> None:
        with TABLES:
            self._unindex(entry, entry.pointers.keys() - entry.rewind_pointers.keys())
            entry.turns += pointers.keys() != entry.pointers.keys()
            if entry.turns.bit_count() == 1:
                entry.rewind_pointers |= pointers
            entry.turn_keys, entry.pointers = turn_keys, pointers
            if self.entries.get(entry.key) is entry:
                self.pointers |= pointers
                for turn_key in turn_keys:
                    self.by_last_turn[turn_key] = None if turn_key in self.by_last_turn else entry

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
                self._unindex(entry, [*entry.pointers, *entry.rewind_pointers])
                self._free += entry.bytes
                entry.bytes, entry.turn_keys = 0, ()

    def _unindex(self, entry: Entry, pointers: Iterable[str]) -> None:
        for turn_key in entry.turn_keys:
            if self.by_last_turn.get(turn_key) in (entry, None):
                self.by_last_turn.pop(turn_key, None)
        for name in pointers:
            if name in self.pointers and self.pointers[name].data == entry.key:
                del self.pointers[name]

    def in_child(self) -> None:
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
