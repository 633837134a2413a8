"""Worker processes that prepare requests through one store."""

import logging
import multiprocessing
import os
import signal
from contextlib import contextmanager

from tests.support.chats import LIMIT
from tokenweir import Policy, WindowPool
from tokenweir.stores import RedisStore
from tokenweir.testing import FakeClock

POLICY = Policy.from_dict({"base": "classic", "keepRecent": 1})


class Server:
    """What a worker does; also used in the test's own process."""

    def __init__(self, store=None):
        self._clock, self._is_doomed = FakeClock(), False
        options = {"policy": POLICY, "clock": self._clock, "summarizer": self._summarise}
        # A busy test machine must not pass for a store that is down.
        self._pool = WindowPool(store, store_timeout=20, input_limit=LIMIT, **options)

    def _summarise(self, job):
        if self._is_doomed:
            os.kill(os.getpid(), signal.SIGKILL)
        return f"Summary {job.key}."

    def doom(self):
        """The process is killed in the middle of its next summary."""
        self._is_doomed = True

    def prepare(self, format, request, id, now):
        self._clock.now = now
        self._call = self._pool.prepare(format, request, id)
        return self._call.plan.request, [event.kind for event in self._call.plan.events]

    def record(self, reply):
        self._call.record(reply)


def _serve(kind, url, pipe):
    logging.disable()
    server = kind(RedisStore(f"{url}?socket_timeout=20&socket_connect_timeout=20"))
    while True:
        method, arguments = pipe.recv()
        pipe.send(getattr(server, method)(*arguments))


class Worker:
    """A `Server` in another process. If that dies, the call raises and a new one is started."""

    def __init__(self, url, kind):
        self._url, self._kind, self.deaths = url, kind, 0
        self._start()

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(self._kind, self._url, theirs), daemon=True
        )
        self._process.start()
        theirs.close()

    def kill(self):
        # Only the caller's thread waits for it: of two that do, one gets no exit code.
        self._process.kill()

    def __getattr__(self, method):
        def call(*arguments):
            try:
                self._pipe.send((method, arguments))
                return self._pipe.recv()
            except (EOFError, OSError):
                self._process.join()
                assert self._process.exitcode == -signal.SIGKILL
                self.deaths += 1
                self._start()
                raise ChildProcessError from None

        return call


@contextmanager
def four_workers(url, kind=Server):
    workers = [Worker(url, kind) for _ in range(4)]
    try:
        yield workers
    finally:
        for worker in workers:
            worker.kill()
