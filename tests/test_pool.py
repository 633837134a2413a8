"""A pool finds each request's window, and keeps conversations apart."""

import asyncio
import gc
import os
import random
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.support.chats import (
    FORMATS,
    LIMIT,
    SUMMARIES_ONLY,
    Chat,
    Summaries,
    kinds,
    output,
    reparsed,
    sent,
    summarising,
)
from tokenweir import (
    ContextWindow,
    InvalidOption,
    InvalidRequest,
    Policy,
    UnknownRef,
    WindowPool,
    _core,
)
from tokenweir.stores import MemoryStore
from tokenweir.testing import FakeClock, ProviderError

EAGER = Policy(clear_after_results=3, keep_recent=1, min_saving=0)
by_id_or_content = pytest.mark.parametrize("id", ["c", None])
every_format = pytest.mark.parametrize("format", FORMATS)


@every_format
@by_id_or_content
@pytest.mark.parametrize("arrangement", ["one pool", "resting", "evicted", "three workers"])
def test_a_pool_sends_what_a_window_of_its_own_would(format, id, arrangement, monkeypatch):
    monkeypatch.setattr("tokenweir.pool._live.MOST_AWAKE", 1)
    clock, chat = FakeClock(), Chat(format)
    options = {"input_limit": LIMIT, "clock": clock, "policy": Policy.classic()}
    store = MemoryStore() if arrangement == "three workers" else None
    most = 1 if arrangement == "evicted" else 2
    pools = [WindowPool(store, max_windows=most, **options) for _ in range(3 if store else 1)]
    window, seen = ContextWindow(format, **options), set()
    for turn in range(40):
        clock.advance(minutes=61 if turn % 17 == 8 else 0.1)
        pool, expected = pools[turn % len(pools)], window.prepare(chat.request())
        if arrangement in ("resting", "evicted"):
            pool.prepare(format, chat.request(), "another")
        call = pool.prepare(format, reparsed(chat.request()), id)
        assert call.plan == expected
        chat.answer(reply := chat.provider.create(call.plan.request))
        call.record(reply)
        window.record(reply)
        seen.update(kinds(expected))
    assert seen >= {"cleared", "compacted"}


@every_format
@pytest.mark.parametrize("workers", [1, 3])
def test_conversations_that_begin_alike_get_only_their_own_text(format, workers):
    store, rng = MemoryStore() if workers > 1 else None, random.Random(1)
    pools, summaries = zip(*(summarising(store=store) for _ in range(workers)), strict=True)
    chats = [Chat(format, f"tenant{n}") for n in range(4)]
    for _ in range(100):
        chat = rng.choice(chats)
        text = sent(chat.turn(rng.choice(pools)))
        assert not any(other.name in text for other in chats if other is not chat)
    alone, needed = summarising()
    for chat in chats:
        again = Chat(format, chat.name)
        while again.turns < chat.turns:
            again.turn(alone, chat.name)
    assert sum(len(each.jobs) for each in summaries) == len(needed.jobs) > 3


@every_format
@pytest.mark.parametrize("is_shared", [False, True])
def test_branches_rewinds_and_adoptions_leak_nothing(format, is_shared, monkeypatch):
    """Each result has a name of its own; a request may hold only those of its own past."""
    monkeypatch.setattr("tokenweir.pool._live.MOST_AWAKE", 2)
    rng, store, summaries = random.Random(2), MemoryStore() if is_shared else None, Summaries()
    options = {"input_limit": LIMIT, "summarizer": summaries, "max_windows": 3}
    pools = [WindowPool(store, **options) for _ in range(1 + is_shared)]
    chat, refs = Chat(format), set()
    points = [(chat.agent.messages, frozenset())]
    for n in range(200):
        messages, past = rng.choice(points[-3:] if rng.random() < 0.9 else points)
        chat.agent.messages, chat.name, chat.size = list(messages), f"name{n}x", rng.randint(1, 3)
        policy = rng.choice([EAGER, SUMMARIES_ONLY, SUMMARIES_ONLY, SUMMARIES_ONLY])
        call = rng.choice(pools).prepare(format, chat.request(), policy=policy)
        assert set(re.findall(r"name\d+x", sent(call))) <= past
        refs.update(ref for event in call.plan.events for ref in event.refs)
        for ref in refs:
            with suppress(UnknownRef):
                assert re.findall(r"name\d+x", call.window.recall_page(ref))[0] in past
        if rng.random() < 0.2:
            chat.agent.messages = list(call.plan.request[chat.agent.history_key])
        chat.answer(chat.provider.create(call.plan.request))
        points.append((chat.agent.messages, past | {chat.name}))
    assert summaries.jobs and refs


def test_conversations_that_differ_only_long_ago_stay_apart():
    pool, _ = summarising()
    chats = [Chat(name="first"), Chat(name="second")]
    for chat in chats:
        chat.turn(pool)
        chat.name = "alike"
        chat.turn(pool)
    for _ in range(25):
        one, two = (chat.turn(pool) for chat in chats)
        assert one.conversation != two.conversation
        assert "second" not in sent(one) and "first" not in sent(two)
        assert "prefix_changed" not in kinds(one.plan) + kinds(two.plan)


@every_format
def test_equal_messages_under_another_system_prompt_get_their_own_summary(format):
    pool, summaries = summarising()
    chats = [Chat(format, system=f"You serve {n}.", input_limit=9000) for n in ("north", "south")]
    for chat in chats:
        while chat.turns < 14:
            chat.answer(chat.provider.create(chat.request()))
    for _ in range(3):
        one, two = (chat.turn(pool) for chat in chats)
        assert "summary-1" in sent(one) and "summary-2" in sent(two)
    assert len(summaries.jobs) == 2


@every_format
def test_a_ref_is_unknown_to_a_conversation_that_began_alike(format):
    pool = WindowPool(input_limit=LIMIT, policy=EAGER)
    mine, theirs = Chat(format, "mine"), Chat(format, "theirs")
    early = pool.prepare(format, theirs.request())
    call = mine.until("cleared", pool)
    ref = call.plan.events[0].refs[0]
    assert output("mine", 0) in call.window.recall_page(ref)
    for window in early.window, theirs.until("cleared", pool).window:
        with pytest.raises(UnknownRef):
            window.recall(ref)


def with_marker(request):
    request = reparsed(request)
    if isinstance(last := request["messages"][-1]["content"], list):
        last[-1]["cache_control"] = {"type": "ephemeral"}
    return request


def with_note(request):
    note = {"role": "user", "content": f"Reminder {len(request['messages'])}."}
    return {**request, "messages": [*request["messages"], note]}


def with_clock(request):
    system = {"role": "system", "content": f"It is turn {len(request['messages'])}."}
    return {**request, "messages": [system, *request["messages"][1:]]}


@pytest.mark.parametrize(
    ("format", "change"),
    [
        ("anthropic", reparsed),
        ("anthropic", with_marker),
        ("openai-chat", with_note),
        ("openai-chat", with_clock),
        ("openai-chat", lambda request: with_note(with_clock(request))),
    ],
)
def test_a_conversation_keeps_its_window_whatever_the_host_does(format, change, monkeypatch):
    (pool, summaries), chat = summarising(), Chat(format)
    for _ in range(4):
        conversation = chat.turn(pool, change=change).conversation
    # From here on, finding it must not read the whole history.
    monkeypatch.delattr(_core, "prefix_hashes")
    for _ in range(20):
        assert pool.prepare(format, change(chat.request())).conversation == conversation
        assert chat.turn(pool, change=change).conversation == conversation
    assert 1 <= len(summaries.jobs) <= 3


@every_format
@by_id_or_content
def test_a_caller_may_adopt_the_plan_and_still_recall(format, id, monkeypatch):
    monkeypatch.setattr("tokenweir.pool._live.MOST_AWAKE", 1)
    pool, chat = WindowPool(input_limit=LIMIT, policy=EAGER), Chat(format)
    refs, windows = [], set()
    for turn in range(30):
        prepare = pool.compact if turn == 15 else pool.prepare
        call = prepare(format, chat.request(), id)
        chat.agent.messages = list(call.plan.request[chat.agent.history_key])
        chat.answer(chat.provider.create(call.plan.request))
        refs += [ref for event in call.plan.events for ref in event.refs]
        windows.add(call.conversation)
        pool.prepare(format, chat.request(), "another")
    assert len(windows) == 1
    assert output("a", 0) in pool.find(format, chat.request(), id).recall_page(refs[0])


@every_format
@pytest.mark.parametrize("turns_back", [1, 3])
def test_a_rewind_keeps_the_summary_and_leaves_the_old_branch_whole(format, turns_back):
    (pool, summaries), chat = summarising(), Chat(format)
    chat.until("compacted", pool)
    requests = []
    for _ in range(4):
        requests.append(chat.request())
        chat.turn(pool)
    assert "summary-1" in sent(pool.prepare(format, requests[-1 - turns_back]))
    assert "summary-1" in sent(call := chat.turn(pool))
    assert kinds(call.plan) == [] and len(summaries.jobs) == 1


@pytest.mark.parametrize("content", ["Changed.", [], 7])
def test_a_resting_window_notices_a_cleared_message_changed_in_place(content, monkeypatch):
    monkeypatch.setattr("tokenweir.pool._live.MOST_AWAKE", 1)
    pool, chat = WindowPool(input_limit=LIMIT, policy=EAGER), Chat()
    window = chat.until("cleared", pool, "c").window
    Chat().turn(pool, "another")
    chat.agent.messages[2]["content"][0]["content"], result = content, chat.agent.messages[2]
    if content == 7:
        result["content"] = 7
    window.state()
    result["content"] = [{"type": "tool_result", "tool_use_id": "call_1", "content": "Mended."}]
    call = chat.turn(pool, "c")
    assert call.plan.request["messages"][2] is result
    assert call.plan.tokens == pytest.approx(chat.provider.check(call.plan.request), abs=15)


@by_id_or_content
def test_any_process_can_recall_from_the_request(id):
    chat = Chat()
    ref = (
        chat.until("cleared", WindowPool(input_limit=LIMIT, policy=EAGER), id)
        .plan.events[0]
        .refs[0]
    )
    assert WindowPool().find("anthropic", chat.request(), id).recall(ref) == output("a", 0)
    assert WindowPool().find("anthropic", None, id) is None


@every_format
@by_id_or_content
def test_send_recovers_from_an_overflow(format, id):
    pool, chat = WindowPool(input_limit=100_000, policy=SUMMARIES_ONLY), Chat(format)
    call = chat.until("limit_learned", pool, id)
    assert "compacted" in kinds(call.plan) and chat.provider.refusals == 1


@by_id_or_content
def test_a_recovery_resends_its_own_request_and_no_other(id):
    pool = WindowPool(input_limit=100_000)
    mine, theirs = Chat(name="mine"), Chat(name="theirs")
    call = pool.prepare("anthropic", mine.request(), id)
    theirs.turn(pool, id)
    theirs.turn(pool, id)
    plan = call.recover(ValueError("thinking is bound to a different conversation"))
    assert plan.request["messages"] == mine.request()["messages"]


def test_send_gives_up_and_passes_other_errors_on():
    pool, chat = WindowPool(input_limit=LIMIT), Chat()
    chat.provider.fail(529)
    with pytest.raises(ProviderError):
        chat.turn(pool)
    for text, error, most in [
        ("bound to a different conversation", ValueError, 2),
        ("prompt is too long", ValueError, 4),
    ]:
        tries = []

        def refuse(request, text=text, tries=tries):
            tries.append(request)
            raise ValueError(text)

        with pytest.raises(error):
            pool.prepare("anthropic", chat.request()).send(refuse)
        assert 1 <= len(tries) <= most


def test_the_hosts_state_prevails_and_damage_is_reported():
    (pool, summaries), chat = summarising(), Chat()
    state = chat.until("compacted", pool, "c").state()
    elsewhere, unused = summarising()
    assert "summary-1" in sent(chat.turn(elsewhere, "c", state=state))
    call = chat.turn(elsewhere, "c", state={**state, "checksum": 1})
    assert kinds(call.plan) == ["state_discarded"] and "summary-1" in sent(call)
    assert (len(summaries.jobs), len(unused.jobs)) == (1, 0)


def test_sources_and_policies_are_per_conversation():
    pool, request = WindowPool(input_limit=LIMIT), Chat().request()
    main = pool.prepare("anthropic", request, "c", policy=EAGER)
    helper = pool.prepare("anthropic", request, "c", source="agent:search")
    assert (main.window.policy, helper.window.policy) == (EAGER, Policy())
    pool.forget("anthropic", "c")
    assert pool.find("anthropic", None, "c") is None and pool.size == 1


@pytest.mark.parametrize("bound", [{"max_windows": 5}, {"max_bytes": 20_000}])
def test_memory_is_bounded(bound):
    pool, windows = WindowPool(input_limit=LIMIT, **bound), weakref.WeakSet()
    for n in range(100):
        chat = Chat(name=f"n{n}")
        windows.update(chat.turn(pool)._entry for _ in range(4))
        with pytest.raises(InvalidRequest):
            pool.prepare("anthropic", {"messages": [7]}, f"bad{n}")
    gc.collect()
    assert len(windows) <= 6
    assert len(pool._live._by_last_turn) + len(pool._live._pointers) < 100


@pytest.mark.parametrize("store", [lambda: None, MemoryStore])
@pytest.mark.parametrize("named", [True, False])
def test_threads_share_a_small_pool(store, named):
    pool, _ = summarising(store=store(), max_windows=4)

    def converse(name):
        chat = Chat(name=name)
        for _ in range(25):
            text = sent(chat.turn(pool, name if named else None))
            assert text.count("tenant") == text.count(name)
        return text

    with ThreadPoolExecutor(8) as threads:
        assert all("summary-" in t for t in threads.map(converse, [f"tenant{n}" for n in range(8)]))


def test_tasks_run_while_others_wait_for_summaries():
    summaries = Summaries()

    async def summarise(job):
        await asyncio.sleep(0.01)
        return summaries(job)

    pool = WindowPool(input_limit=LIMIT, policy=SUMMARIES_ONLY, summarizer=summarise)

    async def converse(chat):
        async def send(request):
            await asyncio.sleep(0)
            return chat.provider.create(request)

        for _ in range(15):
            call = await pool.aprepare("anthropic", chat.request())
            chat.answer(reply := await call.asend(send))
            await call.arecord(reply)
        assert f"of {chat.name}." in sent(call)

    async def everyone():
        await asyncio.gather(*(converse(Chat(name=f"tenant{n}")) for n in range(8)))

    asyncio.run(everyone())
    assert len(summaries.jobs) == 8


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_carries_on_while_a_thread_holds_a_window():
    (pool, _), idle, busy = summarising(), Chat(name="idle"), Chat(name="busy")
    idle.until("compacted", pool, "idle")
    inside, done = threading.Event(), threading.Event()

    def stall():
        inside.set()
        done.wait()
        return SUMMARIES_ONLY

    thread = threading.Thread(target=busy.turn, args=(pool, "busy"), kwargs={"policy": stall})
    thread.start()
    inside.wait()
    if (child := os.fork()) == 0:
        try:
            busy.turn(pool, "busy")
            os._exit(0 if "summary-1" in sent(idle.turn(pool, "idle")) else 1)
        finally:
            os._exit(2)
    done.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: WindowPool("redis"),
        lambda: WindowPool(max_windows=0),
        lambda: WindowPool(store_timeout=-1),
        lambda: WindowPool(limit=5),
        lambda: WindowPool(input_limit="5"),
        lambda: WindowPool().prepare("anthropic", Chat().request(), ""),
        lambda: WindowPool().prepare("anthropic", Chat().request(), 7),
        lambda: WindowPool().prepare("anthropic", Chat().request(), limit=7),
        lambda: WindowPool().prepare("claude", Chat().request()),
    ],
)
def test_misuse_is_refused(misuse):
    with pytest.raises(InvalidOption):
        misuse()
