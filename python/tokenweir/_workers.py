"""Daemon threads for calls to a service, so that one that hangs holds up no request and no exit."""

import queue
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from tokenweir._forking import TABLES, ForkAware

_IDLE_SECONDS = 30

_Job = tuple[Future[Any], Callable[[], Any]]


class Workers(ForkAware):
    """Threads start when there is work for them, and end when there has been none for a while.

    Each makes the queue that it waits on. Once gevent has patched the standard library a thread is
    a greenlet, and waiting on a queue from before then would stop the whole process.
    """

    def __init__(self, name: str, most: int) -> None:
        self._name, self._most = name, most
        self.in_child()
        super().__init__()

    def in_child(self) -> None:
        self._idle: list[queue.SimpleQueue[_Job]] = []
        self._backlog: deque[_Job] = deque()
        self._busy = 0

    @property
    def unfinished(self) -> int:
        return self._busy + len(self._backlog)

    def submit(self, operation: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        with TABLES:
            if self._busy == self._most:
                self._backlog.append((future, operation))
                return future
            self._busy += 1
            inbox = self._idle.pop() if self._idle else None
        if inbox is None:
            inbox = queue.SimpleQueue()
            try:
                threading.Thread(
                    target=self._work, args=[inbox], name=self._name, daemon=True
                ).start()
            except RuntimeError as error:
                with TABLES:
                    self._busy -= 1
                future.set_exception(error)
        inbox.put((future, operation))
        return future

    def _work(self, inbox: queue.SimpleQueue[_Job]) -> None:
        while True:
            try:
                self._do(inbox, *inbox.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                with TABLES:
                    if inbox in self._idle:
                        return self._idle.remove(inbox)

    def _do(
        self, inbox: queue.SimpleQueue[_Job], future: Future[Any], operation: Callable[[], Any]
    ) -> None:
        wanted = future.set_running_or_notify_cancel()
        settle: Callable[[Any], None] = future.set_result
        try:
            outcome = operation() if wanted else None
        # A cancellation too: a thread that it ended would stay counted, and its caller waiting.
        except BaseException as error:
            settle, outcome = future.set_exception, error
        with TABLES:
            if self._backlog:
                inbox.put(self._backlog.popleft())
            else:
                self._busy -= 1
                self._idle.append(inbox)
        if wanted:
            settle(outcome)
