"""Where the tokens of a request, or of a whole log, go."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tokenweir._ledger import Ledger
from tokenweir.replay._log import History, Json, Log


class ToolShare(NamedTuple):
    tool: str
    results: int
    tokens: int


def summed(shares: Iterable[ToolShare]) -> list[ToolShare]:
    """One share for each tool, the largest first."""
    results: Counter[str] = Counter()
    tokens: Counter[str] = Counter()
    for share in shares:
        results[share.tool] += share.results
        tokens[share.tool] += share.tokens
    return [ToolShare(tool, results[tool], total) for tool, total in tokens.most_common()]


def tool_shares(ledger: Ledger) -> list[ToolShare]:
    return summed(ToolShare(result.tool, 1, result.tokens) for result in ledger.results())


def tools_of(log: Log, model: str) -> list[ToolShare]:
    """Counts each result once, however many requests carried it."""
    ledger = Ledger(log.format, model)
    ledger.extend(_distinct_messages(log))
    return tool_shares(ledger)


def _distinct_messages(log: Log) -> Iterator[Json]:
    seen: set[int] = set()
    previous = History.of()
    for step in log.steps:
        items, length = step.history
        for message in items[previous.length if items is previous.items else 0 : length]:
            if id(message) not in seen:
                seen.add(id(message))
                yield message
        previous = step.history
