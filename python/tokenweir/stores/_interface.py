"""What a store must do."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple, Protocol, runtime_checkable

DEFAULT_TTL = timedelta(days=7)


class Record(NamedTuple):
    #: Small letters, digits and dots. It differs from write to write.
    version: str
    data: str


@runtime_checkable
class Store(Protocol):
    """Methods are called from several threads. They may block or raise: the pool guards them."""

    def read(self, keys: Sequence[str]) -> list[Record | None]:
        """The record under each key."""

    def write(
        self,
        key: str,
        record: Record | None,
        replaces: str | None,
        *,
        also: Mapping[str, Record] = ...,
        ttl: float | None = None,
    ) -> bool:
        """In one atomic step, if `key` holds the version `replaces`, stores `record` and `also`.

        `None` stands for no record, so it creates or deletes. `ttl`, in seconds, overrides the
        store's own. Returns whether anything was done.
        """
