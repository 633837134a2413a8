"""`Call`: one model call on its way through a pool."""

import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from typing import Any

from tokenweir._checks import Format, Request
from tokenweir._engine import driver, planning, recovery
from tokenweir._engine.compaction import Attempt
from tokenweir._engine.engine import Choices, Engine
from tokenweir._engine.flow import Flow, Send, T, arun, run
from tokenweir._engine.planning import Steps
from tokenweir._engine.window import ContextWindow
from tokenweir._errors import Diverged
from tokenweir._events import EDITS, Plan
from tokenweir._refusals import is_stale_thinking
from tokenweir._summary import Summarizer, SummaryJob
from tokenweir.pool._content import LastRequest, Prefixes, RecentTurns, pins_name
from tokenweir.pool._finding import Finder, Match
from tokenweir.pool._live import Entry
from tokenweir.pool._observing import Tally, notify
from tokenweir.pool._parts import Caller, PoolParts
from tokenweir.pool._pins import Waiting, pins_in
from tokenweir.pool._refreshing import keep_warm
from tokenweir.pool._storing import MOST_ROUNDS, StoreAccess
from tokenweir.pool._warming import Sender
from tokenweir.pool._window import RequestWindow, window_of

#: A request that decides nothing and comes within this many seconds of a recorded reply leaves the
#: write to its own `record`. Should that never come, the stored time is out by about so much.
_PROMPT_SECONDS = 30
#: What a window takes before it holds a message, and what a pointer to it takes.
_WINDOW_BYTES, _POINTER_BYTES = 6000, 200
_DEFERRED = Attempt(None, None, 0.0)

#: What to do with the window, once it is found.
Work = Callable[[Engine], Steps]


class Call:
    """Made by `WindowPool.prepare`. Each method that may wait has an async twin."""

    #: What to send. A recovery replaces it.
    plan: Plan
    _entry: Entry
    _tally: Tally
    _recent: RecentTurns | None = None
    _last: LastRequest | None = None
    _window: ContextWindow | None = None
    _pins_taken: Waiting | None = None
    _has_repaired = _is_stored = _may_leave_write = False

    def __init__(
        self,
        parts: PoolParts,
        caller: Caller,
        request: Request,
        conversation: str | None,
        state: Mapping[str, Any] | None,
        choices: Choices,
    ) -> None:
        self._parts, self._caller, self._request, self._id = parts, caller, request, conversation
        self._state, self._choices = state, choices
        self._summaries: dict[str, Attempt] = {}

    @property
    def conversation(self) -> str:
        """The id that was given, or the pool's own for a conversation without one."""
        return self._entry.key if self._id is None else self._id

    @property
    def format(self) -> Format:
        return self._caller.format

    @property
    def window(self) -> ContextWindow:
        """Without an id, it holds this call's request and never a later one."""
        if self._id is not None:
            return window_of(self._parts, self._entry)
        if self._window is None:
            finder = Finder(StoreAccess(self._parts), self._caller)
            branch = partial(finder.stand_in, self._entry, self._request, self._choices)
            scope = self._caller.scopes.own
            self._window = RequestWindow(self._parts, self._entry, scope, self._last, branch)
        return self._window

    def state(self) -> dict[str, Any]:
        """For a host that keeps state itself. Give it to the next `prepare`."""
        entry = self._entry
        with entry.engine.lock:
            state = self.window.state()
            if self._id is not None or entry.last is self._last:
                entry.host_has = state["checksum"]
        return state

    def send(self, function: Callable[[Any], T]) -> T:
        """Calls `function` on the plan's request or body, and again after each mended refusal."""
        return run(self.sending(function))  # type: ignore[no-any-return]

    async def asend(self, function: Callable[[Any], Awaitable[T]]) -> T:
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

    @property
    def may_refresh(self) -> bool:
        return self._entry.engine.last_sent is not None

    def keep_warm(self, sender: Sender) -> None:
        """After `record`: has the pool send the refreshes of the pause that may follow."""
        keep_warm(self._parts, self._entry, sender, self.plan.ticket)

    def is_too_large(self, error: BaseException) -> bool:
        """Whether `error` refuses this request for its size."""
        return self._entry.engine.refusal_in(error) is not None

    # The same steps as flows, for a host that serves sync and async callers with one function.

    def preparing(self, *, as_edits: bool = False) -> Flow["Call"]:
        """With `as_edits`, this plan and those of any recovery are for an adapter."""
        if as_edits:
            self._choices = self._choices._replace(as_edits=True)
        return self._make_plan(lambda engine: planning.prepare(engine, self._request))

    def compacting(self, focus: str | None) -> Flow["Call"]:
        return self._make_plan(lambda engine: planning.compact(engine, self._request, focus))

    def sending(self, function: Callable[[Any], Any]) -> Flow[Any]:
        while True:
            plan = self.plan
            outgoing = plan.body if isinstance(plan.outgoing, bytes) else plan.request
            try:
                return (yield Send(function, outgoing))
            except Exception as error:
                yield from self.recovering(error)

    def recovering(self, error: BaseException) -> Flow[Plan]:
        if self.is_too_large(error):
            remedy = recovery.shrink
        elif is_stale_thinking(error) and not self._has_repaired:
            remedy, self._has_repaired = recovery.repair_thinking, True
        elif self._entry.engine.refuses_markers(error):
            remedy = recovery.leave_unmarked
        else:
            raise error
        return (yield from self._remedy(remedy, error))

    @property
    def may_have_markers(self) -> bool:
        return self._entry.engine.has_markers

    @property
    def has_edits(self) -> bool:
        return self._entry.engine.status.has_edits

    def trying_unmarked(self, error: BaseException) -> Flow[Plan]:
        """For a refusal that names no cause."""
        return self._remedy(recovery.leave_unmarked, error)

    def blame_markers(self, are_to_blame: bool) -> None:
        """Once a second try has shown whether our markers may have caused a refusal."""
        with self._entry.engine.lock:
            recovery.bar_markers(self._entry.engine, are_to_blame)

    def _remedy(
        self, remedy: Callable[[Engine, BaseException], Steps], error: BaseException
    ) -> Flow[Plan]:
        def work(engine: Engine) -> Steps:
            # Another call may have used the window since, and a remedy works on its last request.
            engine.take_in(self._request)
            return (yield from remedy(engine, error))

        earlier = self.plan.events
        try:
            yield from self._make_plan(work)
        except Exception as raised:
            if raised is error and self._is_stored:
                # The store has what the earlier tries decided, which is now undone.
                yield from StoreAccess(self._parts).save(self._entry)
            raise
        self.plan = replace(self.plan, events=earlier + self.plan.events)
        return self.plan

    def recording(self, reply: Any) -> Flow[None]:
        entry = self._entry
        self._parts.record(entry, reply, self.plan)
        if self._is_stored:
            access, entry.recorded_at = StoreAccess(self._parts), entry.engine.clock()
            # If another worker has moved on, this usage is out of date anyway.
            yield from access.save(entry)
            access.announce(entry)

    def _make_plan(self, work: Work) -> Flow["Call"]:
        parts, began = self._parts, time.perf_counter()
        access = StoreAccess(parts)
        finder = Finder(access, self._caller)
        try:
            for _ in range(MOST_ROUNDS):
                if self._id is None:
                    yield from self._plan_by_content(finder, work)
                else:
                    key = self._caller.key_of(self._id)
                    entry = None if parts.is_shared else parts.live.get(key)
                    entry = entry or (yield from finder.by_id(key))
                    yield from self._plan_on(entry, access, self._steps(entry, access, work))
                if not parts.is_shared or (self._may_leave_write and not self.plan.events):
                    break
                if (yield from access.save(self._entry)) is None:
                    break
            else:
                # Many conversations that open alike race for one record, with nothing to lose.
                if self.plan.events:
                    access.troubles.setdefault("store_unavailable", "contended")
            if access.leases:
                yield from access.release()
            if self._recent is not None and (self._pins_taken or self.plan.events):
                self._keep_pointers()
            if self._pins_taken is not None:
                yield from self._pins_taken.remove(access)
        finally:
            if access.leases:
                access.abandon()
            parts.evict()
        self._state = self._window = self._pins_taken = None
        self._is_stored = parts.is_shared and access.may_write
        if access.troubles:
            self.plan = replace(self.plan, events=access.announce(self._entry) + self.plan.events)
        if parts.telemetry is not None:
            added = self._tally.added
            added.seconds = time.perf_counter() - began
            parts.measure(self._entry, added, self.plan)
        if parts.on_plan is not None:
            notify(parts.on_plan, self.plan)
        return self

    def _plan_by_content(self, finder: Finder, work: Work) -> Flow[None]:
        access, format = finder.access, self._caller.format
        self._recent = recent = RecentTurns(format, self._caller.scopes, self._request)
        # Only the core can tell that the likely window is the right one, and a state would have to
        # go into it before then.
        likely = self._parts.live.likeliest(recent)
        if likely and self._parts.is_shared and not (yield from finder.is_current(likely, recent)):
            likely = None
        if likely and not self._brings_state(likely):
            with suppress(Diverged):
                return (yield from self._plan_if_own(Match(likely, None), access, work))
        prefixes = Prefixes(format, self._request, recent)
        match, parent = yield from finder.by_prefix(prefixes)
        if further := (yield from finder.under_other_credential(prefixes, parent)):
            parent, match = further, match and match._replace(further=further)
        for is_first_try in chain([True], repeat(False)):
            if match is not None:
                with suppress(Diverged):
                    return (yield from self._plan_if_own(match, access, work))
            match = finder.branch(prefixes, parent, self._choices, is_first_try=is_first_try)
        return None

    def _plan_if_own(self, match: Match, access: StoreAccess, work: Work) -> Flow[None]:
        """Raises `Diverged`, with the window untouched, if it holds some other conversation."""
        entry, last, before, is_vouched_for, further = match
        recent, engine, name, pins = self._recent, entry.engine, "", {}
        assert recent is not None
        if entry.last.end_hashes:
            before = entry.last.end_hashes[0][0]
        if before is not None and (self._parts.is_shared or self._parts.live.has_waiting_pins):
            pins = pins_in((yield from access.read_one(name := pins_name(recent.scope, before))))

        def steps() -> Steps:
            if last is not None and last != entry.last:
                raise Diverged
            if further is not None:
                Finder(access, self._caller).inherit(entry, further, self._request, self._choices)
            entry.claim.must_continue = last is None
            if self._brings_state(entry):
                if last is None:
                    raise Diverged
                # The calls that hold this window are not to see the state. A new branch's events
                # compare it with its parent.
                entry.last = LastRequest(*last)
                if not last.end_hashes:
                    engine.drop_events()
            return (yield from self._steps(entry, access, checked))

        def checked(engine: Engine) -> Steps:
            has_state = self._state is not None and "state_discarded" not in access.troubles
            entry.claim.is_vouched_for = is_vouched_for or has_state
            if pins:
                engine.take_in(self._request)
                if engine.end_hashes[0][0] != before:
                    self._pins_taken = Waiting(name, pins).give_to(engine, recent.system)
            return work(engine)

        yield from self._plan_on(entry, access, steps())

    def _plan_on(self, entry: Entry, access: StoreAccess, steps: Steps) -> Flow[None]:
        ask, on_step = partial(self._summary, entry, access), partial(self._index, entry)
        self.plan = yield from driver.drive(entry.engine, steps, self._choices, ask, on_step)
        self._entry = entry

    def _keep_pointers(self) -> None:
        """A caller who adopts an edit has a history that no earlier pointer leads from."""
        if self._pins_taken or any(event.kind in EDITS for event in self.plan.events):
            self._parts.live.keep_pointers(self._entry)

    def _brings_state(self, entry: Entry) -> bool:
        """Whether the host's state is other than the one that `entry` gave out or took last."""
        state = self._state
        return state is not None and (entry.host_has is None or _checksum(state) != entry.host_has)

    def _steps(self, entry: Entry, access: StoreAccess, work: Work) -> Steps:
        engine, recorded_at = entry.engine, entry.recorded_at
        engine.name = entry.key if self._id is None else self._id
        self._parts.warmer.cancel(entry.key)
        engine.routes = engine.routes or partial(self._parts.routes, self._caller.credential)
        if self._brings_state(entry):
            if access.restore(entry, self._state):
                entry.host_has, recorded_at = _checksum(self._state), None
        elif self._state is None:
            entry.host_has = None
        if self._parts.is_shared:
            is_prompt = recorded_at is not None and engine.clock() - recorded_at < _PROMPT_SECONDS
            # Without an id, only the write shows that another user has gone on from here too.
            self._may_leave_write = is_prompt and not entry.unsaved and self._id is not None
        steps = work(engine)
        if self._parts.telemetry is not None:
            self._tally = Tally(entry.window)
            steps = self._tally.over(steps)
        plan = yield from steps
        entry.recorded_at = None
        return plan

    def _index(self, entry: Entry) -> None:
        live, engine = self._parts.live, entry.engine
        # The window may have refused the request.
        if engine.request is not self._request:
            return
        status = engine.status
        kept = len(engine.recalled[1]) + len(entry.rewind_pointers) * _POINTER_BYTES
        if engine.shadow is not None and engine.shadow.request:
            kept += engine.shadow.status.kept_bytes
        live.use(entry, status.kept_bytes + _WINDOW_BYTES + kept)
        if self._recent is not None:
            live.index(entry, self._recent, LastRequest(status.end_hashes, self._recent.system))
            self._last = entry.last

    def _summary(
        self, entry: Entry, access: StoreAccess, summarizer: Summarizer, job: SummaryJob
    ) -> Flow[Attempt]:
        """A summary is kept for the next round, in case another worker writes meanwhile."""
        if job.key not in self._summaries:
            if self._parts.is_shared and not (yield from access.lease(entry, job.timeout)):
                return _DEFERRED
            self._summaries[job.key] = yield from driver.ask_summarizer(summarizer, job)
        return self._summaries[job.key]


def _checksum(state: object) -> object:
    return state.get("checksum") if isinstance(state, Mapping) else None
