"""A store in a file, for the processes of one machine."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from threading import RLock
from typing import TYPE_CHECKING
from weakref import WeakSet

from tokenweir._checks import checked_duration
from tokenweir._forking import TABLES
from tokenweir.stores._interface import DEFAULT_TTL, Record

if TYPE_CHECKING:
    from sqlite3 import Connection

_SETUP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS tokenweir (
    key TEXT PRIMARY KEY, version TEXT NOT NULL, expires REAL NOT NULL, data TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS tokenweir_expires ON tokenweir (expires);
"""
_READ = """
SELECT key, version, data FROM tokenweir
WHERE key IN (SELECT value FROM json_each(?)) AND +expires > ?
"""
#: A few rows with each write keep up with expiry, and no request pays for a backlog.
_PURGE = """
DELETE FROM tokenweir WHERE rowid IN (SELECT rowid FROM tokenweir WHERE expires <= ? LIMIT 32)
"""


class SQLiteStore:
    """A new file is readable by its owner only, since summaries quote conversations."""

    def __init__(
        self, path: str | os.PathLike[str], *, ttl: float | timedelta = DEFAULT_TTL
    ) -> None:
        self._path = os.path.abspath(path)
        self._ttl = checked_duration("ttl", ttl)
        self._lock = RLock()
        self._connection: Connection | None = None
        with TABLES:
            _stores.add(self)

    def read(self, keys: Sequence[str]) -> list[Record | None]:
        with self._lock:
            return self._read(keys)

    def write(
        self,
        key: str,
        record: Record | None,
        replaces: str | None,
        *,
        also: Mapping[str, Record] = {},
        ttl: float | None = None,
    ) -> bool:
        records = {**also, key: record} if record else also
        with self._lock, self._connect() as database:
            database.execute("BEGIN IMMEDIATE")
            (current,) = self._read([key])
            if (current.version if current else None) != replaces:
                return False
            now = time.time()
            expires = now + (ttl or self._ttl)
            rows = [(name, version, expires, data) for name, (version, data) in records.items()]
            if record is None:
                database.execute("DELETE FROM tokenweir WHERE key = ?", [key])
            database.executemany("REPLACE INTO tokenweir VALUES (?, ?, ?, ?)", rows)
            database.execute(_PURGE, [now])
        return True

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def _read(self, keys: Sequence[str]) -> list[Record | None]:
        rows = self._connect().execute(_READ, [json.dumps(list(keys)), time.time()])
        found = {key: Record(version, data) for key, version, data in rows}
        return [found.get(key) for key in keys]

    def _connect(self) -> "Connection":
        if self._connection is None:
            import sqlite3

            if not os.path.exists(self._path):
                os.close(os.open(self._path, os.O_CREAT | os.O_RDONLY, 0o600))
            connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
            connection.executescript(_SETUP)
            self._connection = connection
        return self._connection


_stores: WeakSet[SQLiteStore] = WeakSet()
_held: list[SQLiteStore] = []


def _before_fork() -> None:
    """A connection that crosses a fork leaves the child with locks that it only thinks it has."""
    TABLES.acquire()
    _held.extend(_stores)
    for store in _held:
        store._lock.acquire()
        store.close()


def _after_fork() -> None:
    while _held:
        _held.pop()._lock.release()
    TABLES.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
