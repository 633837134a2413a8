"""Keeps pools and stores usable in the child of a fork, which has none of the other threads."""

import os
from threading import RLock
from weakref import WeakSet

#: Guards short changes to tables in memory. A fork waits for it, so none is left half done.
TABLES = RLock()
#: The same for a step in a database file. Nobody waits for another process while holding it.
FILES = RLock()


class ForkAware:
    """Is told of each fork, with both locks held."""

    def __init__(self) -> None:
        with TABLES:
            _registry.add(self)

    def before_fork(self) -> None: ...

    def in_child(self) -> None: ...


_registry: WeakSet[ForkAware] = WeakSet()


def _before() -> None:
    FILES.acquire()
    TABLES.acquire()
    for each in list(_registry):
        each.before_fork()


def _release() -> None:
    TABLES.release()
    FILES.release()


def _in_child() -> None:
    for each in list(_registry):
        each.in_child()
    _release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_release, after_in_child=_in_child)
