"""What all the calls of one pool share."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from tokenweir._engine.window import ContextWindow, engine_of
from tokenweir._errors import UnknownRef
from tokenweir._events import Plan
from tokenweir.pool._content import Prefixes, RecentTurns
from tokenweir.pool._deadline import TimedStore
from tokenweir.pool._finding import key_of, live_candidates
from tokenweir.pool._live import LiveWindows
from tokenweir.pool._observing import Observer
from tokenweir.pool._storing import record_of


@dataclass(frozen=True, slots=True)
class PoolParts:
    live: LiveWindows
    timed: TimedStore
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
            recent = RecentTurns(format, self.scope(format, source), request)
            entry = next(live_candidates(self.live, Prefixes(format, request, recent)), None)
        else:
            entry = self.live.entries.get(key_of(format, source, conversation))
        if entry is not None and not self.is_shared:
            return entry.window
        # Other workers may have served the turns since this one last did.
        return _Reader(format, request, entry.window if entry else None)

    def evict(self) -> None:
        while (entry := self.live.surplus()) is not None:
            if not self.is_shared:
                store = self.timed.store
                (held,) = store.read([entry.key])
                replaces, pointers = (
                    held.version if held else None,
                    entry.rewind_pointers | entry.pointers,
                )
                store.write(entry.key, record_of(entry, replaces), replaces, also=pointers)
            self.live.remove(entry)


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
