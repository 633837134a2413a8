"""A store in this process."""

import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from datetime import timedelta

from tokenweir._checks import checked_duration, checked_size
from tokenweir._forking import TABLES
from tokenweir.stores._interface import DEFAULT_TTL, Record

#: About what a key, its version and the objects around them take.
_RECORD_BYTES = 400


class MemoryStore:
    """Past `max_bytes`, the records written longest ago go first."""

    def __init__(self, *, ttl: float | timedelta = DEFAULT_TTL, max_bytes: int = 128 << 20) -> None:
        self._ttl = checked_duration("ttl", ttl)
        self._free = checked_size("max_bytes", max_bytes)
        self._records: OrderedDict[str, tuple[Record, float]] = OrderedDict()

    def read(self, keys: Sequence[str]) -> list[Record | None]:
        now = time.time()
        found = map(self._records.get, keys)
        with TABLES:
            return [held[0] if held and held[1] > now else None for held in found]

    def write(
        self,
        key: str,
        record: Record | None,
        replaces: str | None,
        *,
        also: Mapping[str, Record] = {},
        ttl: float | None = None,
    ) -> bool:
        expires = time.time() + (ttl or self._ttl)
        with TABLES:
            (current,) = self.read([key])
            if (current.version if current else None) != replaces:
                return False
            for name, each in (*also.items(), (key, record)):
                self._remove(name)
                if each is not None:
                    self._records[name] = each, expires
                    self._free -= len(each.data) + _RECORD_BYTES
            while self._free < 0:
                self._remove(next(iter(self._records)))
        return True

    def _remove(self, key: str) -> None:
        if held := self._records.pop(key, None):
            self._free += len(held[0].data) + _RECORD_BYTES
