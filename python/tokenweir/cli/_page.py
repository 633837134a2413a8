"""The report as one page that needs no script and no other file."""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tokenweir import Policy
from tokenweir.cli import _rows
from tokenweir.cli._advice import MOST_MISSES
from tokenweir.cli._comparison import Outcomes, figures, recorded_figures
from tokenweir.cli._report import SIMULATED, Report
from tokenweir.cli._svg import Chart, Point, ticks
from tokenweir.cli._text import duration, inert
from tokenweir.replay import Sent

#: The costliest conversations get charts; all are in the table.
_MOST_CHARTED = 30
_HEIGHT = 260
_MOST_POINTS = 600
_SHORTEST_PAUSE = 300
_COLOURS = 6
_MARKED = {"cleared": "clearing", "compacted": "compaction", "compaction_failed": "failure"}
#: A line leaves the chart at this fill, so that the thresholds stay apart.
_FULLEST = 1.2


def render(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("tokenweir.cli", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else inert(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    functions = figures, recorded_figures, policy_colour, dial_chart, fill_chart, cost_chart
    return environment.get_template("page.html").render(
        {function.__name__: function for function in functions},
        report=report,
        is_priced=report.sums["none"]["dollars"] is not None,
        charted=report.costliest(_MOST_CHARTED),
        simulated=SIMULATED,
        rows=_rows,
    )


def _policy_style(position: int) -> str:
    return f"policy-{position if position < _COLOURS else 3 + position % 3}"


def policy_colour(position: int) -> str:
    return f"var(--{_policy_style(position)})"


def dial_chart(report: Report) -> Markup:
    """The settings of the dial are joined by a line."""
    dots = [
        ((sums["miss_rate_where_edited"], sums["net_saving"]), _policy_style(at), name)
        for at, (name, sums) in enumerate(report.sums.items())
        if name != "default"
    ]
    suggested = report.suggestion.thrift, report.suggestion.keep_warm
    for each in report.settings:
        style = "policy-2" + " suggested" * ((each.thrift, each.keep_warm) == suggested)
        dots.append(((each.miss_rate, each.net_saving), style, each.arguments))
    rates, savings = zip(*(point for point, _, _ in dots), strict=True)
    across = {at: f"{at * 100:g}%" for at in ticks(max(*rates, MOST_MISSES) * 1.1)}
    up = {at: f"{at * 100:zg}%" for at in ticks(max(*savings, 0.04) * 1.1, min(savings))}
    title = "Net saving against misses, for each setting of the dial"
    chart = Chart(title, _HEIGHT, max(across), across, up)
    chart.caption("Requests with a miss, in the conversations that are edited")
    chart.upright(MOST_MISSES, "threshold", "The most misses that a suggested setting may have")
    dial = [(each.miss_rate, each.net_saving) for each in report.dial]
    chart.line(dial, policy_colour(2))
    chart.keep_clear(dial)
    # The ring goes last, so that no other dot covers it.
    for dot in sorted(dots, key=lambda dot: "suggested" in dot[1]):
        chart.dot(*dot)
    # Dots that cover each other share a label.
    labels: dict[Point, list[str]] = {}
    for point, _, name in dots:
        shared = next((other for other in labels if chart.is_near(point, other)), point)
        labels.setdefault(shared, []).append(name)
    for point, names in labels.items():
        first, setting, rest = " / ".join(names).partition("thrift=")
        chart.label(point, first + setting + rest.replace(" / thrift=", ", "))
    return chart.markup()


def fill_chart(outcomes: Outcomes) -> Markup:
    requests, policy = outcomes["default"].requests, Policy()
    lines = [[sent.fill for sent in outcome.requests] for outcome in outcomes.values()]
    top = _FULLEST if max(map(max, lines)) > 1 else 1
    title = "Fill of the context window on each request"
    chart = _line_chart(title, _HEIGHT, outcomes, lines, top, "{:.0%}".format)
    for fill, side in (
        (policy.advise_at, ""),
        (policy.target, "below"),
        (policy.compact_at, "above"),
    ):
        chart.level(fill, f"threshold {side}", f"{fill:.0%}")
    for number, (earlier, sent) in enumerate(pairwise(requests), 2):
        if (pause := sent.time - earlier.time) > _SHORTEST_PAUSE:
            chart.upright(number - 0.5, "pause", f"A pause of {duration(pause)}")
    for number, sent in enumerate(requests, 1):
        for event in (*sent.events, *(sent.again.events if sent.again else ())):
            if event.kind in _MARKED:
                tip = f"Request {number}: {_rows.describe(event)}"
                chart.dot((number, min(sent.fill, top)), _MARKED[event.kind], tip)
        if sent.missed:
            tip = f"Request {number}: {_rows.describe_miss(sent.missed)}"
            chart.upright(number, "miss", tip, length=12)
    return chart.markup()


def cost_chart(outcomes: Outcomes) -> Markup:
    is_priced = outcomes["none"].dollars is not None

    def cost(sent: Sent | None) -> float:
        return ((sent.dollars or 0) if is_priced else sent.cost) + cost(sent.again) if sent else 0

    def text(cost: float) -> str:
        return f"${cost:,.10g}" if is_priced else f"{cost / 1000:,.10g}k"

    lines = [list(accumulate(map(cost, each.requests))) for each in outcomes.values()]
    title, top = "Cumulative input cost of each policy", max(line[-1] for line in lines)
    return _line_chart(title, _HEIGHT * 2 // 3, outcomes, lines, top, text).markup()


def _line_chart(
    title: str,
    height: int,
    outcomes: Outcomes,
    lines: list[list[float]],
    top: float,
    text: Callable[[float], str],
) -> Chart:
    """Requests are spaced evenly, or one night's pause would squash a day's work."""
    times = [sent.time for sent in outcomes["none"].requests]
    numbers = [int(tick) for tick in ticks(len(times)) if tick % 1 == 0 and 0 < tick <= len(times)]
    across = {0.0: "0"} | {at: f"{at:,} ({duration(times[at - 1] - times[0])})" for at in numbers}
    chart = Chart(title, height, len(times), across, {at: text(at) for at in ticks(top)})
    for position, line in enumerate(lines):
        chart.line(_thinned(line), policy_colour(position))
    return chart


def _thinned(values: list[float]) -> list[Point]:
    """Keeps the lowest and the highest of each stretch, so no peak or drop is lost."""
    size = math.ceil(2 * len(values) / _MOST_POINTS)
    kept = {0, len(values) - 1}
    for start in range(0, len(values), size):
        stretch = range(start, min(start + size, len(values)))
        kept |= {min(stretch, key=values.__getitem__), max(stretch, key=values.__getitem__)}
    return [(at + 1, values[at]) for at in sorted(kept)]
