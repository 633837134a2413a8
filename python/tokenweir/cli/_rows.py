"""The report's tables as rows of text, shared by the terminal and the page."""

from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import NamedTuple

from tokenweir._events import Event
from tokenweir.cli._comparison import Comparison, Outcomes, Replay, figures
from tokenweir.cli._text import duration, plural
from tokenweir.replay._log import Json

_REASONS = {
    "break_even": "at break-even",
    "count": "by count",
    "pressure": "under pressure",
}
_PHRASES = {
    "compaction_failed": "summary failed",
    "breaker_opened": "breaker opened",
    "breaker_closed": "breaker closed",
    "shortened": "shortened a result that could not fit",
    "prefix_changed": "the agent itself changed its prompt",
}


class Grid(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    #: `l` or `r` for each column.
    align: str = "l"


def cost(sums: Json) -> str:
    dollars = sums["dollars"]
    if dollars is None:
        return f"{sums['cost_in_tokens']:,}"
    return f"${dollars:,.2f}" if dollars >= 0.1 else f"${dollars:.4f}"


def _microseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds * 1e6:,.0f} µs"


_MEASURES: dict[str, Callable[[Json], str]] = {
    "Saving": lambda sums: f"{sums['saving']:.1%}",
    "Cache hit rate": lambda sums: f"{sums['cache_hit_rate']:.1%}",
    "Tokens sent": lambda sums: f"{sums['tokens']:,}",
    "Tokens saved": lambda sums: f"{sums['tokens_saved']:,}",
    "Peak fill": lambda sums: f"{sums['peak_fill']:.0%}",
    "Clearings": lambda sums: f"{sums['clearings']:,}",
    "Summaries": lambda sums: f"{sums['summaries']:,}",
    "Requests over the limit": lambda sums: f"{sums['over_limit']:,}",
    "Time per request (median)": lambda sums: _microseconds(sums["median_seconds"]),
}


def cost_title(outcomes: Outcomes) -> str:
    return "Input cost" if outcomes["none"].dollars is not None else "Input cost (uncached tokens)"


def policy_grid(outcomes: Outcomes) -> Grid:
    sums = figures(outcomes)
    measures = {cost_title(outcomes): cost, **_MEASURES}
    rows = [[title, *map(measure, sums.values())] for title, measure in measures.items()]
    return Grid(["Policy", *sums], rows)


def conversation_grid(comparison: Comparison) -> Grid:
    managed = [name for name in comparison.policies if name != "none"]
    rows = []
    for replay in comparison.replays:
        sums = figures(replay.outcomes)
        savings = [f"{sums[name]['saving']:.1%}" for name in managed]
        unmanaged = cost(sums["none"]) + " tokens" * (sums["none"]["dollars"] is None)
        rows.append([short_title(replay), f"{sums['none']['requests']:,}", unmanaged, *savings])
    return Grid(["Conversation", "Requests", "Cost", *(f"{name} saves" for name in managed)], rows)


def short_title(replay: Replay) -> str:
    name = PurePath(replay.name).name.replace(".jsonl", "").replace(".gz", "")
    return name if replay.source == "main" or name.startswith("agent") else f"{name} (subagent)"


def describe(event: Event) -> str:
    if event.kind == "cleared":
        reason = _REASONS.get(event.reason, event.reason)
        if event.reason == "idle":
            reason = f"after {duration(event.figures['idle_seconds'])} idle"
        return f"Tier 1: cleared {plural(len(event.refs), 'result')} {reason}"
    if event.kind == "compacted":
        return "Tier 2: summarised old turns" + " (digest)" * (event.profile == "digest")
    phrase = _PHRASES.get(event.kind) or f"{event.kind}: {event.reason}".replace("_", " ")
    return f"Tier 2: {phrase} ({event.last_error})" if event.kind == "compaction_failed" else phrase


def action_grid(replay: Replay, *, every_request: bool = False) -> Grid:
    """The default policy's requests: all, or those on which something new happened."""
    header = ["Request", "After", "Fill", "Tokens", "Saved", "Time", "Action"]
    return Grid(header, list(_actions(replay, every_request)), "rrrrrrl")


def _actions(replay: Replay, every_request: bool) -> Iterator[list[str]]:
    requests, unmanaged = replay.outcomes["default"].requests, replay.outcomes["none"].requests
    previous: list[str] = []
    for number, (sent, whole) in enumerate(zip(requests, unmanaged, strict=True), 1):
        actions = [describe(event) for event in sent.events]
        if sent.tokens > sent.input_limit:
            actions.append("over the limit")
        elif sent.warning and not actions:
            actions.append("advice: compact at a natural break")
        is_news = actions and (actions != previous or any(e.refs for e in sent.events))
        is_failure = any(event.kind == "compaction_failed" for event in sent.events)
        if every_request or is_news or is_failure or number == len(requests):
            yield [
                f"{number:,}",
                duration(sent.time - requests[0].time),
                f"{sent.fill:.0%}",
                f"{sent.tokens:,}",
                f"{whole.tokens - sent.tokens:,}",
                _microseconds(sent.seconds),
                "; ".join(actions) or "last request" * (number == len(requests)),
            ]
        previous = actions


def heading(comparison: Comparison) -> str:
    replays = comparison.replays
    requests = plural(sum(len(each.outcomes["none"].requests) for each in replays), "request")
    if len(replays) > 1:
        return f"{plural(len(replays), 'conversation')}, {requests}"
    limit = replays[0].outcomes["none"].requests[-1].input_limit
    model = ", ".join(filter(None, replays[0].models)) or "no model named"
    return f"{replays[0].title}: {requests}, {model}, input limit {limit:,}"


def notes(comparison: Comparison) -> list[str]:
    """Each note once, with the conversations that it is about if there are several."""
    about: dict[str, list[Replay]] = {}
    for replay in comparison.replays:
        for note in replay.notes:
            about.setdefault(note, []).append(replay)
    lines = []
    for note, replays in about.items():
        subject = plural(len(replays), "conversation") if replays[1:] else short_title(replays[0])
        lines.append(f"{subject}: {note}" if comparison.replays[1:] else note)
    totals = comparison.totals()
    if any(outcome.over_limit for outcome in totals.values()):
        lines.append("Requests over the limit would be refused. They are priced as if accepted.")
    if totals["none"].dollars is None:
        lines.append("A model has no known price, so cost is in uncached input tokens.")
    if comparison.skipped:
        lines.append(f"Skipped {plural(len(comparison.skipped), 'file')} with no model call.")
    if comparison.errors:
        lines.append(f"Left out {plural(len(comparison.errors), 'input')} that had an error.")
    return lines
