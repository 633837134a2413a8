"""A chart as inline SVG. The page's style sheet colours it."""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise, product
from xml.etree.ElementTree import Element, SubElement, tostring

from markupsafe import Markup

from tokenweir.cli._text import inert

#: The plot's width, and the margins for the axes' texts, in pixels.
_WIDTH, _SIDE, _TOP, _FOOT = 810, 56, 12, 46
#: The most that a label's letter and line take.
_LETTER, _LINE = 7.5, 16

Point = tuple[float, float]
#: The left, right and foot of something one line high.
_Box = tuple[float, float, float]


def ticks(top: float, bottom: float = 0) -> list[float]:
    """Round values from `bottom` to `top`, or just past them."""
    top = top or 1
    unit = 10 ** math.floor(math.log10((top - bottom) / 6))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 6.001 >= top - bottom)
    first, last = math.floor(round(bottom / step, 9)), math.ceil(round(top / step, 9))
    return [round(step * count, 12) for count in range(first, last + 1)]


class Chart:
    """`across` and `up` give the text of each tick. The plot spans `up`, and 0 to `right`."""

    def __init__(
        self,
        title: str,
        height: int,
        right: float,
        across: Mapping[float, str],
        up: Mapping[float, str],
    ) -> None:
        self._height, self._right, self._bottom, self._top = height, right, min(up), max(up)
        box = f"{-_SIDE} {-_TOP} {_WIDTH + 2 * _SIDE} {height + _TOP + _FOOT}"
        self._root = Element("svg", {"viewBox": box, "role": "img", "aria-label": title})
        #: What a label should not cover.
        self._taken: list[_Box] = []
        for x, text in across.items():
            self.upright(x, "tick")
            self._add("text", "centred", x=self._pixel(x, 0)[0], y=height + 20).text = text
        for y, text in up.items():
            self.level(y, "tick")
            self._add("text", "leftward", x=-8, y=self._pixel(0, y)[1] + 4).text = text

    def caption(self, text: str) -> None:
        self._add("text", "centred", x=_WIDTH / 2, y=self._height + _FOOT - 4).text = text

    def upright(self, x: float, style: str, tip: str = "", length: int | None = None) -> None:
        x, top = self._pixel(x, 0)[0], self._height - (length or self._height)
        self._add("line", style, tip, x1=x, x2=x, y1=top, y2=self._height)

    def level(self, y: float, style: str, text: str = "") -> None:
        y = self._pixel(0, y)[1]
        self._add("line", style, x1=0, x2=_WIDTH, y1=y, y2=y)
        if text:
            self._add("text", style, x=_WIDTH + 6, y=y).text = text

    def dot(self, point: Point, style: str, tip: str) -> None:
        x, y = self._pixel(*point)
        self._add("circle", style, tip, cx=x, cy=y, r=5)
        self._taken.append((x - 5, x + 5, y + 5))

    def line(self, points: Iterable[Point], colour: str) -> None:
        """The edge of the picture cuts off what lies above the plot."""
        places = " ".join("{:.1f},{:.1f}".format(*self._pixel(*point)) for point in points)
        SubElement(self._root, "polyline", points=places, stroke=colour)

    def keep_clear(self, points: Iterable[Point]) -> None:
        """Later labels stay off the line through `points`."""
        for (x, y), (next_x, next_y) in pairwise(self._pixel(*point) for point in points):
            count = int(math.hypot(next_x - x, next_y - y) / _LINE) + 1
            for share in (at / count for at in range(count)):
                left = x + (next_x - x) * share
                self._taken.append((left - 4, left + 4, y + (next_y - y) * share + 4))

    def is_near(self, one: Point, other: Point) -> bool:
        return math.dist(self._pixel(*one), self._pixel(*other)) < 9

    def label(self, point: Point, text: str) -> None:
        """At the nearest place beside `point` where it covers least."""
        (x, y), length = self._pixel(*point), len(inert(text)) * _LETTER
        lefts = [left for left in (x + 10, x - 10 - length) if 0 <= left <= _WIDTH - length] or [0]
        feet = sorted(range(self._height - 4, 0, -2), key=lambda foot: abs(foot - y - 4))
        boxes = ((left, left + length, foot) for foot, left in product(feet, lefts))
        left, right, foot = box = min(boxes, key=self._covered)
        self._taken.append(box)
        style, edge = ("label", left) if left > x else ("label leftward", right)
        self._add("text", style, x=edge, y=foot).text = inert(text)

    def markup(self) -> Markup:
        # ElementTree escapes every text and attribute.
        return Markup(tostring(self._root, encoding="unicode"))

    def _covered(self, box: _Box) -> int:
        left, right, foot = box
        return sum(a < right and left < b and abs(y - foot) < _LINE for a, b, y in self._taken)

    def _pixel(self, x: float, y: float) -> Point:
        share = (self._top - y) / (self._top - self._bottom)
        return _WIDTH * x / self._right, self._height * share

    def _add(self, tag: str, style: str, tip: str = "", **places: float) -> Element:
        values = {name: f"{place:.1f}" for name, place in places.items()}
        element = SubElement(self._root, tag, {"class": style, **values})
        if tip:
            SubElement(element, "title").text = inert(tip)
        return element
