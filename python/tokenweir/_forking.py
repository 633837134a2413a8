"""Keeps pools and stores usable in the child of a fork, which has none of the other threads."""

import os
from threading import RLock
from typing import Protocol
from weakref import WeakSet

#: Guards short changes to tables in memory. A fork waits for it, so none is left half done.
TABLES = RLock()


class Survivor(Protocol):
    def after_fork(self) -> None: ...


survivors: WeakSet[Survivor] = WeakSet()


def _in_child() -> None:
    TABLES.release()
    for survivor in list(survivors):
        survivor.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=TABLES.acquire, after_in_parent=TABLES.release, after_in_child=_in_child
    )
