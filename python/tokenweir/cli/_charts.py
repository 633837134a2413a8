"""The page's charts, drawn by leather as inline SVG. The page's style sheet colours them."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any
from xml.etree import ElementTree

import leather  # type: ignore[import-untyped]
from markupsafe import Markup

from tokenweir._policy import DEFAULT_POLICY
from tokenweir.cli._comparison import Outcomes
from tokenweir.cli._rows import describe
from tokenweir.cli._text import duration, inert
from tokenweir.replay._breakdown import ToolShare

_WIDTH, _HEIGHT = 960, 340
_BAR_HEIGHT = 26
_MOST_POINTS = 600
_MOST_BARS = 12
_LABEL_CHARS = 28
_SHORTEST_PAUSE = 300
_COLOURS = 6
_MARKED = {
    "cleared": "clearing",
    "compacted": "compaction",
    "compaction_failed": "failure",
}
#: A line leaves the chart at this fill, so that the thresholds stay apart.
_FULLEST = 1.2

Point = tuple[float, float | None]


def policy_colour(position: int) -> str:
    return f"var(--policy-{position if position < _COLOURS else 3 + position % 3})"


class _Scale(leather.Linear):  # type: ignore[misc]
    """From zero to exactly `top`, where leather's own would round that up a long way."""

    def __init__(self, top: float) -> None:
        super().__init__(0, top)
        self._top = top

    def project(self, value: float, range_min: float, range_max: float) -> float:
        return round(range_min + (range_max - range_min) * float(value) / self._top, 1)


class _Line(leather.Line):  # type: ignore[misc]
    """The page has its own legend, which wraps."""

    def legend_to_svg(self, series: Any, palette: Any) -> list[Any]:
        return []


class _Marks(leather.Shape):  # type: ignore[misc]
    """Dots, pauses and thresholds. Each row is x, y, a style class and a text."""

    def validate_series(self, series: Any) -> None:
        pass

    def legend_to_svg(self, series: Any, palette: Any) -> list[Any]:
        return []

    def to_svg(
        self, width: float, height: float, x_scale: Any, y_scale: Any, series: Any, palette: Any
    ) -> ElementTree.Element:
        group = ElementTree.Element("g")

        def add(tag: str, style: str, **places: float) -> ElementTree.Element:
            values = {name: f"{place:.1f}" for name, place in places.items()}
            return ElementTree.SubElement(group, tag, {"class": style, **values})

        for datum in series.data():
            x, y = x_scale.project(datum.x, 0, width), y_scale.project(datum.y, height, 0)
            style, text = datum.row[2:]
            if style.startswith("threshold"):
                add("line", style, x1=0, x2=x, y1=y, y2=y)
                add("text", style, x=x + 6, y=y).text = text
                continue
            if style == "pause":
                mark = add("line", style, x1=x, x2=x, y1=0, y2=height)
            else:
                mark = add("circle", style, cx=x, cy=y, r=5)
            ElementTree.SubElement(mark, "title").text = inert(text)
        return group


def fill_chart(outcomes: Outcomes) -> Markup:
    requests = outcomes["default"].requests
    lines = [[sent.fill for sent in outcome.requests] for outcome in outcomes.values()]
    top = _FULLEST if max(map(max, lines)) > 1 else 1
    chart = _line_chart(outcomes, lines, top, lambda fill: f"{fill:.0%}")
    policy, last = DEFAULT_POLICY, len(requests)
    marks: list[tuple[float, float, str, str]] = [
        (last, policy.advise_at, "threshold", f"{policy.advise_at:.0%}"),
        (last, policy.target, "threshold below", f"{policy.target:.0%}"),
        (last, policy.compact_at, "threshold above", f"{policy.compact_at:.0%}"),
    ]
    for number, (earlier, sent) in enumerate(pairwise(requests), 2):
        if (pause := sent.time - earlier.time) > _SHORTEST_PAUSE:
            marks.append((number - 0.5, 0, "pause", f"A pause of {duration(pause)}"))
    for number, sent in enumerate(requests, 1):
        fill = min(sent.fill, top)
        marks += [
            (number, fill, _MARKED[event.kind], f"Request {number}: {describe(event)}")
            for event in sent.events
            if event.kind in _MARKED
        ]
    chart.add_series(leather.Series(marks), _Marks())
    return _svg(chart, _HEIGHT, "Fill of the context window on each request")


def cost_chart(outcomes: Outcomes) -> Markup:
    is_priced = outcomes["none"].dollars is not None
    lines = [
        list(accumulate((sent.dollars or 0) if is_priced else sent.cost for sent in each.requests))
        for each in outcomes.values()
    ]
    top = max(line[-1] for line in lines)
    chart = _line_chart(outcomes, lines, top, lambda cost: f"{'$' * is_priced}{cost:,.10g}")
    return _svg(chart, _HEIGHT * 3 // 4, "Cumulative input cost of each policy")


def tool_chart(shares: Sequence[ToolShare]) -> Markup:
    bars = [(share.tokens, inert(share.tool)) for share in shares[:_MOST_BARS]]
    if rest := shares[_MOST_BARS:]:
        bars.append((sum(share.tokens for share in rest), f"{len(rest)} others"))
    # Names are shortened only on the axis, where two may then look alike.
    names = [name if len(name) <= _LABEL_CHARS else f"…{name[-_LABEL_CHARS:]}" for _, name in bars]
    chart = leather.Chart()
    ticks = _ticks(max(tokens for tokens, _ in bars))
    chart.set_x_scale(_Scale(ticks[-1]))
    chart.add_x_axis(ticks, lambda value, *_: f"{value:,.0f}")
    chart.add_y_axis(tick_formatter=lambda value, *_: names[int(value)])
    rows = [(tokens, str(position)) for position, (tokens, _) in enumerate(bars)]
    chart.add_bars(rows, fill_color=policy_colour(2))
    return _svg(chart, 60 + _BAR_HEIGHT * len(bars), "Tokens of each tool's results")


def _line_chart(
    outcomes: Outcomes,
    lines: list[list[float]],
    top: float,
    label: Callable[[float], str],
) -> Any:
    """Requests are spaced evenly, or one night's pause would squash a day's work."""
    times = [sent.time for sent in outcomes["none"].requests]

    def when(number: int, *_: Any) -> str:
        return f"{number:,} ({duration(times[number - 1] - times[0])})" if number else "0"

    chart = leather.Chart()
    chart.set_x_scale(_Scale(len(times)))
    numbers = [int(tick) for tick in _ticks(len(times)) if tick % 1 == 0 and tick <= len(times)]
    chart.add_x_axis(numbers, when)
    ticks = _ticks(top)
    chart.set_y_scale(_Scale(ticks[-1]))
    chart.add_y_axis(ticks, lambda value, *_: label(value))
    for position, line in enumerate(lines):
        points = _thinned(line, ticks[-1])
        chart.add_series(leather.Series(points), _Line(policy_colour(position)))
    return chart


def _ticks(top: float) -> list[float]:
    """Round values from zero to `top` or just past it."""
    top = top or 1
    unit = 10 ** math.floor(math.log10(top / 6))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 6.001 >= top)
    return [round(step * count, 12) for count in range(math.ceil(round(top / step, 9)) + 1)]


def _thinned(values: list[float], top: float) -> list[Point]:
    """Keeps the lowest and the highest of each stretch, so no peak or drop is lost."""
    size = math.ceil(2 * len(values) / _MOST_POINTS)
    kept = {0, len(values) - 1}
    for start in range(0, len(values), size):
        stretch = range(start, min(start + size, len(values)))
        kept |= {min(stretch, key=values.__getitem__), max(stretch, key=values.__getitem__)}
    # A point above `top` is drawn at the edge if a line leads to or from it, else not at all.
    order = sorted(kept)
    shown = {0} | {
        at for pair in pairwise(order) for at in pair if min(values[each] for each in pair) <= top
    }
    return [(at + 1, min(values[at], top) if at in shown else None) for at in order]


def _svg(chart: Any, height: int, label: str) -> Markup:
    # leather adds a margin of 5% of the width all round, which the view box mostly takes off.
    margin = _WIDTH // 20
    box = f"{margin - 8} {margin - 4} {_WIDTH - 2 * margin + 50} {height - 24}"
    root = ElementTree.Element("svg", {"viewBox": box, "role": "img", "aria-label": label})
    drawing = chart.to_svg_group(_WIDTH, height + 2 * margin - 44)
    drawing.remove(drawing.find("rect"))
    root.append(drawing)
    # ElementTree escapes every text and attribute.
    return Markup(ElementTree.tostring(root, encoding="unicode"))
