"""The windows that a pool hands out."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from operator import methodcaller
from typing import Any
from weakref import WeakValueDictionary

from tokenweir._engine.engine import Engine
from tokenweir._engine.flow import Flow, run
from tokenweir._engine.planning import Steps
from tokenweir._engine.window import ContextWindow
from tokenweir._errors import UnknownRef
from tokenweir._events import Plan
from tokenweir.pool._content import OWN, LastRequest, pins_name, pointer_name
from tokenweir.pool._live import Change, Entry
from tokenweir.pool._parts import PoolParts
from tokenweir.pool._pins import Waiting
from tokenweir.pool._storing import MOST_ROUNDS, StoreAccess
from tokenweir.stores import Record


class PooledWindow(ContextWindow):
    """A conversation's window. What is changed through it reaches the store."""

    def __init__(self, parts: PoolParts, entry: Entry) -> None:
        self._parts, self._entry = parts, entry

    @property
    def _engine(self) -> Engine:  # type: ignore[override]
        return self._entry.engine if self._is_live else self._stand_in.engine

    @property
    def _is_live(self) -> bool:
        return not self._entry.is_forgotten

    @cached_property
    def _stand_in(self) -> Entry:
        return Entry("", self._parts.new_window(self._entry.engine.format, "main"))

    def pin(self, target: Any) -> None:
        self._change(methodcaller("pin", target))

    def unpin(self, target: Any) -> None:
        self._change(methodcaller("unpin", target))

    def reset_breaker(self) -> None:
        self._change(methodcaller("reset_breaker"))

    def restore(self, state: Mapping[str, Any]) -> None:
        self._change(methodcaller("restore", state))

    def _change(self, change: Change) -> None:
        parts, entry = self._parts, self._entry
        with entry.engine.lock:
            if not self._is_live:
                return change(self._stand_in.window)
            change(entry.window)
            if parts.is_shared:
                entry.unsaved += (change,)
        # It may have been evicted, and must be stored again.
        parts.live.use(entry, entry.bytes)
        parts.evict()
        return run(self._saving()) if parts.is_shared else None

    def _saving(self) -> Flow[None]:
        access, entry = StoreAccess(self._parts), self._entry
        for _ in range(MOST_ROUNDS):
            if (stored := (yield from access.save(entry))) is None:
                break
            access.catch_up(entry, stored)
        access.announce(entry)


_handed_out: WeakValueDictionary[int, PooledWindow] = WeakValueDictionary()


def window_of(parts: PoolParts, entry: Entry) -> PooledWindow:
    """The same object for as long as anyone holds it."""
    return _handed_out.setdefault(id(entry), PooledWindow(parts, entry))


class RequestWindow(PooledWindow):
    """The window of one request without an id.

    The next request that extends it may be another user's who began the same way. So once the live
    window has moved on, this stands for a branch that holds the one request and nothing later.
    """

    def __init__(
        self,
        parts: PoolParts,
        entry: Entry,
        scope: str,
        last: LastRequest | None,
        branch: Callable[[], Entry],
    ) -> None:
        super().__init__(parts, entry)
        self._scope, self._branch = scope, branch
        self._last = self._made_for = last

    @property
    def _is_live(self) -> bool:
        return self._entry.last is self._last and not self._entry.is_forgotten

    @cached_property
    def _stand_in(self) -> Entry:
        return self._branch()

    def pin(self, target: Any) -> None:
        with self._exclusive() as engine:
            is_held = engine.set_pinned(target, True)
        if is_held or (self._is_live and not isinstance(target, str)):
            # What this request holds is also in whichever has gone on from it.
            PooledWindow(self._parts, self._entry).pin(target)
        self._parts.live.keep_pointers(self._entry)
        self._leave(target, is_pinned=True)

    def unpin(self, target: Any) -> None:
        super().unpin(target)
        self._leave(target, is_pinned=False)

    def restore(self, state: Mapping[str, Any]) -> None:
        self._last = None  # Others may have sent the same request.
        super().restore(state)

    def _driven(self, steps: Callable[..., Steps], *arguments: Any) -> Flow[Plan]:
        self._last = None
        return super()._driven(steps, *arguments)

    def _leave(self, target: Any, *, is_pinned: bool) -> None:
        last, entry = self._made_for, self._entry
        if isinstance(target, str) and last and last.end_hashes and not entry.is_forgotten:
            access, (whole, _) = StoreAccess(self._parts), last.end_hashes[0]
            waiting = Waiting(pins_name(self._scope, whole), {target: last.system})
            pointer = {pointer_name(self._scope, whole, last.system): Record(OWN, entry.key)}
            self._parts.live.has_waiting_pins = True
            run(waiting.add(access, pointer) if is_pinned else waiting.remove(access))

    @contextmanager
    def _exclusive(self) -> Iterator[Engine]:
        # The live window cannot move on while its lock is held.
        with self._entry.engine.lock, self._engine.exclusive() as engine:
            yield engine

    def _original(self, ref: str) -> tuple[Any, str]:
        with self._entry.engine.lock, suppress(UnknownRef):
            if self._is_live:
                return self._entry.window._original(ref)
        return self._stand_in.window._original(ref)
