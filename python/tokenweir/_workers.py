"""Daemon threads for calls to a service, so that one that hangs holds up no request and no exit."""

from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from tokenweir._forking import TABLES, survivors

_IDLE_SECONDS = 30


class Workers:
    """Threads start when there is work for them, and end when there has been none for a while."""

    def __init__(self, name: str, most: int) -> None:
        self._name, self._most = name, most
        self.after_fork()
        survivors.add(self)

    def after_fork(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._threads = self.unfinished = 0

    def submit(self, operation: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        with TABLES:
            if self.unfinished >= self._threads < self._most:
                Thread(target=self._work, name=self._name, daemon=True).start()
                self._threads += 1
            self.unfinished += 1
            self._jobs.put((future, operation))
        return future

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
            self.unfinished -= 1
        if wanted:
            settle(outcome)
