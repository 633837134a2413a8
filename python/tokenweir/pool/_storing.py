"""Reads and writes conversations in the store, for one call. A failure becomes an event."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from tokenweir._engine.flow import Flow
from tokenweir._engine.state import VERSION
from tokenweir._errors import InvalidState
from tokenweir._events import Kind
from tokenweir.pool._deadline import StoreCall, TimedStore, Unavailable
from tokenweir.pool._live import EndHashes, Entry
from tokenweir.stores import Record

#: A lease outlasts the summariser's own deadline by this many seconds, to cover the write.
_LEASE_MARGIN = 5
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Stored(NamedTuple):
    version: str
    state: Any
    opening: int | None
    end_hashes: EndHashes


def _number(version: str | None) -> int:
    number = (version or "").partition(".")[0][:18]
    return int(number) if number.isdecimal() else 0


def _is_ours(version: str, entry: Entry) -> bool:
    return version.endswith(f".{entry.writer}")


def record_of(entry: Entry, after: str | None) -> Record:
    with entry.engine.lock:
        data = _encode([entry.window.state(), entry.opening, entry.end_hashes])
    return Record(f"{max(_number(after), _number(entry.version)) + 1}.{entry.writer}", data)


class StoreAccess:
    def __init__(self, timed: TimedStore) -> None:
        self._timed = timed
        #: For events: the kind, and the reason.
        self.troubles: dict[Kind, str] = {}
        self._leases: dict[str, str] = {}

    @property
    def is_cut_off(self) -> bool:
        return "store_unavailable" in self.troubles

    @property
    def may_write(self) -> bool:
        # During an upgrade, the newer workers still need what they wrote.
        return not self.is_cut_off and self.troubles.get("state_discarded") != "newer_release"

    def _ask(self, operation: Callable[[], Any], otherwise: Any) -> Flow[Any]:
        """After one failure this call goes on without the store, so it waits at most once."""
        if not self.is_cut_off:
            try:
                return (yield StoreCall(self._timed, operation))
            except Unavailable as error:
                self.troubles["store_unavailable"] = str(error)
        return otherwise

    def read(self, keys: Sequence[str]) -> Flow[list[Record | None]]:
        return self._ask(partial(self._timed.store.read, keys), [None] * len(keys))

    def newer(self, key: str, entry: Entry | None) -> Flow[Stored | None]:
        """What the store holds that `entry` does not know."""
        (record,) = yield from self.read([key])
        if record is None or (entry is not None and not self._is_newer(record.version, entry)):
            return None
        try:
            state, opening, end_hashes = json.loads(record.data)
            return Stored(
                record.version, state, opening, [(whole, part) for whole, part in end_hashes]
            )
        except (ValueError, TypeError, RecursionError):
            self.troubles["state_discarded"] = "damaged"
            return Stored(record.version, None, None, ())

    @staticmethod
    def _is_newer(version: str, entry: Entry) -> bool:
        # A store that came back from an old snapshot is behind us.
        is_behind = 0 < _number(version) < _number(entry.version)
        return version != entry.version and not (is_behind or _is_ours(version, entry))

    def restore(self, entry: Entry, state: Any) -> bool:
        try:
            entry.window.restore(state)
        except InvalidState:
            version = state.get("version") if isinstance(state, Mapping) else None
            is_newer = isinstance(version, int) and version > VERSION
            self.troubles["state_discarded"] = "newer_release" if is_newer else "damaged"
            return False
        return True

    def catch_up(self, entry: Entry, stored: Stored | None) -> None:
        with entry.engine.lock:
            # Another call in this process may have got there first.
            if stored is None or not self._is_newer(stored.version, entry):
                return
            if self.restore(entry, stored.state):
                entry.opening, entry.end_hashes = stored.opening, stored.end_hashes
            elif self.troubles["state_discarded"] == "newer_release":
                return
            entry.version = stored.version

    def save(self, entry: Entry) -> Flow[bool]:
        """Returns false if another worker has written since `entry` caught up."""
        if not self.may_write:
            return True
        replaces, write = entry.version, self._timed.store.write
        for _ in range(3):
            record = record_of(entry, replaces)
            operation = partial(write, entry.key, record, replaces, also=entry.pointers)
            if (written := (yield from self._ask(operation, None))) is not False:
                entry.version = record.version if written else entry.version
                return True
            (current,) = yield from self.read([entry.key])
            if current is not None and self._is_newer(current.version, entry):
                return False
            replaces = current.version if current else None
        return False

    def lease(self, entry: Entry, seconds: float) -> Flow[bool]:
        """Whether this worker is the one to summarise. Without a store, each is."""
        key, token = f"{entry.key}:summary", os.urandom(8).hex()
        if key not in self._leases:
            claim = partial(self._timed.store.write, key, Record(token, ""), None)
            # Noted first, since a claim that times out may still go through.
            self._leases[key] = token
            if not (yield from self._ask(partial(claim, ttl=seconds + _LEASE_MARGIN), True)):
                del self._leases[key]
                return False
        # The last holder may have finished since we caught up.
        return (yield from self.newer(entry.key, entry)) is None

    def release(self) -> Flow[None]:
        for key, token in list(self._leases.items()):
            if (yield from self._ask(self._release(key, token), None)) is not None:
                del self._leases[key]

    def abandon(self) -> None:
        """Releases what is left without waiting, as a cancelled call must."""
        while self._leases:
            operation = self._release(*self._leases.popitem())
            if self._timed.is_instant:
                operation()
            else:
                self._timed.workers.submit(operation)

    def _release(self, key: str, token: str) -> Callable[[], bool]:
        return partial(self._timed.store.write, key, None, token)
