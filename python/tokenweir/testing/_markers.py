"""Claude's `cache_control`, in any format: which markers are allowed, and what they can read."""

import itertools
from collections.abc import Iterable

from tokenweir.testing._cache import PromptCache
from tokenweir.testing._exchange import Json, Received, Refused
from tokenweir.testing._prompt import Block, Prompt

_MOST_BREAKPOINTS = 4
_LOOK_BACK = 20
_LIFETIMES = {"5m": 300, "1h": 3600}


def lifetimes_on(holder: Json) -> list[int]:
    """Of the breakpoints on a block and inside it."""
    inner = holder.get("content")
    holders = [*(inner if isinstance(inner, list) else ()), holder]
    marks = (each["cache_control"] for each in holders if each.get("cache_control"))
    return [_LIFETIMES[mark.get("ttl") or "5m"] for mark in marks]


def lifetime_of(*holders: Json) -> int | None:
    return max((each for holder in holders for each in lifetimes_on(holder)), default=None)


def check(body: Json, holders: list[Json]) -> None:
    """`holders` are all that can take a marker, in the prompt's order."""
    lifetimes = [each for holder in holders for each in lifetimes_on(holder)]
    automatic, on_last = lifetimes_on(body), lifetimes_on(holders[-1])[-1:] if holders else []
    if automatic and on_last and automatic != on_last:
        raise Refused("cache_control: its ttl differs from that on the last block.")
    lifetimes += [] if on_last else automatic
    if len(lifetimes) > _MOST_BREAKPOINTS:
        raise Refused(
            f"A maximum of {_MOST_BREAKPOINTS} blocks with cache_control may be provided. "
            f"Found {len(lifetimes)}."
        )
    if lifetimes != sorted(lifetimes, reverse=True):
        raise Refused("A ttl='1h' cache_control block must not come after a ttl='5m' one.")


def mark_last(body: Json, blocks: list[Block]) -> None:
    """A marker at the top of a request stands for one on its last block."""
    if blocks and (lifetime := lifetime_of(body)):
        blocks[-1] = blocks[-1]._replace(lifetime=lifetime)


def use(cache: PromptCache, received: Received, prompt: Prompt) -> None:
    cache.use(received, prompt, prompt.breakpoints(), _in_sight(prompt.blocks))


def writes(received: Received) -> Json:
    """By lifetime, as Anthropic reports them."""
    long = received.cache_write_long
    return {
        "ephemeral_5m_input_tokens": received.cache_write - long,
        "ephemeral_1h_input_tokens": long,
    }


def _in_sight(blocks: list[Block]) -> Iterable[int]:
    """The blocks within the look-back of a breakpoint. A run of calls or results counts as one."""
    steps = (
        block.kind not in ("call", "result") or block.kind != before.kind
        for before, block in itertools.pairwise(blocks)
    )
    positions = list(itertools.accumulate(steps, initial=0))
    for end, block in enumerate(blocks):
        if block.lifetime:
            yield from (at for at in range(end + 1) if positions[end] - positions[at] < _LOOK_BACK)
