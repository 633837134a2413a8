"""`Call`: one model call on its way through a pool."""

import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tokenweir._engine import driver, planning, recovery
from tokenweir._engine.compaction import Attempt
from tokenweir._engine.engine import Choices, Engine
from tokenweir._engine.flow import Flow, Send, T, arun, run
from tokenweir._engine.planning import Steps
from tokenweir._engine.window import ContextWindow
from tokenweir._errors import Diverged
from tokenweir._events import Event, Plan, Totals, announce
from tokenweir._policy import Policy
from tokenweir._sdks import refusals
from tokenweir._summary import Summarizer, SummaryJob
from tokenweir.pool._commons import Commons
from tokenweir.pool._content import Bearings, Trail
from tokenweir.pool._finding import Finder, Parent, key_of
from tokenweir.pool._journal import Journal
from tokenweir.pool._observing import growth, notify
from tokenweir.pool._shelf import Entry

#: How often a request is planned before it goes out without its state being stored.
_MOST_ROUNDS = 3
_BYTES_PER_TOKEN = 4
_DEFERRED = Attempt(None, None, 0.0)

#: What to do with the window, once it is found.
Work = Callable[[Engine], Steps]


class Call:
    """Made by `WindowPool.prepare`. Each method that may wait has an async twin."""

    #: What to send. A recovery replaces it.
    plan: Plan
    _entry: Entry
    _totals: Totals

    def __init__(
        self,
        commons: Commons,
        format: str,
        request: dict[str, Any],
        conversation: str | None,
        *,
        state: Mapping[str, Any] | None,
        source: str,
        policy: Policy | Callable[[], Policy],
        summarizer: Summarizer | None,
    ) -> None:
        self._commons, self._format, self._request, self._id = (
            commons,
            format,
            request,
            conversation,
        )
        self._state, self._source = state, source
        self._choices = Choices(policy, summarizer)
        self._bearings: Bearings | None = None
        self._summaries: dict[str, Attempt] = {}
        self._has_repaired = self._is_stored = False
        self._mark = 0

    @property
    def conversation(self) -> str:
        """The id that was given, or the pool's own for a conversation without one."""
        return self._entry.key if self._id is None else self._id

    @property
    def window(self) -> ContextWindow:
        if self._id is None and self._entry.ends[0][0] != self._mark:
            # It has moved on, perhaps with another conversation that began the same way.
            return self._commons.reader(self._format, self._source, self._request, None)
        return self._entry.window

    def state(self) -> dict[str, Any]:
        """For a host that keeps state itself. Give it to the next `prepare`."""
        state = self._entry.window.state()
        self._entry.host_has = state["checksum"]
        return state

    def send(self, function: Callable[[dict[str, Any]], T]) -> T:
        """Calls `function(plan.request)`, and again after each refusal that `recover` mends."""
        return run(self.sending(function))  # type: ignore[no-any-return]

    async def asend(self, function: Callable[[dict[str, Any]], Awaitable[T]]) -> T:
        return await arun(self.sending(function))  # type: ignore[no-any-return]

    def recover(self, error: BaseException) -> Plan:
        """A new plan after an overflow or stale thinking. Any other error is raised again."""
        return run(self.recovering(error))

    async def arecover(self, error: BaseException) -> Plan:
        return await arun(self.recovering(error))

    def record(self, reply: Any) -> None:
        """As `ContextWindow.record`. Give a stream's events as one list, to write once."""
        run(self.recording(reply))

    async def arecord(self, reply: Any) -> None:
        await arun(self.recording(reply))

    # The same steps as flows, for a host that serves sync and async callers with one function.

    def preparing(self) -> Flow["Call"]:
        return self._make_plan(lambda engine: planning.prepare(engine, self._request))

    def compacting(self, focus: str | None) -> Flow["Call"]:
        return self._make_plan(lambda engine: planning.compact(engine, self._request, focus))

    def sending(self, function: Callable[[dict[str, Any]], Any]) -> Flow[Any]:
        while True:
            try:
                return (yield Send(function, self.plan.request))
            except Exception as error:
                yield from self.recovering(error)

    def recovering(self, error: BaseException) -> Flow[Plan]:
        if refusals.read_refusal(error) is not None:
            remedy = recovery.shrink
        elif refusals.is_stale_thinking(error) and not self._has_repaired:
            remedy, self._has_repaired = recovery.repair_thinking, True
        else:
            raise error

        def work(engine: Engine) -> Steps:
            # Another call may have used the window since, and a remedy works on its last request.
            engine.take_in(self._request)
            return (yield from remedy(engine, error))

        earlier = self.plan.events
        yield from self._make_plan(work)
        self.plan = replace(self.plan, events=earlier + self.plan.events)
        return self.plan

    def recording(self, reply: Any) -> Flow[None]:
        window = self._entry.window
        self._note_totals(window)
        window.record(reply, self.plan)
        self._measure(None)
        if self._is_stored:
            journal = Journal(self._commons.guard)
            # If another worker has moved on, this usage is out of date anyway.
            yield from journal.save(self._entry)
            self._announce(journal)

    def _make_plan(self, work: Work) -> Flow["Call"]:
        commons, journal, began = self._commons, Journal(self._commons.guard), time.perf_counter()
        finder = Finder(commons.shelf, journal, commons.is_shared, self._new_window)
        try:
            for _ in range(_MOST_ROUNDS):
                if self._id is None:
                    yield from self._plan_by_content(finder, work)
                else:
                    entry = yield from finder.named(key_of(self._format, self._source, self._id))
                    yield from self._plan_on(entry, journal, work)
                if not commons.is_shared or (yield from journal.save(self._entry)):
                    break
            else:
                # Many conversations that open alike race for one record, with nothing to lose.
                if self.plan.events:
                    journal.troubles.setdefault("store_unavailable", "contended")
            if commons.is_shared:
                yield from journal.release()
        finally:
            journal.abandon()
            commons.evict()
        self._state = None
        self._is_stored = commons.is_shared and journal.may_write
        if events := self._announce(journal):
            self.plan = replace(self.plan, events=events + self.plan.events)
        self._measure(self.plan, time.perf_counter() - began)
        if commons.on_plan is not None:
            notify(commons.on_plan, self.plan)
        return self

    def _plan_by_content(self, finder: Finder, work: Work) -> Flow[None]:
        scope = self._commons.scope(self._format, self._source)
        self._bearings = bearings = Bearings(self._format, scope, self._request)
        hinted = yield from finder.hinted(bearings)
        if hinted and (yield from self._plan_on(hinted, finder.journal, work)):
            return
        trail = Trail(self._format, self._request, bearings)
        found = yield from finder.traced(trail)
        if isinstance(found, Entry):
            if (yield from self._plan_on(found, finder.journal, work)):
                return
            found = Parent(found.key, found.window.state())
        name: str | None = bearings.name(trail.marks[-1] if trail.marks else 0, with_system=True)
        while not (yield from self._plan_on(finder.branch(found, name), finder.journal, work)):
            name = None

    def _plan_on(self, entry: Entry, journal: Journal, work: Work) -> Flow[bool]:
        """Returns false, with the window untouched, if it holds some other conversation."""
        steps, summarise = self._steps(entry, journal, work), partial(self._summary, entry, journal)
        try:
            self.plan = yield from driver.drive(
                entry.engine, steps, self._choices, summarise, partial(self._shelve, entry)
            )
        except Diverged:
            return False
        self._entry = entry
        return True

    def _steps(self, entry: Entry, journal: Journal, work: Work) -> Steps:
        if (state := self._state) is not None:
            checksum = state.get("checksum") if isinstance(state, Mapping) else None
            if checksum is None or checksum != entry.host_has:
                journal.restore(entry, state)
                entry.host_has = checksum
        if self._id is None:
            entry.engine.core.expect_continuation()
        self._note_totals(entry.window)
        return (yield from work(entry.engine))

    def _shelve(self, entry: Entry) -> None:
        shelf, status = self._commons.shelf, getattr(entry.engine, "status", None)
        size = max(status.bytes, status.unedited_tokens * _BYTES_PER_TOKEN) if status else 0
        shelf.use(entry, size)
        if (bearings := self._bearings) is not None and self._is_own(entry):
            entry.ends = entry.engine.core.marks()
            self._mark = entry.ends[0][0]
            if entry.opening is None:
                entry.opening = self._mark
            shelf.index(entry, bearings.hints_left(), bearings.links_left(entry))

    def _is_own(self, entry: Entry) -> bool:
        """Whether the window took the request in: it may have refused it."""
        return entry.engine.request is self._request

    def _summary(
        self, entry: Entry, journal: Journal, summarizer: Summarizer, job: SummaryJob
    ) -> Flow[Attempt]:
        """A summary is kept for the next round, in case another worker writes meanwhile."""
        if job.key not in self._summaries:
            if self._commons.is_shared and not (yield from journal.lease(entry, job.timeout)):
                return _DEFERRED
            self._summaries[job.key] = yield from driver.summarise(summarizer, job)
        return self._summaries[job.key]

    def _new_window(self) -> ContextWindow:
        return self._commons.new_window(self._format, self._source)

    def _note_totals(self, window: ContextWindow) -> None:
        if self._commons.telemetry is not None:
            self._totals = window.totals

    def _measure(self, plan: Plan | None, seconds: float = 0.0) -> None:
        if (telemetry := self._commons.telemetry) is not None:
            window = self._entry.window
            added = replace(growth(self._totals, window.totals), seconds=seconds)
            notify(telemetry.measure, added, self._entry.engine.policy.variant, plan)

    def _announce(self, journal: Journal) -> tuple[Event, ...]:
        if not journal.troubles:
            return ()
        window = self._entry.window
        events = tuple(self._entry.engine.event(*each) for each in journal.troubles.items())
        announce(events, window.on_event)
        return events
