"""Every policy on every conversation: the figures behind the tables, the JSON and the page."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from tokenweir import Ledger, Policy, SummaryJob, UnknownModel
from tokenweir._checks import Format
from tokenweir.cli._input import STDIN, source_of
from tokenweir.cli._text import complain, with_progress
from tokenweir.replay import (
    InvalidLog,
    Log,
    LogReader,
    NoRequests,
    Outcome,
    Recorded,
    ToolShare,
    find_logs,
    recorded,
    simulate,
    summed,
    tools_of,
)

#: The settings of `Policy.thrift` that are compared.
DIAL = (0.0, 0.25, 0.5, 0.75, 1.0)
#: For a model that we do not know, and a saved run that names none.
_ASSUMED_LIMIT = 1_000_000
_NO_MODEL = (
    f"Its model is not known, so the input limit is taken to be {_ASSUMED_LIMIT:,} and counts are "
    "estimates. Pass --model or --input-limit."
)
_NO_RESULTS = (
    "It has no tool results, so there is nothing to clear. Output that an agent sends as user "
    "messages is taken for the user's words."
)

Outcomes = Mapping[str, Outcome]
Figures = dict[str, Any]
Summarizer = Callable[[SummaryJob], str]


class Spent(NamedTuple):
    """The sums of a simulation that is not shown request by request."""

    #: In uncached input tokens, and in dollars if every price is known.
    cost: float
    dollars: float | None
    misses: int

    @classmethod
    def of(cls, outcomes: Iterable["Outcome | Spent"]) -> "Spent":
        each = [(outcome.cost, outcome.dollars, outcome.misses) for outcome in outcomes]
        costs, dollars, misses = zip(*each, strict=True) if each else ((), (), ())
        return cls(sum(costs), None if None in dollars else sum(dollars), sum(misses))

    def saving(self, unmanaged: "Spent") -> float:
        whole = unmanaged.dollars or unmanaged.cost
        return 1 - (self.dollars or self.cost) / whole if whole else 0.0


class Replay(NamedTuple):
    """One conversation. It keeps no messages, so a large folder needs little memory."""

    name: str
    kind: str
    source: str
    models: list[str]
    notes: list[str]
    tools: list[ToolShare]
    recorded: Recorded
    #: By policy: with the agent fetching again what it misses, and acting just as in the log.
    outcomes: Outcomes
    gross: Mapping[str, Spent]
    dial: Mapping[float, Spent]
    #: With cache markers and no other management.
    with_markers: Spent

    @property
    def title(self) -> str:
        return self.name if self.source == "main" else f"{self.name} ({self.source})"


class Comparison:
    def __init__(
        self, policies: dict[str, Policy], input_limit: int | None, model: str | None
    ) -> None:
        self.policies = policies
        self.replays: list[Replay] = []
        self.errors: list[str] = []
        #: Files in folders that hold no model call.
        self.skipped: list[str] = []
        #: Calls that are in more than one log, and were left out of all but one.
        self.copies = 0
        self._input_limit, self._model = input_limit, model

    def add_paths(self, paths: Sequence[str], format: Format | None) -> None:
        """A file that fails is reported, and the others are still replayed."""
        # By real path, so that a file which is named twice counts once.
        files: dict[Path, tuple[str, bool]] = {}
        for path in paths:
            is_folder = path != STDIN and Path(path).is_dir()
            for file in map(str, find_logs(path)) if is_folder else [path]:
                files.setdefault(Path(file).resolve(), (file, is_folder))
        reader = LogReader(format)
        for file, is_found in with_progress(list(files.values()), "Replaying"):
            try:
                logs = reader.read(*source_of(file))
            except InvalidLog as error:
                if is_found and isinstance(error, NoRequests):
                    self.skipped.append(file)
                else:
                    self._fail(str(error))
                continue
            for log in logs:
                self.add(log)
        for log in with_progress(reader.finish(), "Replaying requests"):
            self.add(log)
        self.copies = reader.copies
        if not (self.replays or self.errors):
            self._fail(f"{', '.join(paths)}: no file there holds a model call of its own")

    def add(self, log: Log, new_summarizer: Callable[[], Summarizer] | None = None) -> None:
        try:
            self.replays.append(self._replay(log, new_summarizer or (lambda: None)))
        except UnknownModel as error:
            cause = str(error).rpartition("; ")[0]
            self._fail(f"{log.name}: {cause}; pass --model or --input-limit")
        except InvalidLog as error:
            self._fail(str(error))

    def _replay(self, log: Log, new_summarizer: Callable[[], Summarizer | None]) -> Replay:
        named = Counter(self._model or step.model for step in log)
        models, notes, limit = [name for name, _ in named.most_common()], [], self._input_limit
        unknown = [name for name in models if Ledger(log.format, name).input_limit is None]
        if limit is None and unknown and (all(unknown) or log.kind == "run"):
            notes, limit = [_NO_MODEL], _ASSUMED_LIMIT
        simulated = partial(simulate, log, input_limit=limit, model=self._model)

        def run(policy: Policy, *, fetch_again: bool = True) -> Outcome:
            return simulated(policy, summarizer=new_summarizer(), fetch_again=fetch_again)

        outcomes = {name: run(policy) for name, policy in self.policies.items()}
        gross = {
            name: Spent.of([run(self.policies[name], fetch_again=False) if net.misses else net])
            for name, net in outcomes.items()
        }
        known = {self.policies[name]: outcome for name, outcome in outcomes.items()}
        settings = {at: Policy(thrift=at) for at in DIAL}
        dial = {at: Spent.of([known.get(each) or run(each)]) for at, each in settings.items()}
        none = outcomes["none"]
        marked = run(replace(Policy.off(), manage_cache=True)) if none.lacks_markers else none
        tools = tools_of(log, models[0])
        notes = [*log.notes, *notes, *none.notes, *([] if tools else [_NO_RESULTS])]
        about = log.name, log.kind, log.source, models, notes, tools, recorded(log, self._model)
        return Replay(*about, outcomes, gross, dial, Spent.of([marked]))

    def _fail(self, message: str) -> None:
        self.errors.append(message)
        complain(message)


def figures(replays: Sequence[Replay], names: Iterable[str]) -> dict[str, Figures]:
    """Each policy's sums. Savings are against `none`, in dollars if every price is known."""
    unmanaged = Spent.of(each.outcomes["none"] for each in replays)
    whole_tokens = sum(each.outcomes["none"].tokens for each in replays)
    sums = {}
    for name in names:
        outcome = Outcome([sent for each in replays for sent in each.outcomes[name].requests])
        spent, net = Spent.of(each.gross[name] for each in replays), Spent.of([outcome])
        cleared = summed(share for each in replays for share in each.outcomes[name].cleared)
        missed = Counter(tool for sent in outcome.requests for tool in set(sent.missed))
        sums[name] = {
            "requests": len(outcome.requests),
            "dollars": spent.dollars,
            "cost_in_tokens": round(spent.cost),
            "saving": spent.saving(unmanaged),
            "misses": net.misses,
            "miss_rate": outcome.miss_rate,
            "net_dollars": net.dollars,
            "net_cost_in_tokens": round(net.cost),
            "net_saving": net.saving(unmanaged),
            "cleared_by_tool": [share._asdict() for share in cleared],
            "misses_by_tool": dict(missed.most_common()),
            "cache_hit_rate": outcome.cache_hit_rate,
            "tokens": outcome.tokens,
            "tokens_saved": whole_tokens - outcome.tokens,
            "peak_fill": outcome.peak_fill,
            "clearings": outcome.count("cleared"),
            "summaries": outcome.count("compacted"),
            "failed_summaries": outcome.count("compaction_failed"),
            "over_limit": outcome.over_limit,
            "median_seconds": median(outcome.timings or [0.0]),
            "slowest_seconds": max(outcome.timings, default=0.0),
        }
    return sums


def recorded_figures(replays: Sequence[Replay]) -> Figures | None:
    """The logs' own usage, of the requests that have any."""
    parts = [each.recorded for each in replays if each.recorded.requests]
    if not parts:
        return None
    tokens, dollars = sum(part.tokens for part in parts), [part.dollars for part in parts]
    return {
        "requests": sum(part.requests for part in parts),
        "dollars": None if None in dollars else sum(filter(None, dollars)),
        "cost_in_tokens": round(sum(part.cost for part in parts)),
        "cache_hit_rate": sum(part.cached for part in parts) / tokens,
        "tokens": tokens,
    }
