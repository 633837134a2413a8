"""Runs the policy's steps, for a window, a pool, `wrap` and the proxy alike."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from time import perf_counter
from typing import Any

from tokenweir._engine import refreshing, shadow, usage
from tokenweir._engine.compaction import Attempt
from tokenweir._engine.engine import Choices, Engine
from tokenweir._engine.flow import Flow, Summarise
from tokenweir._engine.planning import Steps
from tokenweir._events import Plan, announce
from tokenweir._refresh import Refresh
from tokenweir._summary import Summarizer, SummaryJob
from tokenweir._usage import usages_in


def ask_summarizer(summarizer: Summarizer, job: SummaryJob) -> Flow[Attempt]:
    attempt: Attempt = yield Summarise(summarizer, job)
    return attempt


def drive(
    engine: Engine,
    steps: Steps,
    choices: Choices,
    ask: Callable[[Summarizer, SummaryJob], Flow[Attempt]] = ask_summarizer,
    on_step: Callable[[], None] | None = None,
) -> Flow[Plan]:
    """The lock is held for the decisions and for `on_step`, and never while a summariser runs."""
    began, policy = perf_counter(), choices.policy_now()
    attempt: Any = None
    try:
        while True:
            with engine.lock:
                if engine.busy:
                    engine.check_idle(even_of_veto=True)
                engine.choices, engine.busy = choices, "core"
                shadow.use_policy(engine, policy)
                try:
                    job = steps.send(attempt)
                except StopIteration as stop:
                    plan: Plan = stop.value
                    return plan
                finally:
                    engine.busy = None
                    if on_step is not None:
                        on_step()
            assert choices.summarizer is not None
            attempt = yield from ask(choices.summarizer, job)
    finally:
        with engine.lock:
            steps.close()
        finish(engine, began)


def record(
    engine: Engine,
    reply: Any,
    plan: Plan | Refresh | None,
    tally: AbstractContextManager[None] | None = None,
) -> None:
    began = perf_counter()
    with engine.lock, tally or nullcontext():
        error = reply if isinstance(plan, Refresh) and isinstance(reply, BaseException) else None
        replies = () if error else reply if isinstance(reply, list | tuple) else (reply,)
        usages = [figures for each in replies for figures in usages_in(engine.format, each)]
        if not isinstance(plan, Refresh):
            for figures in usages:
                usage.record(engine, figures, plan)
        elif billed := [figures for figures in usages if usage.is_billable(figures)]:
            refreshing.record(engine, billed[-1], plan)
        else:
            refreshing.stop(engine, error, plan)
    finish(engine, began)


def finish(engine: Engine, began: float) -> None:
    with engine.lock:
        # A call from a hook leaves the events to the one that it interrupted.
        events = [] if engine.busy else engine.unannounced()
        engine.totals.seconds += perf_counter() - began
    if events:
        announce(events, engine.on_event)
