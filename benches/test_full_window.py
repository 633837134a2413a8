"""`prepare` plus `record` at a full million-token window, the turns that make room included."""

from statistics import median
from time import perf_counter

import orjson
import pytest

from benches import fleet
from benches.histories import history, request
from tokenweir import ContextWindow, Policy, Usage, count_request

LIMIT, TURNS = 1_000_000, 2000
#: The first keeps the window full: it clears only when room runs out.
POLICIES = {"kept full": Policy(idle_clearing=False, break_even=False), "default": Policy()}


def through_window(format, as_bytes=False, **options):
    window = ContextWindow(format, **options)
    prepare = window.prepare_json if as_bytes else window.prepare

    def send(given):
        plan = prepare(given)
        window.record(Usage(plan.tokens, 50))
        return plan.tokens

    return send


WAYS = {
    "window": through_window,
    "bytes": lambda format, **options: through_window(format, True, **options),
    "pool": lambda format, **options: fleet.through_store(format, "default", **options),
    "pool, no id": lambda format, **options: fleet.through_store(
        format, "default", None, **options
    ),
    "wrap": fleet.through_wrap,
}


@pytest.mark.parametrize("format", ["anthropic", "openai-responses"])
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("way", WAYS)
def test_a_full_window(way, policy, format):
    messages, later = history(format, 1000)
    body, events = request(format, messages), []
    while count_request(body, format) < LIMIT * 0.8:
        for _ in range(50):
            messages += next(later)
    send = WAYS[way](format, policy=POLICIES[policy], input_limit=LIMIT, on_event=events.append)
    times, sizes = [], []
    for _ in range(1 + TURNS):
        messages += next(later)
        given = bytes(memoryview(orjson.dumps(body))) if way == "bytes" else body
        began = perf_counter()
        sizes.append(send(given))
        times.append((perf_counter() - began) * 1000)
    first, times = times[0], sorted(times[1:])
    edits = sum(event.kind in ("cleared", "compacted") for event in events)
    assert edits and max(sizes) <= LIMIT
    print(
        f"\n{way}, {policy}, {format}: median {median(times):.2f} ms, 99th percentile "
        f"{times[TURNS * 99 // 100]:.2f}, slowest {times[-1]:.1f}, first {first:.0f}; "
        f"{edits} edits, {median(sizes):,.0f} tokens sent, "
        f"{len(orjson.dumps(body)) / 1e6:.0f} MB at the end"
    )
