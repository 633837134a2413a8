"""Keeps counting, and waiting for a window's lock, off the loop that relays the streams."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from tokenweir._engine.flow import Effect, Flow, Send
from tokenweir._workers import Workers
from tokenweir.pool._deadline import StoreCall

_T = TypeVar("_T")
_WORKERS = Workers("tokenweir-plan", 16)
#: The usual step takes less. Going back to the loop meanwhile would only add to its time.
_BRIEF_SECONDS = 0.0015


async def in_thread(work: Callable[[], _T], *, is_brief: bool = False) -> _T:
    """For work that `is_brief` as a rule, the loop itself waits a moment.

    A cancelled caller waits for work that has begun, since that still holds its memory.
    """
    future = _WORKERS.submit(partial(copy_context().run, work))
    # With several steps under way, their waits for the store must overlap.
    if is_brief and _WORKERS.unfinished <= 1:
        with suppress(TimeoutError):
            return future.result(_BRIEF_SECONDS)  # type: ignore[no-any-return]
    outcome: asyncio.Future[_T] = asyncio.wrap_future(future)
    try:
        return await asyncio.shield(outcome)
    except asyncio.CancelledError:
        if not future.cancel():
            await asyncio.gather(outcome, return_exceptions=True)
        raise


async def run_in_threads(flow: Flow[_T], *, is_brief: bool) -> _T:
    """As `arun`, but only what needs the loop is done on it."""
    step = partial(_advance, flow, flow.send, None)
    effect, result = await in_thread(step, is_brief=is_brief)
    while effect is not None:
        try:
            step = partial(_advance, flow, flow.send, await effect.arun())
            # Once a request is through, nothing is left to decide, and no thread is waited for.
            is_through = isinstance(effect, Send)
        except BaseException as error:
            step, is_through = partial(_advance, flow, flow.throw, error), False
        effect, result = step() if is_through else await in_thread(step)
    return result  # type: ignore[no-any-return]


def _advance(
    flow: Flow[Any], resume: Callable[[Any], Effect], outcome: Any
) -> tuple[Effect | None, Any]:
    """The next effect for the loop, or else the flow's result."""
    try:
        while isinstance(effect := resume(outcome), StoreCall):
            try:
                resume, outcome = flow.send, effect.run()
            except Exception as error:
                resume, outcome = flow.throw, error
    except StopIteration as stop:
        return None, stop.value
    return effect, None
