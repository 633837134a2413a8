"""A window's lock, where a veto may call into other windows while it is held."""

from contextvars import ContextVar
from threading import RLock

from tokenweir._errors import InvalidOption

_MOST_SECONDS = 2

in_veto = ContextVar("tokenweir_in_veto", default=False)


class VetoLock:
    """Two vetoes that each wait for the other's window would wait for ever, so one gives up."""

    def __init__(self) -> None:
        self._lock = RLock()
        self.acquire, self.release = self._lock.acquire, self._lock.release

    def __enter__(self) -> None:
        if not self.acquire(timeout=_MOST_SECONDS if in_veto.get() else -1):
            raise InvalidOption("a veto called a window that another veto is holding")

    def __exit__(self, *_: object) -> None:
        self.release()
