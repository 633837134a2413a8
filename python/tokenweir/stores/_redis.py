"""A store in Redis or Valkey, for a fleet."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from tokenweir._checks import checked_duration, require
from tokenweir._errors import InvalidOption
from tokenweir.stores._interface import DEFAULT_TTL, Record

if TYPE_CHECKING:
    from redis import Redis

#: A value is its version, a space and its data. ARGV: the version expected, the lifetime, and a
#: value for each key; empty text stands for none.
_WRITE = """
local current = redis.call('GET', KEYS[1])
if (current and string.match(current, '^[0-9a-z.]*') or '') ~= ARGV[1] then return 0 end
for at, key in ipairs(KEYS) do
    local value = ARGV[at + 2]
    if value == '' then redis.call('DEL', key) else redis.call('SET', key, value, 'PX', ARGV[2]) end
end
return 1
"""
_VERSION = re.compile("^([0-9a-z.]*) ?")
#: Frees the thread of a call that the pool has long given up on.
_SOCKET_SECONDS = 2


class RedisStore:
    """`server` is a URL or a sync redis-py client. Nothing connects before the first request."""

    def __init__(
        self,
        server: "str | Redis",
        *,
        prefix: str = "tokenweir:",
        ttl: float | timedelta = DEFAULT_TTL,
    ) -> None:
        import redis

        if isinstance(server, str):
            try:
                server = redis.Redis.from_url(
                    server, socket_timeout=_SOCKET_SECONDS, socket_connect_timeout=_SOCKET_SECONDS
                )
            except ValueError:
                # The URL may hold a password, so it is not quoted.
                raise InvalidOption("server must be a redis, rediss or unix URL") from None
        if not isinstance(server, redis.Redis):
            kind = f"{type(server).__module__}.{type(server).__name__}"
            raise InvalidOption(f"server must be a URL or a sync redis.Redis, not {kind}")
        require(isinstance(prefix, str), "prefix", "text", prefix)
        self._client: Any = server
        self._write = server.register_script(_WRITE)
        self._prefix = prefix
        self._ttl = checked_duration("ttl", ttl)

    def read(self, keys: Sequence[str]) -> list[Record | None]:
        values = self._client.mget([self._prefix + key for key in keys])
        return [None if value is None else _record(value) for value in values]

    def write(
        self,
        key: str,
        record: Record | None,
        replaces: str | None,
        *,
        also: Mapping[str, Record] = {},
        ttl: float | None = None,
    ) -> bool:
        keys = [self._prefix + name for name in (key, *also)]
        values = [" ".join(each or ()) for each in (record, *also.values())]
        lifetime = math.ceil((ttl or self._ttl) * 1000)
        return bool(self._write(keys, [replaces or "", lifetime, *values]))


def _record(value: bytes | str) -> Record:
    text = value if isinstance(value, str) else value.decode(errors="replace")
    # The same pattern as in the script, so that a damaged value can be replaced.
    _, version, data = _VERSION.split(text, 1)
    return Record(version, data)
