"""Tells conversations apart by their content.

A *prefix hash* covers a history up to some message, less the leading system messages. Each request
leaves *pointers* from its prefix hashes to its conversation, here and in the store. A later request
follows the pointer of the longest history that it contains. *Turn keys* hash only the last turns:
they find the usual request's window in constant time, and the core checks the rest while it counts.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from tokenweir import _core
from tokenweir.pool._live import EndHashes, Entry
from tokenweir.stores import Record

#: A pointer's version. A first request may be anyone's: a template, or few-shot turns.
_OPENING, _OWN = "opening", "own"
#: How far back pointers are looked for: the last turns first, then the rest.
_NEAR, _FAR = 16, 4096


class RecentTurns:
    """The system prompt and the last two turns, hashed. `scope` keeps formats and sources apart."""

    def __init__(self, format: str, scope: str, request: dict[str, Any]) -> None:
        self.scope = scope
        self.system, self._turns = _core.bearings(format, request)

    def keys_sought(self) -> list[Hashable]:
        """For a retry; then for a next turn, with and without the same system prompt."""
        scope, turns = self.scope, self._turns
        turn_keys: list[Hashable] = [(scope, whole, self.system) for _, whole in turns]
        if len(turns) > 1:
            turn_keys += (scope, turns[1][1]), (scope, turns[1][0])
        return turn_keys

    def keys_left(self) -> list[Hashable]:
        if not self._turns:
            return []
        scope, (reply, whole) = self.scope, self._turns[0]
        return [*{(scope, reply), (scope, whole)}, (scope, whole, self.system)]

    def name(self, prefix_hash: int, *, with_system: bool = False) -> str:
        if with_system:
            return f"{self.scope}:{prefix_hash:x}:{self.system:x}"
        return f"{self.scope}:{prefix_hash:x}"

    def pointers_left(self, entry: Entry) -> dict[str, Record]:
        own = Record(_OWN, entry.key)
        shared = Record(_OPENING, entry.key) if entry.opening == entry.end_hashes[0][0] else own
        pointers = {}
        for whole, replied in set(entry.end_hashes):
            pointers[self.name(whole, with_system=True)] = own
            pointers[self.name(whole)] = shared
            if replied is not None:
                pointers[self.name(replied)] = shared
        return pointers


class Prefixes:
    """Every prefix hash of a request. Making it reads the whole history."""

    def __init__(self, format: str, request: dict[str, Any], recent: RecentTurns) -> None:
        self.hashes, self._first_reply, last_reply = _core.trail(format, request)
        self._last_reply = last_reply or 0
        self._recent = recent

    def stretches(self) -> Iterator[range]:
        """Positions to look up together, newest first."""
        backwards = range(len(self.hashes))[::-1]
        return filter(None, (backwards[:_NEAR], backwards[_NEAR:_FAR]))

    def names(self, stretch: range) -> list[str]:
        name, hashes = self._recent.name, self.hashes
        return [name(hashes[at], with_system=same) for same in (True, False) for at in stretch]

    def candidates(self, stretch: range, pointers: Sequence[Record | None]) -> dict[str, bool]:
        """From the pointers under `names`: the likely conversations, likeliest first, and for
        each whether the two have a reply in common."""
        candidates: dict[str, bool] = {}
        for half in pointers[: len(stretch)], pointers[len(stretch) :]:
            for at, pointer in zip(stretch, half, strict=True):
                if pointer is not None and (pointer.version == _OWN or at < self._last_reply):
                    replied = self._first_reply is not None and self._first_reply <= at
                    candidates[pointer.data] = replied or candidates.get(pointer.data, False)
                    break
        return candidates

    def contains(self, end_hashes: EndHashes) -> bool:
        return any(whole in self.hashes for whole, _ in end_hashes)

    def continues(self, end_hashes: EndHashes) -> bool:
        """Some hosts end each request with a note that the next one drops."""
        earlier = self.hashes[: self._last_reply]
        return self.contains(end_hashes) or any(replied in earlier for _, replied in end_hashes)
