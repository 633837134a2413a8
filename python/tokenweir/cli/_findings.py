"""What the report says beside its figures."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokenweir.cli._advice import NEGLIGIBLE
from tokenweir.cli._comparison import Replay, Spent
from tokenweir.cli._text import plural

#: Two counts are far apart if one is this many times the other.
_FAR = 1.2
_GENERATED = (
    "This session is made up to show each mechanism, and its saving is far above a typical one. "
    "Replay your own logs, or see docs/savings.md for recorded sessions."
)
_BROKEN = {
    "system_or_tools": (
        "changes its system prompt or tools",
        "Keep them fixed, and put what changes, such as the time, in a new message.",
    ),
    "history": (
        "changes messages that it has already sent",
        "Only a history that is appended to stays cached.",
    ),
}


class Finding(NamedTuple):
    #: `"no_cache_markers"`, `"system_or_tools"`, `"history"`, `"usage_differs"`, `"subagents"`,
    #: `"unpriced"` or `"generated"`.
    kind: str
    text: str


def cache_faults(replays: Sequence[Replay]) -> Iterator[Finding]:
    """In how the agent uses the cache."""
    unmanaged = Spent.of(each.outcomes["none"] for each in replays)
    saving = Spent.of(each.with_markers for each in replays).saving(unmanaged)
    if saving >= NEGLIGIBLE:
        lacking = [each for each in replays if each.outcomes["none"].lacks_markers]
        where = f" in {plural(len(lacking), 'conversation')}" if len(replays) > 1 else ""
        doubt = " If the agent sets markers that the log omits, that saving is not real."
        yield Finding(
            "no_cache_markers",
            f"No message has a cache marker{where}, so the history is paid in full each time. "
            f"The default policy places markers, which alone saves {saving:.1%}."
            + ("" if all(each.recorded.requests for each in lacking) else doubt),
        )
    for part, (deed, remedy) in _BROKEN.items():
        breaks = [
            (replay.name, each)
            for replay in replays
            for each in replay.outcomes["none"].breaks
            if each.part == part
        ]
        share = sum(each.cost for _, each in breaks) / (unmanaged.cost or 1)
        if share >= NEGLIGIBLE:
            name, first = breaks[0]
            yield Finding(
                part,
                f"The agent {deed} on {plural(len(breaks), 'request')}, first at {name}, line "
                f"{first.line}. The lost cache hits are {share:.1%} of the cost. {remedy}",
            )


def caveats(replays: Sequence[Replay]) -> Iterator[Finding]:
    """What the saving must not be read without: where the log is not all that was billed."""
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
