"""What the proxy has spent and saved: in this process, as metrics, and in the store."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date
from threading import Lock
from typing import Any

from tokenweir import Event, Plan, Totals
from tokenweir._books import Books, report
from tokenweir._metrics import Reading, of_event, of_step
from tokenweir._workers import Workers
from tokenweir.proxy._prometheus import Metrics
from tokenweir.stores import MemoryStore, Store

_WRITE_EVERY_SECONDS = 1
_STORE_SECONDS = 6


@dataclass(slots=True)
class Payer:
    credential: str = ""
    #: It is known once the body is read.
    model: str = ""


#: Whose request the running task serves.
PAYER: ContextVar[Payer] = ContextVar("tokenweir_payer")


def tag_of(credential: str) -> str:
    """Enough of a credential's hash to tell it from the others."""
    return credential[:12]


class Accounts:
    """An observer for the proxy's pool. It is called from several threads."""

    def __init__(self, store: Store | None = None, *, is_shadow: bool = False) -> None:
        self.is_shadow = is_shadow
        self.metrics, self._totals = Metrics(), Totals()
        self._unsettled: deque[tuple[Totals, Iterable[Reading], dict[str, str]]] = deque()
        self._books = Books(MemoryStore() if store is None else store)
        self._lock, self._workers = Lock(), Workers("tokenweir-totals", 1)

    def say(self, line: str) -> None:
        """Takes a line for the operator."""

    def event(self, event: Event) -> None:
        self.metrics.add(of_event(event))

    def measure(self, added: Totals, variant: str | None, plan: Plan | None) -> None:
        self._unsettled.append((added, of_step(added, variant, plan), self.payer_names()))
        # A plan's request has yet to go out, so its figures wait for the next reply or reader.
        if plan is None:
            self.settle()

    def settle(self) -> None:
        """Brings the totals, the books and the metrics up to date."""
        with self._lock:
            while self._unsettled:
                added, readings, names = self._unsettled.popleft()
                self._totals += added
                self._books.add(added=added, is_shadow=self.is_shadow, **names)
                self.metrics.add(readings)

    @property
    def totals(self) -> Totals:
        """Of this process."""
        self.settle()
        return self._totals

    def payer_names(self) -> dict[str, str]:
        payer = PAYER.get(Payer())
        return {"model": payer.model, "credential": tag_of(payer.credential)}

    async def report(self, since: date | None) -> dict[str, Any]:
        """Of all workers. A store's error is raised."""
        await self._write()
        found: dict[str, Any] = await self._with_store(lambda: report(self._books.store, since))
        return found

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """Writes the totals to the store while the context lasts, and at its end."""

        async def write() -> str | None:
            try:
                await self._write()
            except Exception as error:
                # Its message may quote the store's URL.
                return type(error).__name__
            return None

        async def keep_writing() -> None:
            failure = None
            while True:
                await asyncio.sleep(_WRITE_EVERY_SECONDS)
                before, failure = failure, await write()
                if failure and not before:
                    self.say(f"the totals wait in memory until the store answers ({failure})")

        writing = asyncio.create_task(keep_writing())
        try:
            yield
        finally:
            writing.cancel()
            if failure := await write():
                self.say(f"the latest totals were not stored ({failure})")

    async def _write(self) -> None:
        self.settle()
        if self._books.is_behind:
            await self._with_store(self._books.write)

    async def _with_store(self, work: Callable[[], Any]) -> Any:
        async with asyncio.timeout(_STORE_SECONDS):
            return await asyncio.wrap_future(self._workers.submit(work))
