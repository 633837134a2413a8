"""Drives a window through a log with the log's own clock, and bills what it would have sent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

from tokenweir import _core
from tokenweir._errors import ContextOverflow, InvalidLog, InvalidRequest
from tokenweir._events import Event, Plan
from tokenweir._ledger import Ledger
from tokenweir._policy import DEFAULT_POLICY, Policy
from tokenweir._summary import Summarizer
from tokenweir._window import ContextWindow
from tokenweir.replay._billing import Cache, CostModel, usage_of
from tokenweir.replay._log import HISTORY_KEYS, Json, Log, Step
from tokenweir.replay._sizing import Sizer

_EDITS = {"cleared", "shortened", "media_dropped", "compacted", "thinking_removed"}
_MILLION = 1_000_000
_OWN_PRICES = CostModel()


class Sent(NamedTuple):
    """One simulated request."""

    time: float
    tokens: int
    #: Those read from the cache.
    cached: int
    input_limit: int
    #: In uncached input tokens, and in dollars if the model's price is known.
    cost: float
    dollars: float | None
    #: What `prepare` took.
    seconds: float
    events: tuple[Event, ...]
    warning: str | None

    @property
    def fill(self) -> float:
        return self.tokens / self.input_limit


@dataclass(frozen=True, slots=True)
class Outcome:
    """What one policy did with one or more logs."""

    requests: Sequence[Sent] = field(repr=False)
    notes: tuple[str, ...] = ()

    @property
    def tokens(self) -> int:
        return sum(sent.tokens for sent in self.requests)

    @property
    def cost(self) -> float:
        """In uncached input tokens."""
        return sum(sent.cost for sent in self.requests)

    @property
    def dollars(self) -> float | None:
        known = [sent.dollars for sent in self.requests if sent.dollars is not None]
        return sum(known) if len(known) == len(self.requests) else None

    @property
    def cache_hit_rate(self) -> float:
        return sum(sent.cached for sent in self.requests) / max(self.tokens, 1)

    @property
    def peak_fill(self) -> float:
        return max((sent.fill for sent in self.requests), default=0.0)

    @property
    def over_limit(self) -> int:
        """The requests that the provider would have refused."""
        return sum(sent.tokens > sent.input_limit for sent in self.requests)

    def count(self, kind: str) -> int:
        return sum(event.kind == kind for sent in self.requests for event in sent.events)


def simulate(
    log: Log,
    policy: Policy = DEFAULT_POLICY,
    *,
    input_limit: int | None = None,
    model: str | None = None,
    summarizer: Summarizer | None = None,
    costs: CostModel = _OWN_PRICES,
    on_request: Callable[[Step, Plan | None], object] | None = None,
) -> Outcome:
    """What `policy` would have sent for each request of `log`, and what that would have cost.

    The agent is taken to act as it did: it never reads a cleared result again. Summaries are not
    billed. A request that cannot be made to fit is billed as it stands.

    Args:
        model: Replaces the model that the log names.
        on_request: Called with each step and its plan, or `None` if nothing would fit.

    Raises:
        InvalidLog: The log holds a malformed request.
        UnknownModel: The model has no known limit, and `input_limit` is not given.
    """
    run = _Run(log, policy, input_limit, summarizer, costs)
    requests = []
    for step in log.steps:
        request = step.request if model is None else {**step.request, "model": model}
        try:
            sent, plan = run.send(step, request)
        except InvalidRequest as error:
            raise InvalidLog(f"{log.name}, line {step.line}: {error}") from None
        requests.append(sent)
        if on_request:
            on_request(step, plan)
    return Outcome(requests, run.notes())


class _Attempt(NamedTuple):
    #: `None` if nothing would fit.
    plan: Plan | None
    #: As the provider would count them.
    tokens: int
    seconds: float
    events: tuple[Event, ...]
    warning: str | None


class _Run:
    def __init__(
        self,
        log: Log,
        policy: Policy,
        input_limit: int | None,
        summarizer: Summarizer | None,
        costs: CostModel,
    ) -> None:
        self._now = 0.0
        self._window = ContextWindow(
            log.format,
            policy=policy,
            summarizer=summarizer,
            source=log.source,
            input_limit=input_limit,
            clock=lambda: self._now,
        )
        self._conversation = self._window._conversation
        self._costs, self._cache, self._sizer = costs, Cache(costs), Sizer(input_limit)
        self._last_messages: list[Any] = []
        self._last_reported = 0
        self._ever_cached = False

    def send(self, step: Step, request: Json) -> tuple[Sent, Plan | None]:
        conversation, format = self._conversation, step.format
        self._now = step.time
        usage = _core.read_usage(format, step.usage) if step.usage else None
        reported = usage.prompt if usage and not usage.summed else None
        recorded_hit = None
        if usage and reported:
            recorded_hit = 2 * (usage.cache_read or 0) > min(reported, self._last_reported)
            self._last_reported = reported
        plan, tokens, seconds, events, warning = self._attempt(request, reported)
        status, model = conversation.status, conversation.model
        messages = (plan.request if plan else request)[HISTORY_KEYS[format]]
        lifetime = status.cache_seconds or (usage and usage.cache_seconds) or None
        is_used = bool(lifetime or status.caches_by_default)
        bill = self._cache.bill(
            model,
            format,
            time=step.time,
            tokens=tokens,
            unchanged=self._unchanged(events, messages, tokens) if events else None,
            lifetime=lifetime,
            is_used=is_used,
            recorded_hit=recorded_hit,
        )
        self._last_messages = messages
        self._ever_cached |= is_used
        if plan:
            output, reasoning = (usage.output, usage.reasoning) if usage else (None, None)
            self._window.record(usage_of(format, bill, lifetime, output, reasoning))
            events = tuple(event for event in events if event.kind != "usage_distrusted")
        dollars = model.input_price and bill.cost * model.input_price / _MILLION
        limit = conversation.limit
        sent = Sent(
            step.time, tokens, bill.cached, limit, bill.cost, dollars, seconds, events, warning
        )
        return sent, plan

    def _attempt(self, request: Json, reported: int | None) -> _Attempt:
        """Prepares `request`, and recovers as a host would for as long as the provider refuses."""
        window, conversation = self._window, self._conversation
        events: tuple[Event, ...] = ()
        seconds, refusal = 0.0, None
        while True:
            began = perf_counter()
            plan: Plan | None = None
            try:
                plan = window.recover(refusal) if refusal else window.prepare(request)
                news, warning = plan.events, plan.warning
            except ContextOverflow as error:
                news, warning = (), str(error)
            seconds += perf_counter() - began
            events += news
            tokens = self._sizer.size(conversation.status, reported, conversation.gauge.ratio, news)
            if not plan or tokens <= conversation.limit or not conversation.policy.enforce_limit:
                return _Attempt(plan, tokens, seconds, events, warning)
            refusal = RuntimeError(f"prompt is too long: {tokens} tokens > {conversation.limit}")

    def notes(self) -> tuple[str, ...]:
        notes = []
        if self._sizer.left_out:
            notes.append(
                "The system prompt and tools are not in the log, and would take over half the "
                "input limit, so sizes count only what is in it."
            )
        if not self._ever_cached:
            notes.append("The requests ask for no prompt caching, and are priced without it.")
        return tuple(notes)

    def _unchanged(self, events: tuple[Event, ...], messages: list[Any], tokens: int) -> int | None:
        """How much of the prompt is as in the last request; `None` if this one extends that."""
        conversation = self._conversation
        changes = {event.reason for event in events if event.kind == "prefix_changed"}
        preamble = self._sizer.preamble(conversation.status) * self._costs.keeps_preamble
        if "system_or_tools" in changes:
            return 0
        if any(event.kind in _EDITS for event in events):
            return preamble
        if not changes:
            return None
        # The host rewound or compacted, and the cache serves whatever it left alone.
        pairs = enumerate(zip(self._last_messages, messages, strict=False))
        shared = next((at for at, (old, new) in pairs if old != new), len(self._last_messages))
        if shared == 0:
            return preamble
        rest = Ledger(conversation.format, conversation.model.name)
        rest.extend(messages[shared:])
        return max(tokens - sum(rest.counts()), preamble)
