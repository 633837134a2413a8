"""Puts a deadline on any store, and leaves one that has failed alone for a while."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

from tokenweir.stores import MemoryStore, Store
from tokenweir.stores._forking import TABLES, survivors

_MOST_THREADS = 16
_IDLE_SECONDS = 30
#: After a call that failed, the store rests for this many times as long as the call took. So a
#: store that hangs delays few requests, and one that refuses at once is back as soon as it is up.
_REST_FACTOR = 10

_Job = tuple[Future[Any], Callable[[], Any]]


class Unavailable(Exception):
    """Names only the kind of failure: a store's message may quote a URL or a record."""


class Guard:
    """Store calls run on daemon threads, so one that hangs holds up no request and no exit."""

    def __init__(self, store: Store, timeout: float) -> None:
        self.store, self.timeout = store, timeout
        self.is_instant = type(store) is MemoryStore
        self._rests_until, self._cause = 0.0, ""
        self.after_fork()
        survivors.add(self)

    def after_fork(self) -> None:
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._threads = self._unfinished = 0

    def begin(self, operation: Callable[[], Any]) -> Future[Any]:
        if time.monotonic() < self._rests_until:
            raise Unavailable(self._cause)
        return self.submit(operation)

    def submit(self, operation: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        with TABLES:
            if self._unfinished >= self._threads < _MOST_THREADS:
                Thread(target=self._work, name="tokenweir-store", daemon=True).start()
                self._threads += 1
            self._unfinished += 1
            self._jobs.put((future, operation))
        return future

    def failure(self, error: Exception, began: float) -> Unavailable:
        now = time.monotonic()
        self._cause = type(error).__name__
        self._rests_until = now + min(now - began, self.timeout) * _REST_FACTOR
        return Unavailable(self._cause)

    def _work(self) -> None:
        while True:
            try:
                self._do(*self._jobs.get(timeout=_IDLE_SECONDS))
            except Empty:
                with TABLES:
                    if self._jobs.empty():
                        self._threads -= 1
                        return

    def _do(self, future: Future[Any], operation: Callable[[], Any]) -> None:
        wanted = future.set_running_or_notify_cancel()
        settle: Callable[[Any], None] = future.set_result
        try:
            outcome = operation() if wanted else None
        except Exception as error:
            settle, outcome = future.set_exception, error
        with TABLES:
            self._unfinished -= 1
        if wanted:
            settle(outcome)


class StoreCall(NamedTuple):
    guard: Guard
    operation: Callable[[], Any]

    def run(self) -> Any:
        if self.guard.is_instant:
            return self.operation()
        began, future = time.monotonic(), self.guard.begin(self.operation)
        try:
            return future.result(self.guard.timeout)
        except Exception as error:
            future.cancel()
            raise self.guard.failure(error, began) from None

    async def arun(self) -> Any:
        if self.guard.is_instant:
            return self.operation()
        import asyncio

        began, future = time.monotonic(), self.guard.begin(self.operation)
        try:
            async with asyncio.timeout(self.guard.timeout):
                return await asyncio.wrap_future(future)
        except Exception as error:
            # When the loop itself was held up, the store may have answered in time.
            if future.done() and not future.cancelled() and future.exception() is None:
                return future.result()
            raise self.guard.failure(error, began) from None
