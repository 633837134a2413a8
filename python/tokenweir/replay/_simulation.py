"""Drives a window through a log with the log's own clock, and bills what it would have sent."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import NamedTuple

from tokenweir import _core
from tokenweir._engine.window import ContextWindow, engine_of
from tokenweir._errors import ContextOverflow, InvalidLog, InvalidRequest
from tokenweir._events import EDITS, Event, Plan
from tokenweir._ledger import Ledger
from tokenweir._policy import DEFAULT_POLICY, Policy
from tokenweir._summary import Summarizer
from tokenweir._usage import usages_in
from tokenweir.replay._billing import Cache, CostModel, usage_of
from tokenweir.replay._log import HISTORY_KEYS, History, Json, Log, Step
from tokenweir.replay._sizing import Sizer

#: A replay edits no message in place and sends none, so `prepare` can skip the work that grows with
#: the history. Past this many messages it does it all, and is timed, only on a sample.
_ALWAYS_TIMED = 1200
#: The sample comes to this many messages a request.
_SAMPLED_MESSAGES = 100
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
    #: What `prepare` took. In a very long history only some requests are timed.
    seconds: float | None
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

    @property
    def timings(self) -> list[float]:
        """The seconds that `prepare` took, on the requests that were timed."""
        return [sent.seconds for sent in self.requests if sent.seconds is not None]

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
    run = _Run(log, policy, input_limit, summarizer, costs, is_watched=on_request is not None)
    requests = []
    for step in log.steps:
        try:
            sent, plan = run.send(step, model)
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
        *,
        is_watched: bool,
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
        self._conversation = engine_of(self._window)
        self._costs, self._cache, self._sizer = costs, Cache(costs), Sizer(input_limit)
        self._last_reported = 0
        self._history = History.of()
        self._sealed: list[Json] = _core.trusted_list()
        self._sealed_from: list[Json] | None = None
        self._is_watched = is_watched
        self._untimed = math.inf
        self._ever_cached = False

    def send(self, step: Step, model_name: str | None) -> tuple[Sent, Plan | None]:
        conversation, format = self._conversation, step.format
        self._now = step.time
        is_timed = self._is_due_for_timing(step.history.length)
        previous, self._history = self._history, step.history
        request = {
            **step.parameters,
            **({} if model_name is None else {"model": model_name}),
            HISTORY_KEYS[format]: step.history.messages() if is_timed else self._sealed_history(),
        }
        usage = next(iter(usages_in(format, step.usage)), None)
        reported = usage.prompt if usage and not usage.summed else None
        recorded_hit = None
        if usage and reported:
            recorded_hit = 2 * (usage.cache_read or 0) > min(reported, self._last_reported)
            self._last_reported = reported
        plan, tokens, seconds, events, warning = self._attempt(request, reported)
        status, model = conversation.status, conversation.model
        lifetime = status.cache_seconds or (usage and usage.cache_seconds) or None
        is_used = bool(lifetime or status.caches_by_default)
        bill = self._cache.bill(
            model,
            format,
            time=step.time,
            tokens=tokens,
            unchanged=self._unchanged(events, previous, tokens) if events else None,
            lifetime=lifetime,
            is_used=is_used,
            recorded_hit=recorded_hit,
        )
        self._ever_cached |= is_used
        if plan:
            output, reasoning = (usage.output, usage.reasoning) if usage else (None, None)
            self._window.record(usage_of(format, bill, lifetime, output, reasoning))
            events = tuple(event for event in events if event.kind != "usage_distrusted")
        dollars = model.input_price and bill.cost * model.input_price / _MILLION
        limit, taken = conversation.limit, seconds if is_timed else None
        sent = Sent(
            step.time, tokens, bill.cached, limit, bill.cost, dollars, taken, events, warning
        )
        return sent, plan

    def _is_due_for_timing(self, messages: int) -> bool:
        self._untimed += 1
        is_sampled = self._untimed * _SAMPLED_MESSAGES >= messages
        if is_due := self._is_watched or messages <= _ALWAYS_TIMED or is_sampled:
            self._untimed = 0
        return is_due

    def _sealed_history(self) -> list[Json]:
        """The history in one list that grows, and that the core trusts to hold no edits."""
        items, length = self._history
        kept = min(len(self._sealed), length) if items is self._sealed_from else 0
        self._sealed[kept:] = items[kept:length]
        self._sealed_from = items
        return self._sealed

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

    def _unchanged(self, events: tuple[Event, ...], previous: History, tokens: int) -> int | None:
        """How much of the prompt is as in the last request; `None` if this one extends that."""
        conversation = self._conversation
        changes = {event.reason for event in events if event.kind == "prefix_changed"}
        preamble = self._sizer.preamble(conversation.status) * self._costs.keeps_preamble
        if "system_or_tools" in changes:
            return 0
        if any(event.kind in EDITS for event in events):
            return preamble
        if not changes:
            return None
        # The host rewound or compacted, and the cache serves whatever it left alone.
        messages = self._history.messages()
        pairs = enumerate(zip(previous.messages(), messages, strict=False))
        shared = next((at for at, (old, new) in pairs if old != new), previous.length)
        if shared == 0:
            return preamble
        rest = Ledger(conversation.format, conversation.model.name)
        rest.extend(messages[shared:])
        return max(tokens - sum(rest.counts()), preamble)
