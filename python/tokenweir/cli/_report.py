"""A finished comparison, summed once for the terminal, the page and the JSON."""

import heapq
from functools import cached_property

from tokenweir.cli import _advice
from tokenweir.cli._comparison import Comparison, Figures, Replay, figures, recorded_figures
from tokenweir.cli._findings import cache_faults, caveats
from tokenweir.replay import Sent, summed

SIMULATED = (
    "These figures are simulated input cost at list prices. A miss is a reply that uses a name or "
    "a line which the policy had taken out of view; the net saving pays for a turn to fetch it "
    "again. The cost of summaries and answer quality are left out."
)


class Report:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        self.replays = replays = comparison.replays
        self.sums = figures(replays, comparison.policies)
        self.recorded = recorded_figures(replays)
        self.tools = summed(share for replay in replays for share in replay.tools)
        self.settings = _advice.settings(replays)
        self.dial = [each for each in self.settings if not each.keep_warm]
        self.caveats = list(caveats(replays))
        self.findings = list(cache_faults(replays))

    @cached_property
    def suggestion(self) -> _advice.Suggestion:
        return _advice.suggest(self.settings, _advice.obstacle(self.replays))

    def costliest(self, count: int) -> list[Replay]:
        def cost(replay: Replay) -> tuple[float, float]:
            unmanaged = replay.outcomes["none"]
            return unmanaged.dollars or 0, unmanaged.cost

        return heapq.nlargest(count, self.replays, cost)

    def to_json(self) -> Figures:
        return {
            "simulated": True,
            "notice": SIMULATED,
            "policies": self.sums,
            "recorded": self.recorded,
            "dial": [setting._asdict() for setting in self.dial],
            "keep_warm": self.settings[-1]._asdict() if self.replays else None,
            "suggestion": self.suggestion._asdict() if self.replays else None,
            "findings": [finding._asdict() for finding in self.caveats + self.findings],
            "conversations": [_replay_json(replay) for replay in self.replays],
            "copied_calls": self.comparison.copies,
            "skipped": self.comparison.skipped,
            "errors": self.comparison.errors,
        }


def _replay_json(replay: Replay) -> Figures:
    return {
        "name": replay.name,
        "kind": replay.kind,
        "source": replay.source,
        "models": replay.models,
        "notes": replay.notes,
        "recorded": recorded_figures([replay]),
        "tool_results": [share._asdict() for share in replay.tools],
        "policies": {
            name: {**sums, "timeline": list(map(_sent_json, replay.outcomes[name].requests))}
            for name, sums in figures([replay], replay.outcomes).items()
        },
    }


def _sent_json(sent: Sent) -> Figures:
    return {
        "time": sent.time,
        "tokens": sent.tokens,
        "cached": sent.cached,
        "fill": sent.fill,
        "dollars": sent.dollars,
        "seconds": sent.seconds,
        "events": [event.to_dict() for event in sent.events],
        "warning": sent.warning,
        "missed": sent.missed,
        "refreshes": sent.refreshes,
        "again": sent.again and _sent_json(sent.again),
    }
