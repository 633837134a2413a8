"""What all the calls of one pool share."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from tokenweir._engine.window import ContextWindow, engine_of
from tokenweir._errors import UnknownRef
from tokenweir._events import Plan
from tokenweir.pool._content import Bearings, Trail
from tokenweir.pool._finding import key_of, live_leads
from tokenweir.pool._guard import Guard
from tokenweir.pool._journal import record_of
from tokenweir.pool._observing import Observer
from tokenweir.pool._shelf import Shelf


@dataclass(frozen=True, slots=True)
class Commons:
    shelf: Shelf
    guard: Guard
    #: Other workers write to the store too.
    is_shared: bool
    window_options: dict[str, Any]
    on_plan: Callable[[Plan], object] | None
    telemetry: Observer | None

    def new_window(self, format: str, source: str) -> ContextWindow:
        return ContextWindow(format, source=source, **self.window_options)

    @staticmethod
    @lru_cache(256)
    def scope(format: str, source: str) -> str:
        return key_of(format, source)[:16]

    def reader(
        self, format: str, source: str, request: dict[str, Any], conversation: str | None
    ) -> ContextWindow:
        """The window to recall from, for a request that holds the originals."""
        if conversation is None:
            bearings = Bearings(format, self.scope(format, source), request)
            entry = next(live_leads(self.shelf, Trail(format, request, bearings)), None)
        else:
            entry = self.shelf.entries.get(key_of(format, source, conversation))
        if entry is not None and not self.is_shared:
            return entry.window
        # Other workers may have served the turns since this one last did.
        return _Reader(format, request, entry.window if entry else None)

    def evict(self) -> None:
        while (entry := self.shelf.surplus()) is not None:
            if not self.is_shared:
                store = self.guard.store
                (held,) = store.read([entry.key])
                replaces, links = held.version if held else None, entry.milestones | entry.links
                store.write(entry.key, record_of(entry, replaces), replaces, also=links)
            self.shelf.remove(entry)


class _Reader(ContextWindow):
    """Recalls from a live window, if there is one, or else from a request."""

    def __init__(self, format: str, request: dict[str, Any], live: ContextWindow | None) -> None:
        super().__init__(format, tokenizer=len)
        self._request, self._live = request, live

    def _original(self, ref: str) -> tuple[Any, str]:
        if self._live is not None:
            with suppress(UnknownRef):
                return self._live._original(ref)
        with engine_of(self).lock:
            engine_of(self).core.sync(self._request, None)
        return super()._original(ref)
