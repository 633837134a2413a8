"""A store in a file, for the processes of one machine."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from threading import Lock
from typing import TYPE_CHECKING

from tokenweir.stores._forking import survivors
from tokenweir.stores._interface import DEFAULT_TTL, Record, checked_duration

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
        self._lock = Lock()
        self._connection: Connection | None = None
        self._inherited: list[Connection | None] = []
        survivors.add(self)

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

    def after_fork(self) -> None:
        # SQLite forbids a child to use the parent's connection, even to close it.
        self._inherited.append(self._connection)
        self._connection, self._lock = None, Lock()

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
