"""What the figures suggest: a setting of the dial, and faults in how the agent uses the cache."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokenweir import Policy
from tokenweir.cli._comparison import DIAL, Replay, Spent
from tokenweir.cli._text import plural

#: A setting is suggested only if at most this share of the replies miss something.
MOST_MISSES = 0.01
#: A smaller share of the cost is no reason to change anything.
_NEGLIGIBLE = 0.01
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


class Setting(NamedTuple):
    thrift: float
    net_saving: float
    misses: int
    miss_rate: float


class Suggestion(NamedTuple):
    thrift: float
    #: As Python.
    policy: str
    reason: str


class Finding(NamedTuple):
    #: `"no_cache_markers"`, `"system_or_tools"` or `"history"`.
    kind: str
    text: str


def dial(replays: Sequence[Replay]) -> list[Setting]:
    unmanaged = Spent.of(each.outcomes["none"] for each in replays)
    requests = max(sum(len(each.outcomes["none"].requests) for each in replays), 1)
    sums = {at: Spent.of(each.dial[at] for each in replays) for at in DIAL}
    return [
        Setting(at, spent.saving(unmanaged), spent.misses, spent.misses / requests)
        for at, spent in sums.items()
    ]


def suggest(settings: Sequence[Setting]) -> Suggestion:
    """Of the settings that miss little, the one that misses least among those that save most."""
    default = Policy().thrift
    fewest = min(each.miss_rate for each in settings)
    safe = [each for each in settings if each.miss_rate <= max(MOST_MISSES, fewest)]
    most = max(each.net_saving for each in safe)
    best = min(
        (each for each in safe if each.net_saving >= most - _NEGLIGIBLE),
        key=lambda each: (each.misses, abs(each.thrift - default)),
    )
    if fewest > MOST_MISSES:
        why = f"Every setting misses on over {MOST_MISSES:.0%} of requests, and this one least."
    elif most < _NEGLIGIBLE:
        why = "These conversations are too short or too lean for any setting to save much."
    else:
        why = f"No setting saves much more with misses on at most {MOST_MISSES:.0%} of requests."
    misses = f"{best.misses:,} miss{'' if best.misses == 1 else 'es'} ({best.miss_rate:.1%})"
    policy = "Policy()" if best.thrift == default else f"Policy(thrift={best.thrift:g})"
    return Suggestion(best.thrift, policy, f"{best.net_saving:.1%} net saving, {misses}. {why}")


def findings(replays: Sequence[Replay]) -> Iterator[Finding]:
    unmanaged = Spent.of(each.outcomes["none"] for each in replays)
    saving = Spent.of(each.with_markers for each in replays).saving(unmanaged)
    if saving >= _NEGLIGIBLE:
        lacking = [each for each in replays if each.outcomes["none"].lacks_markers]
        where = f" in {plural(len(lacking), 'conversation')}" if len(replays) > 1 else ""
        doubt = " If the agent sets markers that the log omits, that saving is not real."
        yield Finding(
            "no_cache_markers",
            f"No message has a cache marker{where}, so the history is paid in full each time. "
            f"The default policy places markers, which alone saves {saving:.1%}."
            + doubt
            * any(not each.recorded.requests for each in lacking),
        )
    for part, (deed, remedy) in _BROKEN.items():
        breaks = [
            (replay.name, each)
            for replay in replays
            for each in replay.outcomes["none"].breaks
            if each.part == part
        ]
        share = sum(each.cost for _, each in breaks) / (unmanaged.cost or 1)
        if share >= _NEGLIGIBLE:
            name, first = breaks[0]
            yield Finding(
                part,
                f"The agent {deed} on {plural(len(breaks), 'request')}, first at {name}, line "
                f"{first.line}. The lost cache hits are {share:.1%} of the cost. {remedy}",
            )
