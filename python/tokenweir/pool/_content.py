"""Tells conversations apart by their content.

A *mark* is a hash of a history up to some message, less the leading system messages. Each request
leaves *links* from its marks to its conversation, here and in the store. A later request follows
the link of the longest history that it contains. *Hints* hash only the last turns: they find the
usual request's window in constant time, and the core checks the rest while it counts.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from tokenweir import _core
from tokenweir.pool._shelf import Ends, Entry
from tokenweir.stores import Record

#: A link's version. A conversation's first request may be anyone's: a template, or few-shot turns.
_OPENING, _OWN = "opening", "own"
#: How far back links are looked for: the last turns first, then the rest.
_NEAR, _FAR = 16, 4096


class Bearings:
    """What the ends of a request say. `scope` keeps formats and sources apart."""

    def __init__(self, format: str, scope: str, request: dict[str, Any]) -> None:
        self.scope = scope
        self.system, self._turns = _core.bearings(format, request)

    def hints_sought(self) -> list[Hashable]:
        """For a retry; then for a next turn, with and without the same system prompt."""
        scope, turns = self.scope, self._turns
        hints: list[Hashable] = [(scope, whole, self.system) for _, whole in turns]
        if len(turns) > 1:
            hints += (scope, turns[1][1]), (scope, turns[1][0])
        return hints

    def hints_left(self) -> list[Hashable]:
        if not self._turns:
            return []
        scope, (reply, whole) = self.scope, self._turns[0]
        return [*{(scope, reply), (scope, whole)}, (scope, whole, self.system)]

    def name(self, mark: int, *, with_system: bool = False) -> str:
        if with_system:
            return f"{self.scope}:{mark:x}:{self.system:x}"
        return f"{self.scope}:{mark:x}"

    def links_left(self, entry: Entry) -> dict[str, Record]:
        own = Record(_OWN, entry.key)
        shared = Record(_OPENING, entry.key) if entry.opening == entry.ends[0][0] else own
        links = {}
        for whole, replied in set(entry.ends):
            links[self.name(whole, with_system=True)] = own
            links[self.name(whole)] = shared
            if replied is not None:
                links[self.name(replied)] = shared
        return links


class Trail:
    """Every mark of a request. Making it reads the whole history."""

    def __init__(self, format: str, request: dict[str, Any], bearings: Bearings) -> None:
        self.marks, self._first_reply, last_reply = _core.trail(format, request)
        self._last_reply = last_reply or 0
        self._bearings = bearings

    def stretches(self) -> Iterator[range]:
        """Positions to look up together, newest first."""
        backwards = range(len(self.marks))[::-1]
        return filter(None, (backwards[:_NEAR], backwards[_NEAR:_FAR]))

    def names(self, stretch: range) -> list[str]:
        name, marks = self._bearings.name, self.marks
        return [name(marks[at], with_system=same) for same in (True, False) for at in stretch]

    def leads(self, stretch: range, links: Sequence[Record | None]) -> dict[str, bool]:
        """From the links under `names`: the likely conversations, likeliest first, and for each
        whether the two have a reply in common."""
        leads: dict[str, bool] = {}
        for half in links[: len(stretch)], links[len(stretch) :]:
            for at, link in zip(stretch, half, strict=True):
                if link is not None and (link.version == _OWN or at < self._last_reply):
                    replied = self._first_reply is not None and self._first_reply <= at
                    leads[link.data] = replied or leads.get(link.data, False)
                    break
        return leads

    def contains(self, ends: Ends) -> bool:
        return any(whole in self.marks for whole, _ in ends)

    def continues(self, ends: Ends) -> bool:
        """Some hosts end each request with a note that the next one drops."""
        earlier = self.marks[: self._last_reply]
        return self.contains(ends) or any(replied in earlier for _, replied in ends)
