"""Tells a pool's observers what each call did. Their faults stop no request."""

from collections.abc import Callable
from contextlib import closing
from functools import reduce
from operator import add
from typing import Any, Protocol, runtime_checkable

from tokenweir._engine.planning import Steps
from tokenweir._engine.window import ContextWindow
from tokenweir._events import Event, Plan, Totals


@runtime_checkable
class Observer(Protocol):
    """`tokenweir.integrations.opentelemetry.Telemetry` is one."""

    def event(self, event: Event) -> None: ...
    def measure(self, added: Totals, variant: str | None, plan: Plan | None) -> None: ...


def notify(callback: Callable[..., object], *arguments: Any) -> None:
    try:
        callback(*arguments)
    except Exception:
        import logging

        logging.getLogger("tokenweir").exception("a pool's callback failed")


def tell_both(observer: Observer, callback: Callable[[Event], object] | None, event: Event) -> None:
    notify(observer.event, event)
    if callback is not None:
        callback(event)


class Tally:
    """What one call adds to a window's totals. Others add to them whenever its lock is free, so
    this is entered only with the lock held."""

    def __init__(self, window: ContextWindow) -> None:
        self._window = window
        self._steps: list[Totals] = []

    @property
    def added(self) -> Totals:
        return reduce(add, self._steps)

    def __enter__(self) -> None:
        self._before = self._window.totals

    def __exit__(self, *_: object) -> None:
        self._steps.append(self._window.totals - self._before)

    def over(self, steps: Steps) -> Steps:
        answer: Any = None
        with closing(steps):
            while True:
                try:
                    with self:
                        job = steps.send(answer)
                except StopIteration as stop:
                    plan: Plan = stop.value
                    return plan
                answer = yield job
