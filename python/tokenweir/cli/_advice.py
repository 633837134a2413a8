"""The setting that the figures suggest, and why."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tokenweir import Policy
from tokenweir.cli._comparison import SHORT, Replay, Spent

#: A setting is suggested only if at most this share of the replies miss something, in the
#: conversations that it edits.
MOST_MISSES = 0.01
#: A smaller share of the cost is no reason to change anything.
NEGLIGIBLE = 0.01
_OBSTACLES = {
    "no_results": "There are no tool results to clear.",
    "short": f"The prompts are too short to clear: they stay under {SHORT:,} tokens.",
    "bound_reasoning": (
        "The model ties its reasoning to the prefix, and an edit would lose it. So clearing waits "
        "for the cache to expire, which it seldom or never does here."
    ),
    "actions": (
        "The results come from calls that are not known to be safe to repeat. Declare your reads "
        'with Policy(tools={"pattern": "read"}), or offer the recall tool.'
    ),
    "lean": "Too few results are old and large enough to repay a cache write.",
    "cache_writes": "What clearing saves goes on cache writes and on fetching again.",
}


class Setting(NamedTuple):
    thrift: float
    net_saving: float
    misses: int
    #: In the conversations that it edits.
    miss_rate: float
    keep_warm: bool = False
    refreshes: int = 0

    @property
    def arguments(self) -> str:
        return "keep_warm=True" if self.keep_warm else f"thrift={self.thrift:g}"


class Suggestion(NamedTuple):
    thrift: float
    #: As Python.
    policy: str
    reason: str
    keep_warm: bool


def settings(replays: Sequence[Replay]) -> list[Setting]:
    """Those of the dial, and then the default with `keep_warm`."""
    unmanaged = Spent.of(each.outcomes["none"] for each in replays)
    found = []
    for policy in replays[0].settings if replays else ():
        spent = Spent.of(each.settings[policy] for each in replays)
        figures = spent.saving(unmanaged), spent.misses, spent.miss_rate
        found.append(Setting(policy.thrift, *figures, policy.keep_warm, spent.refreshes))
    return found


def obstacle(replays: Sequence[Replay]) -> str:
    """Why little is saved, in the conversations that cost most."""
    costs: Counter[str] = Counter()
    for each in replays:
        costs[each.obstacle] += round(each.outcomes["none"].cost)
    return _OBSTACLES[costs.most_common(1)[0][0]]


def suggest(settings: Sequence[Setting], obstacle: str = "") -> Suggestion:
    """Of the settings that miss little, the one that misses least among those that save most."""
    default = next(each for each in settings if each.thrift == Policy().thrift)
    # Refreshes are paid calls, so they have to earn their place.
    warm = [s for s in settings if s.keep_warm and s.net_saving >= default.net_saving + NEGLIGIBLE]
    settings = [*(each for each in settings if not each.keep_warm), *warm]
    fewest = min(each.miss_rate for each in settings)
    safe = [each for each in settings if each.miss_rate <= max(MOST_MISSES, fewest)]
    most = max(each.net_saving for each in safe)
    best = min(
        (each for each in safe if each.net_saving >= most - NEGLIGIBLE),
        key=lambda each: (each.misses, each.keep_warm, abs(each.thrift - default.thrift)),
    )
    if fewest > MOST_MISSES:
        why = f"Every setting misses on over {MOST_MISSES:.0%} of requests, and this one least."
    elif max(each.net_saving for each in settings) < NEGLIGIBLE:
        why = f"No setting saves much. {obstacle}"
    else:
        why = f"No setting saves much more with misses on at most {MOST_MISSES:.0%} of requests."
    for each in warm:
        why += (
            f" keep_warm=True takes the default's saving from {default.net_saving:z.1%} to "
            f"{each.net_saving:z.1%}, after paying for its refreshes ({each.refreshes:,}). It "
            "needs an API key, and sends none on a subscription."
        )
    misses = f"{best.misses:,} miss{'' if best.misses == 1 else 'es'}"
    misses += f" ({best.miss_rate:.1%} where it edits)" * bool(best.misses)
    policy = "Policy()" if best is default else f"Policy({best.arguments})"
    reason = f"{best.net_saving:z.1%} net saving, {misses}. {why}"
    return Suggestion(best.thrift, policy, reason, best.keep_warm)
