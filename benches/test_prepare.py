"""`prepare` beside pure-Python baselines and `json.loads`, and its heaviest single requests."""

import gc
import json
from dataclasses import replace

import pytest

from benches.histories import KEYS, NO_LIMIT, history, request
from tests.support.tiktoken_oracle import tiktoken_count
from tokenweir import ContextWindow, Policy, count_request
from tokenweir.testing import FakeClock

each_format = pytest.mark.parametrize("format", ["anthropic", "openai-chat"])
each_length = pytest.mark.parametrize("length", [1000, 10_000])

#: The default policy with all its surveying, but no batch is ever large enough to clear.
WATCHFUL = Policy(min_saving=NO_LIMIT)


class Remembering(dict):
    """The fast baseline: it walks the whole request, and counts each string once."""

    def __missing__(self, text):
        self[text] = tokens = tiktoken_count(text)
        return tokens

    def walk(self, container):
        total = 0
        for value in container.values() if type(container) is dict else container:
            kind = type(value)
            if kind is str:
                total += self[value]
            elif kind is dict or kind is list:
                total += self.walk(value)
        return total


def counter(name, format):
    if name == "tokenweir":
        window = ContextWindow(format, policy=WATCHFUL, input_limit=NO_LIMIT)
        return lambda body: window.prepare(body).tokens
    if name == "python, remembering":
        return Remembering().walk
    return lambda body: Recounting().walk(body)


class Recounting(Remembering):
    __missing__ = staticmethod(tiktoken_count)


@each_format
@each_length
@pytest.mark.parametrize("name", ["tokenweir", "python, remembering", "python, recounting"])
def test_one_new_turn(benchmark, name, length, format):
    benchmark.group = f"one new turn: {format}, {length} messages"
    messages, later = history(format, length)
    body, tokens = request(format, messages), counter(name, format)
    tokens(body)
    rounds = 3 if name == "python, recounting" else 50
    benchmark.pedantic(
        tokens, setup=lambda: messages.extend(next(later)) or ((body,), {}), rounds=rounds
    )

    before, middle = tokens(body), messages[length // 2]
    middle["content"] = f"{middle['content']}" + " edited in place" * 100
    assert tokens(body) > before + 200
    assert name != "tokenweir" or tokens(body) == count_request(body, format)


@each_format
@each_length
@pytest.mark.parametrize("name", ["tokenweir", "json.loads"])
def test_freshly_parsed(benchmark, name, length, format):
    """Each request has one new turn. The window frees the last one, as `json.loads` does here."""
    benchmark.group = f"freshly parsed: {format}, {length} messages"
    messages, later = history(format, length)
    body, tokens, parsed = request(format, messages), counter("tokenweir", format), []

    def setup(read):
        messages.extend(next(later))
        return (read(json.dumps(body)),), {}

    def parse(text):
        parsed[:] = [json.loads(text)]

    if name == "json.loads":
        benchmark.pedantic(parse, setup=lambda: setup(str), rounds=20)
        assert parsed == [body]
    else:
        tokens(json.loads(json.dumps(body)))
        last = benchmark.pedantic(tokens, setup=lambda: setup(json.loads), rounds=20)
        assert last == count_request(body, format)


def idle_window(format, body, policy=None):
    clock = FakeClock()
    window = ContextWindow(
        format, policy=policy or Policy.classic(), input_limit=NO_LIMIT, clock=clock
    )
    window.prepare(body)
    clock.advance(minutes=61)
    return window


def with_clearable(format, results):
    """A request with at least this many results to clear, and the turns that follow it."""
    messages, later = history(format, 2 * results)
    body = request(format, messages)
    while len(idle_window(format, body).prepare(body).events[0].refs) < results:
        for _ in range(50):
            messages += next(later)
    return body, later


@each_format
def test_clearing_5000_results(benchmark, format):
    benchmark.group = "clearing 5,000 results"
    body, _ = with_clearable(format, 5000)
    windows = []

    def setup():
        windows[:] = [idle_window(format, body)]
        gc.collect()

    plan = benchmark.pedantic(lambda: windows[0].prepare(body), setup=setup, rounds=15)
    assert 5000 <= len(plan.events[0].refs) < 5100


@each_format
@pytest.mark.parametrize("clears", [False, True], ids=["choosing alone", "choosing and clearing"])
def test_a_default_batch_among_1000_results(benchmark, format, clears):
    benchmark.group = "the default policy after a pause, with 1,000 results"
    body, windows = request(format, history(format, 2000)[0]), []
    if format == "anthropic":
        body["cache_control"] = {"type": "ephemeral"}

    def setup():
        windows[:] = [idle_window(format, body, Policy() if clears else WATCHFUL)]
        gc.collect()

    plan = benchmark.pedantic(lambda: windows[0].prepare(body), setup=setup, rounds=15)
    benchmark.extra_info["cleared"] = cleared = sum(len(event.refs) for event in plan.events)
    assert (cleared > 100) is clears


@each_format
def test_the_request_after_clearing(benchmark, format):
    benchmark.group = "the request after clearing 5,000 results"
    body, later = with_clearable(format, 5000)
    windows = []

    def setup():
        windows[:] = [idle_window(format, body)]
        windows[0].prepare(body)
        body[KEYS[format]] += next(later)

    plan = benchmark.pedantic(lambda: windows[0].prepare(body), setup=setup, rounds=15)
    assert not plan.events and plan.tokens < count_request(body, format) / 2


@each_format
def test_100_000_messages_behind_a_summary(benchmark, format):
    benchmark.group = "100,000 messages, most behind a summary"
    messages, later = history(format, 100_000)
    body = request(format, messages)
    window = ContextWindow(
        format, policy=replace(WATCHFUL, pressure_clearing=False), input_limit=10**6
    )
    window.prepare(body)
    plan = benchmark.pedantic(
        window.prepare, setup=lambda: messages.extend(next(later)) or ((body,), {}), rounds=100
    )
    assert plan.fill < 0.5 and plan.request[KEYS[format]][-1] is messages[-1]


@each_format
def test_digest_of_a_million_tokens(benchmark, format):
    benchmark.group = "the digest of a million tokens"
    messages, later = history(format, 1000)
    body = request(format, messages)
    while count_request(body, format) < 1_500_000:
        for _ in range(100):
            messages += next(later)

    def setup():
        window = ContextWindow(format, policy=Policy.off(), input_limit=2_000_000)
        window.prepare(body)
        return (window,), {}

    (event,) = benchmark.pedantic(
        lambda window: window.compact(body), setup=setup, rounds=10
    ).events
    assert event.profile == "digest" and event.tokens_before - event.tokens_after > 1_000_000
