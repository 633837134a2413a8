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
from tokenweir._events import EDITS
from tokenweir.cli._input import STDIN, source_of
from tokenweir.cli._text import complain, with_progress
from tokenweir.replay import (
    EXPORT,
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
_SETTINGS = (*(Policy(thrift=at) for at in DIAL), Policy(keep_warm=True))
_THRIFTIEST = Policy(thrift=DIAL[-1])
#: A conversation whose prompts stay under this many tokens is short.
SHORT = 40_000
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
_BESIDE = (
    "What an advisor or a call's further passes read is in the cost of the log's usage, and is "
    "left out of the simulated figures."
)

Outcomes = Mapping[str, Outcome]
Figures = dict[str, Any]
Summarizer = Callable[[SummaryJob], str]


class Spent(NamedTuple):
    """The sums of a simulation that is not shown request by request."""

    #: In uncached input tokens; and in dollars, of the conversations that have a price.
    cost: float
    dollars: float | None
    misses: int
    #: The requests of the conversations that were edited. No other can miss anything.
    exposed: int
    refreshes: int

    @classmethod
    def on(cls, outcome: Outcome) -> "Spent":
        is_edited = any(each.kind in EDITS for sent in outcome.requests for each in sent.events)
        exposed = len(outcome.requests) * is_edited
        return cls(outcome.cost, outcome.dollars, outcome.misses, exposed, outcome.refreshes)

    @classmethod
    def of(cls, parts: Iterable["Outcome | Spent"]) -> "Spent":
        each = (part if isinstance(part, Spent) else cls.on(part) for part in parts)
        costs, dollars, *counts = zip(cls(0, None, 0, 0, 0), *each, strict=True)
        return cls(sum(costs), sum(filter(None, dollars)) or None, *map(sum, counts))

    @property
    def miss_rate(self) -> float:
        return self.misses / max(self.exposed, 1)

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
    settings: Mapping[Policy, Spent]
    #: With cache markers and no other management.
    with_markers: Spent
    #: What limits the saving most.
    obstacle: str
    #: The sources of the subagents that it started, and its own total of input tokens, if any.
    subagents: frozenset[str]
    total: int | None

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
            self._fail(f"{', '.join(paths)}: no file there holds a model call of its own. {EXPORT}")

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
        settings = {each: known.get(each) or run(each) for each in _SETTINGS}
        none = outcomes["none"]
        marked = run(replace(Policy.off(), manage_cache=True)) if none.lacks_markers else none
        tools = tools_of(log, models[0])
        notes = [*log.notes, *notes, *none.notes, *([] if tools else [_NO_RESULTS])]
        usage = recorded(log, self._model)
        notes += [_BESIDE] * bool(usage.beside)
        about = log.name, log.kind, log.source, models, notes, tools, usage
        obstacle = _obstacle(settings[_THRIFTIEST], run) if tools else "no_results"
        spent = outcomes, gross, {k: Spent.on(v) for k, v in settings.items()}, Spent.on(marked)
        return Replay(*about, *spent, obstacle, log.subagents, log.total)

    def _fail(self, message: str) -> None:
        self.errors.append(message)
        complain(message)


def _obstacle(thriftiest: Outcome, run: Callable[[Policy], Outcome]) -> str:
    """What keeps even the end of the dial from saving more."""
    if thriftiest.count("clearing_deferred"):
        return "bound_reasoning"
    if thriftiest.count("cleared"):
        return "cache_writes"
    if max(sent.tokens for sent in thriftiest.requests) < SHORT:
        return "short"
    declared = run(replace(_THRIFTIEST, tools={"*": "read"}))
    if declared.count("clearing_deferred"):
        return "bound_reasoning"
    return "actions" if declared.count("cleared") else "lean"


def figures(replays: Sequence[Replay], names: Iterable[str]) -> dict[str, Figures]:
    """Each policy's sums. Savings are against `none`, in dollars if any price is known."""
    unmanaged = Spent.of(each.outcomes["none"] for each in replays)
    whole_tokens = sum(each.outcomes["none"].tokens for each in replays)
    sums = {}
    for name in names:
        outcome = Outcome([sent for each in replays for sent in each.outcomes[name].requests])
        spent = Spent.of(each.gross[name] for each in replays)
        net = Spent.of(each.outcomes[name] for each in replays)
        cleared = summed(share for each in replays for share in each.outcomes[name].cleared)
        missed = Counter(tool for sent in outcome.requests for tool in sorted(set(sent.missed)))
        sums[name] = {
            "requests": len(outcome.requests),
            "dollars": spent.dollars,
            "cost_in_tokens": round(spent.cost),
            "saving": spent.saving(unmanaged),
            "misses": net.misses,
            "miss_rate": outcome.miss_rate,
            "miss_rate_where_edited": net.miss_rate,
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
            "refreshes": outcome.refreshes,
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
        "dollars": sum(filter(None, dollars)) or None,
        "cost_in_tokens": round(sum(part.cost for part in parts)),
        "cache_hit_rate": sum(part.cached for part in parts) / tokens,
        "tokens": tokens,
    }
