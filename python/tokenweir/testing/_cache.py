"""A prompt cache whose entries are whole-message prefixes."""

from collections.abc import Iterable, Mapping, Sequence

_MOST_ENTRIES = 1024


class PromptCache:
    def __init__(self) -> None:
        #: When each prefix was last used and how long it lives, least recently used first.
        self._entries: dict[str, tuple[float, float]] = {}

    def read(self, prefixes: Sequence[str], positions: Iterable[int], now: float) -> int | None:
        """The last of `positions` whose prefix is alive. A hit renews it."""
        for at in sorted(positions, reverse=True):
            used, lifetime = self._entries.get(prefixes[at], (now, -1))
            if now - used <= lifetime:
                self.write(prefixes, {at: lifetime}, now)
                return at
        return None

    def write(self, prefixes: Sequence[str], lifetimes: Mapping[int, float], now: float) -> None:
        for at, lifetime in lifetimes.items():
            self._entries.pop(prefixes[at], None)
            self._entries[prefixes[at]] = now, lifetime
        while len(self._entries) > _MOST_ENTRIES:
            del self._entries[next(iter(self._entries))]
