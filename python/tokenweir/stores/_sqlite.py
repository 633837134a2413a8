"""A store in a file, for the processes of one machine."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from tokenweir._checks import checked_duration
from tokenweir._forking import FILES, ForkAware
from tokenweir.stores._interface import DEFAULT_TTL, Record

if TYPE_CHECKING:
    from sqlite3 import Connection

#: A checkpoint waits for the disk, so one comes only every 16 MB of log.
_SETUP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA wal_autocheckpoint = 4000;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS tokenweir (
    key TEXT PRIMARY KEY, version TEXT NOT NULL, expires REAL NOT NULL, data TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS tokenweir_expires ON tokenweir (expires);
"""
_READ = "SELECT key, version, data FROM tokenweir WHERE key IN ({}) AND +expires > ?"
_WRITE = """
INSERT INTO tokenweir VALUES (?1, ?2, ?3, ?4)
ON CONFLICT (key) DO UPDATE SET version = ?2, expires = ?3, data = ?4
"""
#: A few rows with each write keep up with expiry, and no request pays for a backlog.
_PURGE = """
DELETE FROM tokenweir WHERE rowid IN (SELECT rowid FROM tokenweir WHERE expires <= ? LIMIT 32)
"""
#: How long another process may keep the file locked.
_BUSY_SECONDS = 5
#: A long history asks for thousands, and must not keep other requests from the file.
_KEYS_A_STEP = 512

_T = TypeVar("_T")


class SQLiteStore(ForkAware):
    """A new file is readable by its owner only, since summaries quote conversations."""

    def __init__(
        self, path: str | os.PathLike[str], *, ttl: float | timedelta = DEFAULT_TTL
    ) -> None:
        self._path = os.path.abspath(path)
        self._ttl = checked_duration("ttl", ttl)
        self._connection: Connection | None = None
        super().__init__()

    def read(self, keys: Sequence[str]) -> list[Record | None]:
        found = self._when_unlocked(partial(_read, keys=keys[:_KEYS_A_STEP]))
        for at in range(_KEYS_A_STEP, len(keys), _KEYS_A_STEP):
            time.sleep(1e-4)  # A thread that waits for the lock takes this long to wake.
            found += self._when_unlocked(partial(_read, keys=keys[at : at + _KEYS_A_STEP]))
        return found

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

        def transact(database: "Connection") -> tuple[bool, bool]:
            with database:
                database.execute("BEGIN IMMEDIATE")
                (current,) = _read(database, [key])
                if (current.version if current else None) != replaces:
                    return False, False
                now = time.time()
                expires = now + (ttl or self._ttl)
                rows = [(name, each.version, expires, each.data) for name, each in records.items()]
                if record is None:
                    database.execute("DELETE FROM tokenweir WHERE key = ?", [key])
                database.executemany(_WRITE, rows)
                database.execute(_PURGE, [now])
            return True, bool(current and current.data) and not (record and record.data)

        is_written, is_erased = self._when_unlocked(transact)
        if is_erased:
            self._when_unlocked(_empty_log)
        return is_written

    def close(self) -> None:
        with FILES:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def before_fork(self) -> None:
        # A connection that crosses a fork leaves the child with locks that it only thinks it has.
        self.close()

    def _when_unlocked(self, step: Callable[["Connection"], _T]) -> _T:
        """Waits here and not in SQLite, which would hold up a fork and gevent's other tasks."""
        import sqlite3

        began = time.monotonic()
        while True:
            try:
                with FILES:
                    return step(self._connection or self._connect())
            except sqlite3.OperationalError as error:
                waited = time.monotonic() - began
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or waited > _BUSY_SECONDS:
                    raise
            time.sleep(min(waited / 4 + 1e-4, 0.02))

    def _connect(self) -> "Connection":
        import sqlite3

        if not os.path.exists(self._path):
            os.close(os.open(self._path, os.O_CREAT | os.O_RDONLY, 0o600))
        self._connection = database = sqlite3.connect(
            self._path, timeout=0, isolation_level=None, check_same_thread=False
        )
        try:
            database.executescript(_SETUP)
        except sqlite3.Error:
            self.close()
            raise
        return database


def _empty_log(database: "Connection") -> None:
    """The log holds earlier copies of what was erased."""
    import sqlite3

    is_busy, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if is_busy:
        error = sqlite3.OperationalError("database is locked")
        error.sqlite_errorcode = sqlite3.SQLITE_BUSY
        raise error


def _read(database: "Connection", keys: Sequence[str]) -> list[Record | None]:
    rows = database.execute(_READ.format(",".join("?" * len(keys))), [*keys, time.time()])
    found = {key: Record(version, data) for key, version, data in rows}
    return [found.get(key) for key in keys]
