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
from tokenweir.pool._content import Prefixes, RecentTurns
from tokenweir.pool._finding import Finder, Parent, key_of
from tokenweir.pool._live import Entry
from tokenweir.pool._observing import growth, notify
from tokenweir.pool._parts import PoolParts
from tokenweir.pool._storing import StoreAccess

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
        parts: PoolParts,
        format: str,
        request: dict[str, Any],
        conversation: str | None,
        *,
        state: Mapping[str, Any] | None,
        source: str,
        policy: Policy | Callable[[], Policy],
        summarizer: Summarizer | None,
    ) -> None:
        self._parts, self._format, self._request, self._id = (
            parts,
            format,
            request,
            conversation,
        )
        self._state, self._source = state, source
        self._choices = Choices(policy, summarizer)
        self._recent: RecentTurns | None = None
        self._summaries: dict[str, Attempt] = {}
        self._has_repaired = self._is_stored = False
        self._history_hash = 0

    @property
    def conversation(self) -> str:
        """The id that was given, or the pool's own for a conversation without one."""
        return self._entry.key if self._id is None else self._id

    @property
    def window(self) -> ContextWindow:
        if self._id is None and self._entry.end_hashes[0][0] != self._history_hash:
            # It has moved on, perhaps with another conversation that began the same way.
            return self._parts.reader(self._format, self._source, self._request, None)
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

    def is_too_large(self, error: BaseException) -> bool:
        """Whether `error` refuses this request for its size."""
        return refusals.read_refusal(error) is not None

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
        if self.is_too_large(error):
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
            access = StoreAccess(self._parts.timed)
            # If another worker has moved on, this usage is out of date anyway.
            yield from access.save(self._entry)
            self._announce(access)

    def _make_plan(self, work: Work) -> Flow["Call"]:
        parts, access, began = self._parts, StoreAccess(self._parts.timed), time.perf_counter()
        finder = Finder(parts.live, access, parts.is_shared, self._new_window)
        try:
            for _ in range(_MOST_ROUNDS):
                if self._id is None:
                    yield from self._plan_by_content(finder, work)
                else:
                    entry = yield from finder.by_id(key_of(self._format, self._source, self._id))
                    yield from self._plan_on(entry, access, work)
                if not parts.is_shared or (yield from access.save(self._entry)):
                    break
            else:
                # Many conversations that open alike race for one record, with nothing to lose.
                if self.plan.events:
                    access.troubles.setdefault("store_unavailable", "contended")
            if parts.is_shared:
                yield from access.release()
        finally:
            access.abandon()
            parts.evict()
        self._state = None
        self._is_stored = parts.is_shared and access.may_write
        if events := self._announce(access):
            self.plan = replace(self.plan, events=events + self.plan.events)
        self._measure(self.plan, time.perf_counter() - began)
        if parts.on_plan is not None:
            notify(parts.on_plan, self.plan)
        return self

    def _plan_by_content(self, finder: Finder, work: Work) -> Flow[None]:
        scope = self._parts.scope(self._format, self._source)
        self._recent = recent = RecentTurns(self._format, scope, self._request)
        likely = yield from finder.by_last_turn(recent)
        if likely and (yield from self._plan_on(likely, finder.access, work)):
            return
        prefixes = Prefixes(self._format, self._request, recent)
        found = yield from finder.by_prefix(prefixes)
        if isinstance(found, Entry):
            if (yield from self._plan_on(found, finder.access, work)):
                return
            found = Parent(found.key, found.window.state())
        name: str | None = recent.name(
            prefixes.hashes[-1] if prefixes.hashes else 0, with_system=True
        )
        while not (yield from self._plan_on(finder.branch(found, name), finder.access, work)):
            name = None

    def _plan_on(self, entry: Entry, access: StoreAccess, work: Work) -> Flow[bool]:
        """Returns false, with the window untouched, if it holds some other conversation."""
        steps, summarise = self._steps(entry, access, work), partial(self._summary, entry, access)
        try:
            self.plan = yield from driver.drive(
                entry.engine, steps, self._choices, summarise, partial(self._index, entry)
            )
        except Diverged:
            return False
        self._entry = entry
        return True

    def _steps(self, entry: Entry, access: StoreAccess, work: Work) -> Steps:
        if (state := self._state) is not None:
            checksum = state.get("checksum") if isinstance(state, Mapping) else None
            if checksum is None or checksum != entry.host_has:
                access.restore(entry, state)
                entry.host_has = checksum
        if self._id is None:
            entry.engine.core.expect_continuation()
        self._note_totals(entry.window)
        return (yield from work(entry.engine))

    def _index(self, entry: Entry) -> None:
        live, status = self._parts.live, getattr(entry.engine, "status", None)
        size = max(status.bytes, status.unedited_tokens * _BYTES_PER_TOKEN) if status else 0
        live.use(entry, size)
        if (recent := self._recent) is not None and self._is_own(entry):
            entry.end_hashes = entry.engine.core.marks()
            self._history_hash = entry.end_hashes[0][0]
            if entry.opening is None:
                entry.opening = self._history_hash
            live.index(entry, recent.keys_left(), recent.pointers_left(entry))

    def _is_own(self, entry: Entry) -> bool:
        """Whether the window took the request in: it may have refused it."""
        return entry.engine.request is self._request

    def _summary(
        self, entry: Entry, access: StoreAccess, summarizer: Summarizer, job: SummaryJob
    ) -> Flow[Attempt]:
        """A summary is kept for the next round, in case another worker writes meanwhile."""
        if job.key not in self._summaries:
            if self._parts.is_shared and not (yield from access.lease(entry, job.timeout)):
                return _DEFERRED
            self._summaries[job.key] = yield from driver.summarise(summarizer, job)
        return self._summaries[job.key]

    def _new_window(self) -> ContextWindow:
        return self._parts.new_window(self._format, self._source)

    def _note_totals(self, window: ContextWindow) -> None:
        if self._parts.telemetry is not None:
            self._totals = window.totals

    def _measure(self, plan: Plan | None, seconds: float = 0.0) -> None:
        if (telemetry := self._parts.telemetry) is not None:
            window = self._entry.window
            added = replace(growth(self._totals, window.totals), seconds=seconds)
            notify(telemetry.measure, added, self._entry.engine.policy.variant, plan)

    def _announce(self, access: StoreAccess) -> tuple[Event, ...]:
        if not access.troubles:
            return ()
        window = self._entry.window
        events = tuple(self._entry.engine.event(*each) for each in access.troubles.items())
        announce(events, window.on_event)
        return events
