"""Sends a pool's refreshes when they are due, from one daemon thread."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenweir._engine.flow import Flow, arun, run
from tokenweir._forking import TABLES, ForkAware
from tokenweir._refresh import Refresh
from tokenweir._workers import Workers

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

#: The clock is read this often, since it may jump, as it does when a laptop wakes.
_TICK_SECONDS = 0.25
_MOST_AT_ONCE = 16


class Sender(NamedTuple):
    """How one caller's refreshes go out. It holds the credential."""

    #: Returns the reply. With `loop`, it is async and runs there.
    send: Callable[[Refresh], Any]
    is_closed: Callable[[], bool]
    #: Why none may be sent.
    obstacle: str | None
    loop: "AbstractEventLoop | None" = None


class _Job(NamedTuple):
    at: float
    flow: Flow[None]
    sender: Sender
    #: That of the request, by which an observer knows whose refresh it is.
    context: Context


class Warmer(ForkAware):
    """At most one job waits for each conversation. The thread runs only while any does."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._workers = Workers("tokenweir-refresh", _MOST_AT_ONCE)
        self.in_child()
        super().__init__()

    def in_child(self) -> None:
        """The parent sends what was due."""
        self.jobs: dict[str, _Job] = {}
        self._is_running = False

    def schedule(self, key: str, at: float, flow: Flow[None], sender: Sender) -> None:
        with TABLES:
            self.jobs[key] = _Job(at, flow, sender, copy_context())
            if not self._is_running:
                threading.Thread(target=self._tick, name="tokenweir-warmer", daemon=True).start()
                self._is_running = True

    def cancel(self, key: str) -> None:
        self.jobs.pop(key, None)

    def _tick(self) -> None:
        while self._start_due():
            time.sleep(_TICK_SECONDS)

    def _start_due(self) -> bool:
        """Returns whether any job still waits."""
        now = self._clock()
        with TABLES:
            for key, job in self.jobs.copy().items():
                if job.at <= now and self.jobs.pop(key, None) is job:
                    self._start(job)
            self._is_running = bool(self.jobs)
            return self._is_running

    def _start(self, job: _Job) -> None:
        if (loop := job.sender.loop) is None:
            self._workers.submit(lambda: job.context.run(run, job.flow))
            return
        import asyncio

        def start() -> None:
            asyncio.run_coroutine_threadsafe(arun(job.flow), loop)

        # A loop that has closed has no use for a warm cache.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(start, context=job.context)
