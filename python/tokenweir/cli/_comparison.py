"""Every policy on every conversation: the figures behind the tables, the JSON and the page."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tokenweir._errors import InvalidLog, UnknownModel
from tokenweir._policy import Policy
from tokenweir._summary import Summarizer
from tokenweir.cli._input import STDIN, source_of
from tokenweir.cli._text import complain, with_progress
from tokenweir.replay import Log, LogReader, NoRequests, Outcome, Sent, find_logs, simulate
from tokenweir.replay._breakdown import ToolShare, tools_of
from tokenweir.replay._log import Json

SIMULATED = (
    "These figures are simulated: input cost at list prices, with the agent acting as it did in "
    "the log. Re-reading of cleared results, the cost of summaries and answer quality are left out."
)

Outcomes = Mapping[str, Outcome]


class Replay(NamedTuple):
    """One conversation. It keeps no messages, so a large folder needs little memory."""

    name: str
    kind: str
    source: str
    models: list[str]
    notes: list[str]
    tools: list[ToolShare]
    outcomes: Outcomes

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
        self._input_limit, self._model = input_limit, model

    def add_paths(self, paths: Sequence[str], format: str | None) -> None:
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
        for log in reader.finish():
            self.add(log)
        if not (self.replays or self.errors):
            self._fail(f"{', '.join(paths)}: no .jsonl or .json file there holds a model call")

    def add(self, log: Log, new_summarizer: Callable[[], Summarizer] | None = None) -> None:
        named = (self._model or str(step.parameters.get("model") or "") for step in log.steps)
        models = [name for name, _ in Counter(named).most_common()]
        try:
            outcomes = {
                name: simulate(
                    log,
                    policy,
                    input_limit=self._input_limit,
                    model=self._model,
                    summarizer=new_summarizer() if new_summarizer else None,
                )
                for name, policy in self.policies.items()
            }
        except UnknownModel as error:
            cause = str(error).rpartition("; ")[0]
            return self._fail(f"{log.name}: {cause}; pass --model or --input-limit")
        except InvalidLog as error:
            return self._fail(str(error))
        notes = [*log.notes, *outcomes["none"].notes]
        tools = tools_of(log, models[0])
        self.replays.append(Replay(log.name, log.kind, log.source, models, notes, tools, outcomes))
        return None

    def totals(self) -> Outcomes:
        return {
            name: Outcome([sent for each in self.replays for sent in each.outcomes[name].requests])
            for name in self.policies
        }

    def tools(self) -> list[ToolShare]:
        results: Counter[str] = Counter()
        tokens: Counter[str] = Counter()
        for share in (share for replay in self.replays for share in replay.tools):
            results[share.tool] += share.results
            tokens[share.tool] += share.tokens
        return [ToolShare(tool, results[tool], total) for tool, total in tokens.most_common()]

    def to_json(self) -> Json:
        return {
            "simulated": True,
            "notice": SIMULATED,
            "policies": figures(self.totals()),
            "conversations": [_replay_json(replay) for replay in self.replays],
            "skipped": self.skipped,
            "errors": self.errors,
        }

    def _fail(self, message: str) -> None:
        self.errors.append(message)
        complain(message)


def figures(outcomes: Outcomes) -> dict[str, Json]:
    """Each policy's sums. Savings are against `none`, in dollars if every price is known."""
    baseline = outcomes["none"]
    unmanaged, tokens = baseline.dollars or baseline.cost, baseline.tokens
    return {
        name: {
            "requests": len(outcome.requests),
            "dollars": outcome.dollars,
            "cost_in_tokens": round(outcome.cost),
            "saving": 1 - (outcome.dollars or outcome.cost) / unmanaged if unmanaged else 0.0,
            "cache_hit_rate": outcome.cache_hit_rate,
            "tokens": outcome.tokens,
            "tokens_saved": tokens - outcome.tokens,
            "peak_fill": outcome.peak_fill,
            "clearings": outcome.count("cleared"),
            "summaries": outcome.count("compacted"),
            "failed_summaries": outcome.count("compaction_failed"),
            "over_limit": outcome.over_limit,
            "median_seconds": median(outcome.timings or [0.0]),
            "slowest_seconds": max(outcome.timings, default=0.0),
        }
        for name, outcome in outcomes.items()
    }


def _replay_json(replay: Replay) -> Json:
    return {
        "name": replay.name,
        "kind": replay.kind,
        "source": replay.source,
        "models": replay.models,
        "notes": replay.notes,
        "tool_results": [share._asdict() for share in replay.tools],
        "policies": {
            name: {**sums, "timeline": list(map(_sent_json, replay.outcomes[name].requests))}
            for name, sums in figures(replay.outcomes).items()
        },
    }


def _sent_json(sent: Sent) -> Json:
    return {
        "time": sent.time,
        "tokens": sent.tokens,
        "cached": sent.cached,
        "fill": sent.fill,
        "dollars": sent.dollars,
        "seconds": sent.seconds,
        "events": [event.to_dict() for event in sent.events],
        "warning": sent.warning,
    }
