"""One conversation's state, and the request in hand. The tiers work on this; it does no I/O."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from threading import RLock
from typing import Any, NamedTuple

from tokenweir import _anthropic, _core
from tokenweir._checks import Tokenizer, as_request, input_limit_of, model_name, require
from tokenweir._engine.breaker import Breaker
from tokenweir._engine.gauge import Gauge
from tokenweir._errors import InvalidRequest
from tokenweir._events import EDITS, Event, Kind, Measured, Totals
from tokenweir._models import lookup
from tokenweir._policy import DEFAULT_POLICY, Policy
from tokenweir._summary import Summarizer

DIGEST = "digest"
#: Events wait for the next plan; a caller who never gets one must not pile them up.
_MOST_PENDING = 64
_BREAKS_PREFIX = EDITS | {"prefix_changed"}


@dataclass(slots=True)
class Memory:
    """What one request leaves for the next, besides the core's decisions."""

    #: When the last request began.
    began_ms: int | None = None
    #: Old tokens that requests have carried since the last clearing, summed over the requests.
    carried: int = 0
    #: What warm batches may still spend on rewriting the cache, in uncached input tokens.
    credit: int = 0
    #: The last request's `Measured`, and its reply's figures.
    sent_local: int | None = None
    sent_guesses: int = 0
    output: int | None = None
    reasoning: int | None = None
    billed: int = 0
    cached: int = 0
    #: The cache lifetime that usage has shown.
    cache_seconds: int | None = None
    #: Limits that a refusal taught, for the model of that name.
    learned_for: str = ""
    learned_tokens: int | None = None
    #: The output that was asked for, if the refusal counted it against the same window.
    learned_output: int = 0
    learned_bytes: int | None = None
    #: A model that a refusal showed to bind thinking.
    binding_model: str | None = None
    #: An edit was made for a model that does not, so thinking is stale for one that does.
    has_stale_thinking: bool = False
    #: Refusals since the conversation last moved on.
    refusals: int = 0


class Choices(NamedTuple):
    """What the caller may replace from one request to the next."""

    policy: Policy | Callable[[], Policy]
    summarizer: Summarizer | None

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


class Mark(NamedTuple):
    decisions: _core.Checkpoint
    events: int


class Engine:
    status: _core.Status

    def __init__(
        self,
        format: str,
        *,
        choices: Choices,
        source: str,
        input_limit: int | None,
        tokenizer: Tokenizer | None,
        clock: Callable[[], float],
        on_event: Callable[[Event], object] | None,
        veto: Callable[[Event], object] | None,
    ) -> None:
        self.core = _core.Session(format, tokenizer or "o200k_base")
        self.format = format
        self.is_subagent = source.startswith("agent:")
        self.given_limit = input_limit
        self.tokenizer = tokenizer
        self.clock = clock
        self.choices, self.on_event, self.veto = choices, on_event, veto
        self.lock = RLock()
        self.policy = DEFAULT_POLICY
        self.gauge, self.breaker, self.memory = Gauge(), Breaker(), Memory()
        self.totals = Totals()
        self.core.set_policy(self.policy)
        self.model = lookup("", format)
        self.model_name: str | None = None
        self._has_model = False
        self.request: dict[str, Any] = {}
        self.tokens = self.limit = 0
        self.summarising = False
        #: For the next plan.
        self.events: list[Event] = []
        self._announced = 0
        self._delivered: list[Event] = []

    def rest(self) -> None:
        """Frees the edited copies of messages, until `core` is next used."""
        if (core := vars(self).pop("core", None)) is not None:
            core.rest()
            self._resting: _core.Session = core

    @cached_property
    def core(self) -> _core.Session:
        self._resting.wake()
        return self._resting

    @property
    def fill(self) -> float:
        return self.tokens / self.limit

    @property
    def measured(self) -> Measured:
        return Measured(self.status.tokens, self.status.guesses)

    def now_ms(self) -> int:
        return round(self.clock() * 1000)

    def use(self, choices: Choices, policy: Policy) -> None:
        self.choices = choices
        if policy is not self.policy:
            self.core.set_policy(policy)
            self.policy = policy

    def take_in(self, request: Mapping[str, Any]) -> None:
        """Counts `request`, and notes whether the caller broke the prefix."""
        request, memory = as_request(request), self.memory
        name = model_name(request)
        if name != self.model_name:
            self._use_model(name)
        reply = None if memory.output is None else (memory.output, memory.reasoning)
        status = self.core.sync(request, reply)
        self.request, self.status = request, status
        self.limit = input_limit_of(self.model, self.given_limit, status.max_output)
        if memory.learned_tokens and memory.learned_for == name:
            window = memory.learned_tokens + memory.learned_output
            output = memory.learned_output and (status.max_output or memory.learned_output)
            self.limit = min(self.limit, max(window - output, 1))

        if status.history_on_server:
            self._follow_server()
        elif status.root_changed and not status.edited:
            self.gauge.forget_anchor()
        self.gauge.guesses_now = status.guesses
        self.tokens = self.gauge.tokens(status.tokens)
        if status.history_on_server:
            return
        # An edit of ours that no plan has carried yet has its own event waiting.
        explained = bool(self.events) and any(event.kind in _BREAKS_PREFIX for event in self.events)
        if status.edited or status.drops_stale_thinking or memory.has_stale_thinking:
            self.protect_thinking(quietly_if_unchanged=True)
        if status.history_changed and self.status.history_changed and not explained:
            self.report("prefix_changed", "history")
        elif status.preamble_changed and not explained:
            self.report("prefix_changed", "system_or_tools")

    def _use_model(self, name: str) -> None:
        model = lookup(name, self.format)
        if name == self.memory.binding_model:
            model = model._replace(binds_thinking=True)
        input_limit_of(model, self.given_limit, None)
        tokenizer = self.tokenizer or model.vocabulary
        counts_alike = (model.family, model.vocabulary) == (
            self.model.family,
            self.model.vocabulary,
        )
        if not (self._has_model and counts_alike):
            self._has_model = True
            self.core.set_model(model.family, tokenizer)
        label = tokenizer if isinstance(tokenizer, str) else "callable"
        learns_ratio = not model.exact or tokenizer != model.vocabulary
        if (self.gauge.tokenizer, self.gauge.learns_ratio) != (label, learns_ratio):
            self.gauge = Gauge(label, learns_ratio)
        self.model, self.model_name = model, name

    def _follow_server(self) -> None:
        """The server holds the last prompt and its reply, and this request adds its messages."""
        memory, status = self.memory, self.status
        if memory.sent_local is not None and not status.is_repeat:
            held = self.gauge.tokens(memory.sent_local) + (memory.output or 0)
            self.gauge.anchor(held, Measured(status.tokens - status.message_tokens, -1))
            memory.sent_local = memory.output = None

    def recount(self) -> None:
        self.status = self.core.status()
        self.gauge.guesses_now = self.status.guesses
        self.tokens = self.gauge.tokens(self.status.tokens)

    def protect_thinking(self, *, quietly_if_unchanged: bool = False) -> None:
        """Call after each edit: where thinking is bound, it keeps the request valid."""
        if self.format != "anthropic":
            return
        before, memory, binds = self.tokens, self.memory, self.model.binds_thinking
        if not (binds or self.status.drops_stale_thinking):
            memory.has_stale_thinking |= self.status.edited
            return
        can_drop = binds and _anthropic.can_drop_thinking(self.request)
        was_dropping = self.status.drops_stale_thinking
        stripped = self.core.protect_thinking(can_drop, memory.has_stale_thinking)
        memory.has_stale_thinking = False
        if stripped is None:
            return
        self.recount()
        changed = self.status.history_changed or self.status.drops_stale_thinking != was_dropping
        if changed or not quietly_if_unchanged:
            by_provider = self.status.drops_stale_thinking and not stripped
            reason = "dropped_by_provider" if by_provider else "bound_to_edited_history"
            self.report("thinking_removed", reason, before, figures={"messages": stripped})

    def event(self, kind: Kind, reason: str, before: int | None = None, **details: Any) -> Event:
        before = self.tokens if before is None else before
        details.setdefault("tokens_after", self.tokens)
        fill = before / self.limit if self.limit else None
        return Event(
            kind, reason, before, fill_ratio_before=fill, variant=self.policy.variant, **details
        )

    def report(self, kind: Kind, reason: str, before: int | None = None, **details: Any) -> None:
        self.events.append(self.event(kind, reason, before, **details))

    def report_edit(
        self, kind: Kind, reason: str, touched: tuple[list[str], list[str]], **details: Any
    ) -> bool:
        """Follows up an edit that the core has just made. Returns whether it touched anything."""
        before, (refs, ids) = self.tokens, touched
        self.recount()
        if refs:
            self.report(kind, reason, before, refs=tuple(refs), call_ids=tuple(ids), **details)
        self.protect_thinking()
        return bool(refs)

    def is_vetoed(self, kind: Kind, reason: str, saving: int, **details: Any) -> bool:
        if self.veto is None:
            return False
        proposal = self.event(kind, reason, tokens_after=self.tokens - saving, **details)
        if not self.veto(proposal):
            return False
        self.report("vetoed", f"{kind}:{reason}")
        return True

    def mark(self) -> Mark:
        """A point to roll back to. It holds until the next `take_in`."""
        return Mark(self.core.checkpoint(), len(self.events))

    def roll_back(self, mark: Mark) -> None:
        self.core.roll_back(mark.decisions)
        del self.events[mark.events :]
        self.recount()

    def deliver(self) -> tuple[Event, ...]:
        """The events for a plan."""
        if not self.events:
            return ()
        events = tuple(self.events)
        self._delivered += events[self._announced :]
        self.events, self._announced = [], 0
        return events

    def unannounced(self) -> list[Event]:
        """The events that the callback has not had."""
        if not (self.events or self._delivered):
            return []
        fresh, self._delivered = self._delivered + self.events[self._announced :], []
        del self.events[:-_MOST_PENDING]
        self._announced = len(self.events)
        return fresh

    def outgoing(self, messages: list[Any] | None) -> dict[str, Any]:
        """The request with `messages`, and whatever the provider needs to accept them."""
        request, status = self.request.copy(), self.status
        if messages is not None:
            request[self.core.history_key] = messages
        if status.drops_stale_thinking:
            _anthropic.drop_stale_thinking(request)
        if (
            status.cleared_by_server
            and (keep := self.core.results_kept(len(messages or ()))) is not None
        ):
            _anthropic.clear_on_server(request, keep, self.policy.exempt_tools)
        if betas := status.betas:
            _anthropic.add_betas(request, betas)
        return request

    def learn_binding(self) -> None:
        self.memory.binding_model, self.memory.has_stale_thinking = self.model_name, True
        self.model = self.model._replace(binds_thinking=True)

    def forget_request(self) -> None:
        """After state is loaded, the next request is checked against it afresh."""
        self.model_name = None

    def last_request(self) -> dict[str, Any]:
        if self.model_name is not None and self.request:
            return self.request
        raise InvalidRequest("request", "is missing: call prepare() on this window first")
