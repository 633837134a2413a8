"""`prepare_json` beside orjson's round trip, and a new body beside the counting of its text."""

from statistics import median
from time import perf_counter

import orjson
import pytest

from benches.histories import MODELS, NO_LIMIT, history, request
from tokenweir import ContextWindow, Policy, WindowPool, count

each_format = pytest.mark.parametrize("format", ["anthropic", "openai-responses"])
each_length = pytest.mark.parametrize("length", [1000, 10_000])


def seconds(function, *arguments):
    """Freeing the result is part of it."""
    began = perf_counter()
    function(*arguments)
    return perf_counter() - began


def texts(value):
    if isinstance(value, dict):
        value = [item for key, item in value.items() if not key.endswith(("id", "type", "role"))]
    if isinstance(value, list):
        return [text for item in value for text in texts(item)]
    return [value] if isinstance(value, str) else []


@each_format
@each_length
@pytest.mark.parametrize("way", ["window", "window, results cleared", "pool", "pool, no id"])
def test_one_new_turn(way, length, format):
    messages, later = history(format, length)
    policy = Policy.classic() if "cleared" in way else Policy(min_saving=NO_LIMIT)
    now = [0]
    options = {"policy": policy, "input_limit": NO_LIMIT, "clock": lambda: now[0]}
    window, pool = ContextWindow(format, **options), WindowPool(**options)
    name = "one" if way == "pool" else None

    def prepare(body):
        return (
            pool.prepare_json(format, body, name).plan
            if "pool" in way
            else window.prepare_json(body)
        )

    for now[0] in 0, 4000:
        plan = prepare(orjson.dumps(request(format, messages)))
    assert bool(plan.events) == ("cleared" in way)
    ours, theirs = [], []
    for _ in range(60):
        messages += next(later)
        # As from a socket: orjson's own buffer is far larger than what it holds.
        body = bytes(memoryview(orjson.dumps(request(format, messages))))
        ours.append(seconds(prepare, body))
        theirs.append(seconds(lambda body: orjson.dumps(orjson.loads(body)), body))
    ours, theirs = median(ours), median(theirs)
    print(
        f"\n{format}, {len(body) / 1e6:.1f} MB, {way}: {ours * 1e3:.3f} ms; "
        f"orjson {theirs * 1e3:.2f} ms, {theirs / ours:.1f} times as long"
    )


@each_format
@each_length
def test_a_body_never_seen(length, format):
    ours, counting = [], []
    for n in range(9):
        given = request(format, history(format, length, prefix=f"{n} ")[0])
        body, strings = orjson.dumps(given), texts(given)
        window = ContextWindow(format, policy=Policy.off(), input_limit=NO_LIMIT)
        ours.append(seconds(window.prepare_json, body))
        counting.append(
            seconds(lambda strings: [count(s, MODELS[format]) for s in strings], strings)
        )
        assert window.totals.requests == 1
    ours, counting = median(ours), median(counting)
    print(
        f"\n{format}, {len(body) / 1e6:.1f} MB never seen: {ours * 1e3:.2f} ms, "
        f"{ours / counting:.2f} times the counting of its text"
    )
