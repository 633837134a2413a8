"""Where a `WindowPool` keeps each conversation's state, so that any worker can carry on."""

from tokenweir.stores._interface import Record, Store
from tokenweir.stores._memory import MemoryStore
from tokenweir.stores._redis import RedisStore
from tokenweir.stores._sqlite import SQLiteStore

__all__ = ["MemoryStore", "Record", "RedisStore", "SQLiteStore", "Store"]
