"""What the saving must not be read without: where the log is not all that was billed."""

from collections.abc import Iterator, Sequence

from tokenweir.cli._advice import Finding
from tokenweir.cli._comparison import Replay, Spent
from tokenweir.cli._text import plural

#: Two counts are far apart if one is this many times the other.
_FAR = 1.2
_GENERATED = (
    "This session is made up to show each mechanism, and its saving is far above a typical one. "
    "Replay your own logs, or see docs/savings.md for recorded sessions."
)


def caveats(replays: Sequence[Replay]) -> Iterator[Finding]:
    if any(each.kind == "demo" for each in replays):
        yield Finding("generated", _GENERATED)
    if far := [(each.title, *counts) for each in replays if (counts := _far_counts(each))]:
        titles, ours, theirs = zip(*far, strict=True)
        where = titles[0] + f" and {len(far) - 1:,} more" * (len(far) > 1)
        yield Finding(
            "usage_differs",
            f"The saving is in doubt for {where}: replay counts {sum(ours):,} tokens with no "
            f"policy, and the log's usage has {sum(theirs):,}. The agent may trim its history, or "
            "send what the log lacks. A log of its requests would settle that.",
        )
    started = {source for each in replays for source in each.subagents}
    if absent := started - {each.source for each in replays}:
        yield Finding(
            "subagents",
            f"The cost of {plural(len(absent), 'subagent')} is left out. To bill a subagent, "
            "replay the folder that holds its own log too.",
        )
    unpriced = [each for each in replays if each.outcomes["none"].dollars is None]
    if 0 < len(unpriced) < len(replays):
        none, default = (
            Spent.of(each.outcomes[n] for each in unpriced) for n in ("none", "default")
        )
        yield Finding(
            "unpriced",
            f"Dollars and savings leave out {plural(len(unpriced), 'conversation')} with no known "
            f"price. There the default saves {default.saving(none):z.1%} of {none.cost:,.0f} "
            "uncached input tokens.",
        )


def _far_counts(replay: Replay) -> tuple[int, int] | None:
    """Our unmanaged tokens and the log's own, if they are far apart."""
    none, recorded = replay.outcomes["none"], replay.recorded
    # Sizes follow the usage, which would hide that the agent sent less than it logged.
    if none.counted > _FAR * recorded.tokens:
        return none.counted, recorded.tokens
    theirs = recorded.tokens if recorded.requests == len(none.requests) else replay.total
    is_far = theirs and not 1 / _FAR <= none.tokens / theirs <= _FAR
    return (none.tokens, theirs) if theirs and is_far else None
