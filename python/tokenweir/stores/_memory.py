"""A store in this process."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta

from cachetools import FIFOCache

from tokenweir._checks import checked_duration, checked_size
from tokenweir._forking import TABLES
from tokenweir.stores._interface import DEFAULT_TTL, Record

#: About what a key, its version and the objects around them take.
_RECORD_BYTES = 400


class MemoryStore:
    """Past `max_bytes`, the records written longest ago go first."""

    def __init__(self, *, ttl: float | timedelta = DEFAULT_TTL, max_bytes: int = 128 << 20) -> None:
        self._ttl = checked_duration("ttl", ttl)
        self._records: FIFOCache[str, tuple[Record, float]] = FIFOCache(
            checked_size("max_bytes", max_bytes), lambda held: len(held[0].data) + _RECORD_BYTES
        )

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
                self._records.pop(name, None)
                if each is not None:
                    with suppress(ValueError):  # It alone is over `max_bytes`.
                        self._records[name] = each, expires
        return True
