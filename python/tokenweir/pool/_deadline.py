"""Puts a deadline on any store, and leaves one that has failed alone for a while."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from tokenweir._workers import Workers
from tokenweir.stores import MemoryStore, Store

_MOST_THREADS = 64
#: After a call that failed, the store rests for this many times as long as the call took. So a
#: store that hangs delays few requests, and one that refuses at once is back as soon as it is up.
_REST_FACTOR = 10


class Unavailable(Exception):
    """Names only the kind of failure: a store's message may quote a URL or a record."""


class TimedStore:
    def __init__(self, store: Store, timeout: float) -> None:
        self.store, self.timeout = store, timeout
        self.is_instant = type(store) is MemoryStore
        self._rests_until, self._cause = 0.0, ""
        self._answered_at = 0.0
        self.workers = Workers("tokenweir-store", _MOST_THREADS)

    def begin(self, operation: Callable[[], Any]) -> Future[Any]:
        if time.monotonic() < self._rests_until:
            raise Unavailable(self._cause)
        return self.workers.submit(partial(self._noting_answer, operation))

    def _noting_answer(self, operation: Callable[[], Any]) -> Any:
        answer = operation()
        self._answered_at = time.monotonic()
        return answer

    def failure(self, error: Exception, began: float) -> Unavailable:
        now = time.monotonic()
        self._cause = type(error).__name__
        # If it has answered others meanwhile, this call was only at the back of a burst.
        if self._answered_at < began:
            self._rests_until = now + min(now - began, self.timeout) * _REST_FACTOR
        return Unavailable(self._cause)


class StoreCall(NamedTuple):
    timed: TimedStore
    operation: Callable[[], Any]

    def run(self) -> Any:
        began, future = time.monotonic(), self.timed.begin(self.operation)
        try:
            return future.result(self.timed.timeout)
        except Exception as error:
            future.cancel()
            raise self.timed.failure(error, began) from None

    async def arun(self) -> Any:
        import asyncio

        began, future = time.monotonic(), self.timed.begin(self.operation)
        try:
            async with asyncio.timeout(self.timed.timeout):
                return await asyncio.wrap_future(future)
        except Exception as error:
            # When the loop itself was held up, the store may have answered in time.
            if future.done() and not future.cancelled() and future.exception() is None:
                return future.result()
            raise self.timed.failure(error, began) from None
