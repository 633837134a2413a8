"""Limits hold, and no host's way of running us hangs or crashes."""

import asyncio
import gc
import json
import os
import sqlite3
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.chats import FORMATS, LIMIT, kinds
from tokenweir import ContextWindow, InvalidOption, Policy, UnknownRef, WindowPool
from tokenweir.stores import MemoryStore, SQLiteStore

CHAT = "openai-chat"
EAGER = Policy(clear_after_results=3, keep_recent=1, min_saving=0, working_set=False)
CAP = 2 << 20


def request(*messages):
    return {"model": "gpt-5", "messages": [{"role": "user", "content": "Go."}, *messages]}


def step(n, result):
    call = {"id": f"call_{n}", "type": "function", "function": {"name": "shell", "arguments": "{}"}}
    answer = {"role": "tool", "tool_call_id": f"call_{n}", "content": result}
    return [{"role": "assistant", "tool_calls": [call]}, answer]


def steps(count, text):
    return [message for n in range(count) for message in step(n, f"{n} {text}")]


def adopting(pool, user):
    messages = request()["messages"]
    for n in range(40):
        body = {"model": "gpt-5", "messages": messages + step(n, f"{user} {n} " + "line\n" * 2000)}
        messages = pool.prepare(CHAT, body, user).plan.request["messages"]


LOADS = {
    "cleared": lambda pool, user: pool.prepare(CHAT, request(*steps(40, "line\n" * 2000)), user),
    "wide text": lambda pool, user: pool.prepare(
        CHAT, request(*steps(10, "😀" + " " * 9999)), user
    ),
    "short messages": lambda pool, user: pool.prepare(CHAT, request(*steps(300, "ok")), user),
    "bytes": lambda pool, user: pool.prepare_json(
        CHAT, json.dumps(request(*steps(4, "ok")), indent=4000).encode(), user
    ),
    "adopted": adopting,
}


@pytest.mark.parametrize("load", LOADS)
def test_max_bytes_counts_all_that_a_window_keeps_alive(load):
    pool = WindowPool(max_bytes=CAP, policy=EAGER)
    LOADS[load](WindowPool(), "warm")
    tracemalloc.start()
    for user in range(14):
        LOADS[load](pool, str(user))
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert CAP / 4 < held < CAP * 1.2 and pool.size < 14


def test_a_burst_does_not_rest_a_store_that_is_answering():
    class Busy(MemoryStore):
        def read(self, keys):
            with one_at_a_time:
                threading.Event().wait(0.005)
            return super().read(keys)

    one_at_a_time, pool = threading.Lock(), WindowPool(Busy(), store_timeout=0.3)

    async def burst():
        return await asyncio.gather(*(pool.aprepare(CHAT, request(), str(n)) for n in range(150)))

    assert any(call.plan.events for call in asyncio.run(burst()))
    while pool._parts.timed.workers.unfinished:
        threading.Event().wait(0.01)
    assert kinds(pool.prepare(CHAT, request(), "later").plan) == []


def run_alone(program, *arguments):
    subprocess.run([sys.executable, "-c", program, *map(str, arguments)], check=True, timeout=120)


GEVENT = """
import sys, tokenweir.pool, tokenweir.stores
pool = tokenweir.WindowPool(tokenweir.stores.SQLiteStore(sys.argv[1]), store_timeout=20)
def turn(id):
    call = pool.prepare("openai-chat", {"model": "gpt-5", "messages": [{"role": "user", "content": "Hi."}]}, id)
    assert not call.plan.events
if sys.argv[2] == "True":
    turn("before")
import gevent.monkey
gevent.monkey.patch_all()
gevent.joinall([gevent.spawn(turn, str(n % 5)) for n in range(20)], raise_error=True)
"""  # noqa: E501


@pytest.mark.parametrize("was_used", [False, True])
def test_gevent_may_patch_after_a_pool_is_made(tmp_path, was_used):
    run_alone(GEVENT, tmp_path / "s.db", was_used)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_does_not_wait_for_a_locked_file(tmp_path):
    store = SQLiteStore(tmp_path / "s.db")
    store.read(["k"])
    with closing(sqlite3.connect(tmp_path / "s.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        pool = WindowPool(store, store_timeout=0.05)
        assert kinds(pool.prepare(CHAT, request(), "c").plan) == ["store_unavailable"]
        if (child := os.fork()) == 0:
            os._exit(0)
        # The write is still waiting, so the fork cannot have waited for it.
        assert pool._parts.timed.workers.unfinished == 1
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("hook", ["veto", "tokenizer", "clock", "on_event", "policy", "summarizer"])
@pytest.mark.parametrize("owner", ["window", "pool by id", "pool by content"])
@pytest.mark.parametrize("action", ["prepare", "state", "restore", "handoff", "pin"])
def test_a_hook_that_calls_back_in_gets_an_answer_or_a_typed_error(hook, owner, action):
    answers = {"clock": 1e9, "policy": Policy.classic(), "summarizer": "So far.", "veto": False}
    pending, errors = [], []

    def call_back(*arguments):
        while pending:
            try:
                pending.pop()()
            except InvalidOption as error:
                errors.append(error)
        return len(arguments[0]) // 4 if hook == "tokenizer" else answers.get(hook)

    options = {"input_limit": LIMIT, "policy": Policy.classic(), hook: call_back}
    window, pool = ContextWindow(CHAT, **options), WindowPool(**options)
    first = request(*steps(2, "word " * 200))
    long = request(*first["messages"][1:], *step(2, "ok"))
    if owner == "window":
        prepare, compact = window.prepare, window.compact
        prepare(first)
    else:
        id = "c" if "id" in owner else None
        window = pool.prepare(CHAT, first, id).window
        prepare = lambda body: pool.prepare(CHAT, body, id).plan  # noqa: E731
        compact = lambda body: pool.compact(CHAT, body, id).plan  # noqa: E731
    state = window.state()
    arguments = {"restore": [state], "pin": ["call_0"]}.get(action, [])
    inner = (lambda: prepare(first)) if action == "prepare" else getattr(window, action)
    pending.append(lambda: inner(*arguments))
    compact(long)
    long["messages"] += steps(20, "word " * 200)
    assert prepare(long).tokens <= LIMIT and not pending
    assert not errors or hook in ("veto", "tokenizer", "clock")


def test_two_vetoes_that_call_each_others_window_do_not_hang(monkeypatch):
    monkeypatch.setattr("tokenweir._engine.locking._MOST_SECONDS", 0.05)
    both = threading.Barrier(2)

    def veto_reading(other):
        def veto(_):
            both.wait(20)
            return windows[other].state()

        return veto

    windows = [ContextWindow(CHAT, policy=EAGER, veto=veto_reading(other)) for other in (1, 0)]
    with ThreadPoolExecutor(2) as threads:
        plans = [
            threads.submit(each.prepare, request(*steps(8, "word " * 200))) for each in windows
        ]
    assert InvalidOption in {type(plan.exception()) for plan in plans}


SMALL_STACK = """
import json, sys, threading, tokenweir
from tokenweir.testing import Agent, Call, FakeProvider, Reply

def nested(levels, wrap):
    value = "word " * 100
    for _ in range(levels):
        value = wrap(value)
    return value

SHAPES = [
    (188, lambda inner: {"a": inner}),
    (188, lambda inner: [inner]),
    (94, lambda inner: {"type": "object", "properties": {"a": inner}}),
    (188, lambda inner: {"type": "array", "items": inner}),
    (94, lambda inner: {"anyOf": [inner]}),
    (2000, lambda inner: [inner]),
]

def requests(format):
    for levels, wrap in SHAPES:
        agent, deep = Agent(format), nested(min(levels, 188), wrap)
        agent.add_user("Go.")
        for _ in range(4):
            reply = Reply(calls=[Call("shell", {"a": "DEEP"})])
            agent.add_reply(FakeProvider(format, reply).create(agent.request()))
            agent.add_results("word " * 200)
        text = json.dumps(deep) if levels < 200 else "[" * levels + "]" * levels
        body = json.dumps(agent.request()).replace('"DEEP"', text)
        body = body.replace('\\\\"DEEP\\\\"', json.dumps(text)[1:-1])
        body = body.replace('{"type": "object"}', '{"type": "object", "properties": {"a": %s}}' % text)
        yield format, json.loads(body), body.encode()

def work(format, request, body):
    policy = tokenweir.Policy(
        clear_after_results=1, keep_recent=0, min_saving=0, shrink_arguments=True, working_set=False
    )
    for method, given in ("prepare", request), ("prepare_json", body):
        try:
            pool = tokenweir.WindowPool(policy=policy)
            call = getattr(pool, method)(format, given)
            for event in call.plan.events:
                [call.window.recall(ref) for ref in event.refs]
            call.window.handoff()
            pool.compact(format, request).state()
            tokenweir.count_request(request, format)
            done.append(format)
        except tokenweir.InvalidRequest:
            assert b"[" * 1000 in body

sys.setrecursionlimit(10_000)
done, cases = [], [each for format in sys.argv[1:] for each in requests(format)]
threading.stack_size(128 * 1024)
for case in cases:
    thread = threading.Thread(target=work, args=case)
    thread.start(), thread.join()
assert len(done) >= 10 * len(sys.argv[1:]), done
"""  # noqa: E501


def test_the_deepest_nesting_fits_a_small_stack():
    run_alone(SMALL_STACK, *FORMATS, "bedrock-converse")


@pytest.mark.parametrize("as_blocks", [False, True])
def test_the_next_page_of_recall_does_not_copy_the_whole_result(as_blocks):
    text, window = "é line\n" * 300_000, ContextWindow(CHAT, input_limit=LIMIT * 4)
    body = request(*step(0, [{"type": "text", "text": text}] if as_blocks else text))
    (ref,) = window.prepare(body).events[0].refs
    window.recall_page(ref)
    body["messages"] += step(1, "ok")
    window.prepare(body)
    tracemalloc.start()
    page = window.recall_page(ref, 12_000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert page.startswith(text[12_000:24_000]) and peak < 100_000
    result = body["messages"][2]
    (result["content"][0] if as_blocks else result)["text" if as_blocks else "content"] = "Gone."
    with pytest.raises(UnknownRef):
        window.recall_page(ref, 24_000)
