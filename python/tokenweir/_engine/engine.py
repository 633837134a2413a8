"""One conversation's state, and the request in hand. The tiers work on this; it does no I/O."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import RLock
from typing import Any, Literal, NamedTuple, Self

from tokenweir import _core
from tokenweir._checks import Format, Request, Tokenizer, require
from tokenweir._engine import limits
from tokenweir._engine.breaker import Breaker
from tokenweir._engine.locking import VetoLock, in_veto
from tokenweir._engine.memory import Memory, Timeline
from tokenweir._errors import InvalidOption, InvalidRequest
from tokenweir._events import EDITS, Event, Kind, Measured, Totals
from tokenweir._models import Model, lookup
from tokenweir._policy import DEFAULT_POLICY, Policy
from tokenweir._refresh import LastSent
from tokenweir._refusals import Refusal, is_marker_refusal, read_refusal
from tokenweir._summary import Summarizer

DIGEST = "digest"
#: Events wait for the next plan; a caller who never gets one must not pile them up.
_MOST_PENDING = 64
_TOUCHED = ("refs", "call_ids", "tools")
_BREAKS_PREFIX = EDITS | {"prefix_changed"}


@dataclass(slots=True)
class Claim:
    """What is known of whose request it is, where only content tells."""

    #: For one request: the host says that the summary is this request's own.
    is_vouched_for: bool = False
    #: For one request: `Diverged` is raised if it belongs to another conversation.
    must_continue: bool = False
    #: The host has been seen to change its system prompt or tools, or to drop its last note.
    host_rewrites: bool = False


class Choices(NamedTuple):
    """What the caller may replace from one request to the next."""

    policy: Policy | Callable[[], Policy]
    summarizer: Summarizer | None
    #: The plan is for an adapter, which takes edits and places the breakpoints itself.
    as_edits: bool = False

    def policy_now(self) -> Policy:
        policy = self.policy() if callable(self.policy) else self.policy
        require(isinstance(policy, Policy), "policy", "a Policy", policy)
        return policy

    @property
    def profile(self) -> str:
        """What events call the summariser."""
        if self.summarizer is None:
            return DIGEST
        profile = str(getattr(self.summarizer, "profile", DIGEST))
        return "callable" if profile == DIGEST else profile


class Checkpoint(NamedTuple):
    decisions: _core.Checkpoint
    events: int


class Engine:
    status: _core.Status

    def __init__(
        self,
        format: Format,
        *,
        choices: Choices,
        source: str,
        input_limit: limits.InputLimit | None,
        tokenizer: Tokenizer | None,
        clock: Callable[[], float],
        on_event: Callable[[Event], object] | None,
        veto: Callable[[Event], object] | None,
        is_overflow: Callable[[BaseException], object] | None,
    ) -> None:
        self.core = _core.Session(format, tokenizer or "o200k_base")
        self.format = format
        self.is_subagent = source.startswith("agent:")
        self.given_limit = input_limit
        self.tokenizer = tokenizer
        self.clock = clock
        self.choices, self.on_event, self.veto = choices, on_event, veto
        self._is_overflow = is_overflow
        self.lock: RLock | VetoLock = RLock() if veto is None else VetoLock()
        #: What the thread with the lock is in the middle of, should one of its hooks call back in.
        self.busy: Literal["core", "veto"] | None = None
        self.policy = DEFAULT_POLICY
        self.gauge, self.breaker, self.totals = _core.Gauge(), Breaker(), Totals()
        self.timeline, self.memory = Timeline(), Memory()
        self.learnt: limits.LearntLimits = {}
        self.model = lookup("", format)
        self.model_name: str | None = None
        self._counting: tuple[str, Tokenizer] | None = None
        self._configured: tuple[Policy, Model] | None = None
        self._distrusts_thinking = False
        #: `None` where the caller names the conversation.
        self.claim: Claim | None = None
        #: The ref that was recalled last, and its text.
        self.recalled = "", ""
        self.request: Request = {}
        self.tokens = self.limit = 0
        self.summarising = False
        self.cache = _core.Cache()
        self.cache_setting: object = None
        #: Kept only under `keep_warm`.
        self.last_sent: LastSent | None = None
        #: In a pool: gives what is known of all the credential's traffic to a model.
        self.routes: Callable[[str], _core.Route] | None = None
        self.shadow: Engine | None = None
        self.shadow_policy: Policy | None = None
        #: What a pool calls the conversation.
        self.name: str | None = None
        #: The state to go back to, should the refusals in a row not be mended.
        self.before_refusals: dict[str, Any] | None = None
        #: For the next plan.
        self.events: list[Event] = []
        self._announced = 0
        self._delivered: list[Event] = []

    @property
    def fill(self) -> float:
        return self.tokens / self.limit

    @property
    def measured(self) -> Measured:
        return Measured(self.status.tokens, self.status.guesses)

    @property
    def space(self) -> _core.Space:
        policy = self.policy
        shares = policy.keep_tail, policy.summary_tokens, policy.advise_at
        return _core.Space(self.gauge, self.limit, *shares)

    @property
    def host_rewrites(self) -> bool:
        return self.claim is not None and self.claim.host_rewrites

    @property
    def has_markers(self) -> bool:
        """Whether the last request had cache markers of ours."""
        return self.cache.marked_seconds is not None or self.core.has_breakpoints

    def gauged(self, local: int) -> int:
        """The provider's count of the request in hand, were it of this local size."""
        return self.gauge.tokens(local, self.status.guesses)

    @property
    def end_hashes(self) -> Sequence[tuple[int, int | None]]:
        return self.status.end_hashes if self.request else ()

    def refusal_in(self, error: BaseException) -> Refusal | None:
        # What the cache serves may not count against a quota.
        uncached = 0 if self.totals.tokens_cached else self.tokens
        return read_refusal(error, uncached, self._is_overflow)

    def refuses_markers(self, error: BaseException) -> bool:
        return self.has_markers and is_marker_refusal(error)

    def blank(self) -> "Engine":
        """One that is set up alike, and has seen nothing."""
        return Engine(
            self.format,
            choices=self.choices,
            source="agent:" if self.is_subagent else "main",
            input_limit=self.given_limit,
            tokenizer=self.tokenizer,
            clock=self.clock,
            on_event=None,
            veto=self.veto,
            is_overflow=None,
        )

    def set_pinned(self, target: Any, pinned: bool) -> bool:
        """Returns whether the history holds `target`."""
        if self.shadow is not None:
            self.shadow.set_pinned(target, pinned)
        return self.core.set_pinned(target, pinned)

    def now_ms(self) -> int:
        return round(self.clock() * 1000)

    def take_in(self, request: Request) -> None:
        """Counts `request`, and notes whether the caller broke the prefix."""
        name, memory, claim = _core.model_name(self.format, request), self.memory, self.claim
        is_first = self.model_name is None
        if name != self.model_name or memory.model_behind(name) != self.model.name:
            self._use_model(name)
        configured = self._configured
        if not (configured and configured[0] is self.policy and configured[1] is self.model):
            has_new_predicate = configured is None or configured[0].keep != self.policy.keep
            self.core.configure(self.policy, self.model, has_new_predicate)
            self._configured = self.policy, self.model
        try:
            outcome = self.core.take_in(
                request, memory.output, memory.reasoning, claim, self._distrusts_thinking
            )
        finally:
            if claim is not None:
                claim.is_vouched_for = claim.must_continue = False
        status = outcome.status
        self.request, self.status, self._distrusts_thinking = request, status, False
        if claim is not None and status.summary_source_missing:
            claim.host_rewrites = True
        self.limit = limits.input_limit(self)

        if status.history_on_server:
            self._follow_server()
        elif status.root_changed and not status.edited:
            self.gauge.anchor()
        if is_first:
            self.gauge.resume(status.tokens, status.estimated and not status.guesses)
        self._use_status(status)
        limits.report_if_none(self)
        if status.history_on_server:
            return
        # An edit of ours that no plan has carried yet has its own event waiting.
        explained = bool(self.events) and any(event.kind in _BREAKS_PREFIX for event in self.events)
        if status.is_reworded:
            self.report("prefix_changed", "stubs_reworded")
        self._report_unbound(outcome, even_if_unchanged=status.is_reworded)
        if status.history_changed and self.status.history_changed and not explained:
            self.report("prefix_changed", "history")
        elif status.preamble_changed and not explained:
            self.report("prefix_changed", "system_or_tools")

    def look_at(self, request: Request) -> None:
        """Holds `request` only to recall from it, whatever its model."""
        if self._counting is None:
            self._counting = "", len
            self.core.count_with(*self._counting)
        self.core.take_in(request)

    def _use_model(self, name: str) -> None:
        model = lookup(self.memory.model_behind(name), self.format)
        if name == self.memory.binding_model:
            model = model._replace(binds_thinking=True)
        tokenizer = self.tokenizer or model.vocabulary
        if self._counting != (model.family, tokenizer):
            self._counting = model.family, tokenizer
            self.core.count_with(*self._counting)
        label = tokenizer if isinstance(tokenizer, str) else "callable"
        self.gauge.count_with(label, not model.exact or tokenizer != model.vocabulary)
        self.model, self.model_name = model, name

    def _follow_server(self) -> None:
        """The server holds the last prompt and its reply, and this request adds its messages."""
        timeline, memory, status = self.timeline, self.memory, self.status
        if timeline.sent_local is not None and not status.is_repeat:
            held = self.gauge.tokens(timeline.sent_local, timeline.sent_guesses)
            # No request has -1 guesses, so the next usage may differ freely, and teaches no ratio.
            self.gauge.anchor(
                held + (memory.output or 0), status.tokens - status.message_tokens, -1
            )
            timeline.sent_local = memory.output = None

    def _use_status(self, status: _core.Status) -> None:
        self.status, self.tokens = status, self.gauge.tokens(status.tokens, status.guesses)

    def _report_unbound(self, outcome: _core.Outcome, even_if_unchanged: bool) -> None:
        if (after := outcome.unbound_status) is None:
            return
        before, was_dropping = self.tokens, self.status.drops_stale_thinking
        self._use_status(after)
        if even_if_unchanged or after.history_changed or after.drops_stale_thinking != was_dropping:
            messages = outcome.unbound_messages
            by_provider = self.model.drops_reasoning or (
                after.drops_stale_thinking and not messages
            )
            reason = "dropped_by_provider" if by_provider else "bound_to_edited_history"
            self.report("thinking_removed", reason, before, figures={"messages": messages})

    def event(self, kind: Kind, reason: str, before: int | None = None, **details: Any) -> Event:
        before = self.tokens if before is None else before
        details.setdefault("tokens_after", self.tokens)
        fill = before / self.limit if 0 < self.limit < limits.NO_LIMIT else None
        return Event(
            kind,
            reason,
            before,
            fill_ratio_before=fill,
            variant=self.policy.variant,
            conversation=self.name,
            **details,
        )

    def report(self, kind: Kind, reason: str, before: int | None = None, **details: Any) -> None:
        self.events.append(self.event(kind, reason, before, **details))

    def report_edits(
        self, kind: Kind, reason: str, edits: list[_core.Outcome], **details: Any
    ) -> None:
        """Follows up the edits that the core has just made."""
        for edit in edits:
            before = self.tokens
            self.core.note_occasion(self.now_ms(), reason)
            self._use_status(edit.status)
            if edit.refs or kind == "compacted":
                touched = {name: tuple(getattr(edit, name)) for name in _TOUCHED}
                self.report(kind, reason, before, **touched, **details)
            self._report_unbound(edit, even_if_unchanged=True)

    def is_vetoed(self, kind: Kind, reason: str, saving: int, **details: Any) -> bool:
        if self.veto is None:
            return False
        proposal = self.event(kind, reason, tokens_after=self.tokens - saving, **details)
        self.busy, token = "veto", in_veto.set(True)
        try:
            if not self.veto(proposal):
                return False
        finally:
            self.busy = "core"
            in_veto.reset(token)
        self.report("vetoed", f"{kind}:{reason}")
        return True

    def check_idle(self, *, even_of_veto: bool) -> None:
        if self.busy == "core":
            raise InvalidOption("a tokenizer or clock cannot call the window that called it")
        if self.busy and even_of_veto:
            raise InvalidOption("a veto cannot prepare or restore the window that asked it")

    @contextmanager
    def exclusive(self) -> Iterator[Self]:
        """For a call into the core from outside the policy's steps."""
        with self.lock:
            self.check_idle(even_of_veto=False)
            before, self.busy = self.busy, "core"
            try:
                yield self
            finally:
                self.busy = before

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.core.checkpoint(), len(self.events))

    def roll_back(self, checkpoint: Checkpoint) -> None:
        self._use_status(self.core.roll_back(checkpoint.decisions))
        del self.events[checkpoint.events :]

    def drop_events(self) -> None:
        self.events, self._announced = [], 0

    def deliver(self) -> tuple[Event, ...]:
        """The events for a plan."""
        if not self.events:
            return ()
        events = tuple(self.events)
        self._delivered += events[self._announced :]
        self.drop_events()
        return events

    def unannounced(self) -> list[Event]:
        """The events that the callback has not had."""
        if not (self.events or self._delivered):
            return []
        fresh, self._delivered = self._delivered + self.events[self._announced :], []
        del self.events[:-_MOST_PENDING]
        self._announced = len(self.events)
        return fresh

    def learn_binding(self) -> None:
        self.memory.binding_model, self._distrusts_thinking = self.model_name, True
        self.model = self.model._replace(binds_thinking=True)

    def forget_request(self) -> None:
        """After state is loaded, the next request is checked against it afresh."""
        self.model_name = self.cache_setting = self.last_sent = None

    def last_request(self) -> Request:
        if self.model_name is not None and self.request:
            return self.request
        raise InvalidRequest("request", "is missing: call prepare() on this window first")
