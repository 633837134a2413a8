"""A provider's prompt cache and bill, in figures only."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tokenweir._core import LONG_LIFETIME
from tokenweir._models import Model, lookup, prices_of
from tokenweir._usage import Usage
from tokenweir.replay._log import Log, read_usage

_MILLION = 1_000_000


@dataclass(frozen=True, slots=True, kw_only=True)
class CostModel:
    """How requests are billed."""

    #: Reads at 0.1; writes at 1.25 or 2 for Claude and 1 elsewhere, with no tiers.
    flat_prices: bool = False
    #: A system prompt and tools that the log lacks stay cached across an edit to the history.
    keeps_preamble: bool = True
    #: Seconds that a cache lasts where the request names no lifetime.
    unstated_lifetime: float = LONG_LIFETIME
    #: The cache is warm when the log's usage shows a hit, whatever the clock says.
    recorded_hits: bool = False


class Breakpoint(NamedTuple):
    #: The messages before it, and the fewest that an entry may have for it to be found from here.
    length: int
    reach: int
    #: The lifetime that it names, if any.
    seconds: int | None


class Prompt(NamedTuple):
    """A request as the cache sees it."""

    tokens: int
    length: int
    #: How many leading messages are as in the last request.
    shared: int
    #: Shortest first.
    breakpoints: list[Breakpoint]
    #: Any prefix of the last request is a hit, and not only one that ended at a breakpoint.
    is_automatic: bool
    #: The tokens up to the end of so many messages.
    tokens_of: Callable[[int], int]


class Bill(NamedTuple):
    tokens: int
    cached: int
    written: int
    #: The part of it that lasts an hour or more.
    written_long: int
    #: In uncached input tokens.
    cost: float
    #: The part of it that went on tokens which the last request had cached and this one lost.
    lost: float


class _Entry(NamedTuple):
    tokens: int
    expires: float


class Cache:
    """What one conversation has in the provider's cache."""

    def __init__(self, costs: CostModel) -> None:
        self._costs = costs
        #: By the messages that they hold, all of which the last request had.
        self._entries: dict[int, _Entry] = {}
        self._length = 0
        self._latest = _Entry(0, 0)

    def forget(self) -> None:
        self._entries.clear()

    def bill(
        self, model: Model, prompt: Prompt, time: float, is_warm: bool | None, least: int
    ) -> Bill:
        """`is_warm` overrules the clock. `least` tokens are cached, by calls that we do not see."""

        def is_live(entry: _Entry) -> bool:
            return time <= entry.expires if is_warm is None else is_warm

        had = min(self._latest.tokens, prompt.tokens) if is_live(self._latest) else 0
        if prompt.shared < self._length:
            self._cut(prompt)
        cached = least if prompt.breakpoints else 0
        for point in prompt.breakpoints:
            reach = 0 if prompt.is_automatic else point.reach
            for length in range(point.length, reach - 1, -1):
                if (entry := self._entries.get(length)) and is_live(entry):
                    cached = max(cached, entry.tokens)
                    break
        cached = end = min(cached, prompt.tokens)

        model = _flat(model) if self._costs.flat_prices else model
        prices = prices_of(model)
        long, seconds, self._latest = 0, None, _Entry(0, 0)
        for length, _, seconds in prompt.breakpoints:
            old = self._entries.get(length) if length < prompt.length else None
            tokens = min(old.tokens, prompt.tokens) if old else prompt.tokens_of(length)
            if tokens >= model.smallest_cached:
                long += max(tokens - end, 0) * ((seconds or 0) >= LONG_LIFETIME)
                end = max(end, tokens)
                expires = time + (seconds or self._costs.unstated_lifetime)
                self._latest = self._entries[length] = _Entry(tokens, expires)
        lost = max(had - cached, 0) * (prices.write_for(seconds) - model.cache_read)
        self._length, figures = prompt.length, (prompt.tokens, cached, end - cached, long)
        return Bill(*figures, prices.cost(*figures), lost * prices.multiple(prompt.tokens))

    def _cut(self, prompt: Prompt) -> None:
        """Drops the entries that hold a message which has changed."""
        last, shared = self._entries.get(self._length), prompt.shared
        kept = prompt.tokens_of(shared)
        self._entries = {
            length: _Entry(min(entry.tokens, kept), entry.expires)
            for length, entry in self._entries.items()
            if length <= shared
        }
        if prompt.is_automatic and last and (shared or self._costs.keeps_preamble):
            self._entries[shared] = _Entry(kept, last.expires)


def _flat(model: Model) -> Model:
    write, write_long = (1.25, 2.0) if model.needs_markers else (1.0, 1.0)
    return model._replace(
        cache_read=0.1, cache_write=write, cache_write_long=write_long, price_tiers=()
    )


def in_dollars(cost: float, model: Model) -> float | None:
    return model.input_price and cost * model.input_price / _MILLION


class Billed(NamedTuple):
    prompt: int
    read: int
    written: int
    written_long: int


class Recorded(NamedTuple):
    """What the provider reported for the calls of a log that have usage, at list prices."""

    requests: int
    tokens: int
    cached: int
    #: In uncached input tokens, and in dollars if every price is known.
    cost: float
    dollars: float | None
    #: The tokens of an advisor and of a call's further passes. They are in the cost too.
    beside: int = 0


def recorded(log: Log, model: str | None = None) -> Recorded:
    """`model` replaces the one that the log names."""
    calls, others = [], []
    for step in log:
        if not (usage := step.reported) or not usage.prompt:
            continue
        its_model = lookup(model or step.model, step.format)
        calls.append((its_model, billed(usage)))
        others.append((its_model, usage.other_passes))
        passes = (step.usage or {}).get("iterations")
        for each in passes if isinstance(passes, list) else ():
            if isinstance(each, dict) and each.get("type") == "advisor_message":
                others.append((lookup(str(each.get("model"))), billed(read_usage(each))))
    costs = [(prices_of(its).cost(*figures), its) for its, figures in calls + others]
    dollars = [in_dollars(*each) for each in costs]
    return Recorded(
        requests=len(calls),
        tokens=sum(figures.prompt for _, figures in calls),
        cached=sum(min(figures.prompt, figures.read) for _, figures in calls),
        cost=sum(cost for cost, _ in costs),
        dollars=None if None in dollars else sum(filter(None, dollars)),
        beside=sum(figures[0] for _, figures in others),
    )


def billed(usage: Usage | None) -> Billed:
    of = usage or Usage()
    return Billed(of.prompt or 0, of.cache_read or 0, of.cache_write or 0, of.cache_write_long or 0)
