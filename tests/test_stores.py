"""Each store keeps the contract, and a pool outlives a store's faults."""

import asyncio
import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis.asyncio

from tests.support.chats import LIMIT, SUMMARIES_ONLY, Chat, Summaries, kinds, sent, summarising
from tokenweir import InvalidOption, WindowPool
from tokenweir.stores import MemoryStore, Record, RedisStore, SQLiteStore

by_id_or_content = pytest.mark.parametrize("id", ["c", None])


@pytest.fixture(params=["memory", "sqlite", "redis"])
def connect(request, tmp_path):
    """Makes one more handle on the same store."""
    if request.param == "memory":
        store = MemoryStore()
        return lambda: store
    if request.param == "sqlite":
        return lambda: SQLiteStore(tmp_path / "state.db")
    url = request.getfixturevalue("redis_server").url
    return lambda: RedisStore(url)


def test_a_write_needs_the_version_that_it_replaces(connect):
    store, first, second = connect(), Record("1", "a b"), Record("2", "é\n")
    assert store.write("k", first, None)
    assert not store.write("k", second, None, also={"link": first})
    assert not store.write("k", second, "0")
    assert store.read(["link", "k"]) == [None, first]
    assert store.write("k", second, "1", also={"link": first})
    assert connect().read(["link", "k"]) == [first, second]
    assert store.write("k", None, "2") and store.read(["k"]) == [None]


def test_records_expire(connect):
    store = connect()
    store.write("k", Record("1", ""), None, also={"link": Record("1", "")}, ttl=0.02)
    time.sleep(0.04)
    assert store.read(["k", "link"]) == [None, None]
    assert store.write("k", Record("1", ""), None)


def test_racing_writers_lose_no_update(connect):
    connect().write("n", Record("0", ""), None)

    def add_twenty(store):
        for _ in range(20):
            while True:
                ((version, _),) = store.read(["n"])
                if store.write("n", Record(str(int(version) + 1), ""), version):
                    break

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add_twenty, [connect() for _ in range(4)]))
    assert connect().read(["n"])[0].version == "80"


def test_ids_are_only_text(connect):
    ids = ["'; DROP TABLE tokenweir; --", "a\r\nFLUSHALL\r\n", "*", "a:summary", "a", "\ud800\0"]
    for n, id in enumerate(ids):
        pool = WindowPool(connect(), store_timeout=20)
        chat = Chat()
        for _ in range(n + 1):
            assert kinds(chat.turn(pool, id).plan) == []
    pool = WindowPool(connect(), store_timeout=20)
    found = [pool.prepare("anthropic", Chat(system="New.").request(), id) for id in ids]
    assert [call.window.totals.requests for call in found] == [2, 3, 4, 5, 6, 7]
    pool.forget("anthropic", "a")
    assert Chat().turn(WindowPool(connect()), "a").window.totals.requests == 1


@by_id_or_content
@pytest.mark.parametrize("is_new", [False, True])
def test_two_workers_do_not_pay_for_the_same_summary(connect, id, is_new):
    chat, summaries, rival_kinds = Chat(), Summaries(), []

    def summarise(job):
        # The same request reaches another worker meanwhile, which writes first.
        rival_kinds.extend(kinds(rival.prepare("anthropic", chat.request(), id).plan))
        return summaries(job)

    options = {"input_limit": LIMIT, "policy": SUMMARIES_ONLY, "store_timeout": 20}
    rival = WindowPool(connect(), summarizer=summaries, **options)
    pool = WindowPool(connect(), summarizer=summarise, **options)
    while is_new and chat.provider.check(chat.request()) < LIMIT * 0.87:
        chat.answer(chat.provider.create(chat.request()))
    assert "summary-1" in sent(chat.until("compacted", pool, id))
    assert rival_kinds == ["compaction_skipped"]
    assert "summary-1" in sent(chat.turn(rival, id)) and len(summaries.jobs) == 1


def test_a_cancelled_summary_frees_its_lease():
    store, chat = MemoryStore(), Chat()
    pool, _ = summarising(store=store)
    while chat.provider.check(chat.request()) < LIMIT * 0.87:
        chat.turn(pool, "c")

    async def give_up():
        never = {"summarizer": lambda _: asyncio.sleep(60)}
        await asyncio.wait_for(pool.aprepare("anthropic", chat.request(), "c", **never), 0.01)

    with pytest.raises(TimeoutError):
        asyncio.run(give_up())
    assert kinds(chat.turn(summarising(store=store)[0], "c").plan) == ["compacted"]


class Flaky(MemoryStore):
    """While `fault` is set, each call runs it first."""

    fault, calls = None, 0

    def read(self, keys):
        self.calls += 1
        if self.fault:
            self.fault()
        return super().read(keys)


def refuse():
    raise ConnectionError("redis://user:secret@host")


def until_back(chat, pool, id):
    while "store_unavailable" in kinds(
        (call := pool.prepare("anthropic", chat.request(), id)).plan
    ):
        time.sleep(0.01)
    return call


@by_id_or_content
def test_requests_go_out_while_the_store_is_down_and_it_catches_up(id, caplog):
    store, chat = Flaky(), Chat()
    (pool, summaries), (other, unused) = summarising(store=store), summarising(store=store)
    for _ in range(3):
        chat.turn(pool, id)
    store.fault = refuse
    event = chat.until("compacted", pool, id).plan.events[0]
    assert (event.kind, event.reason) == ("store_unavailable", "ConnectionError")
    assert "secret" not in caplog.text
    store.fault = None
    until_back(chat, pool, id)
    assert "summary-1" in sent(chat.turn(other, id))
    assert (len(summaries.jobs), len(unused.jobs)) == (1, 0)


@by_id_or_content
def test_a_worker_that_met_a_conversation_during_an_outage_takes_up_what_was_stored(id):
    store, chat = Flaky(), Chat(input_limit=LIMIT * 2)
    chat.until("compacted", summarising(store=store)[0], id)
    late = WindowPool(store, input_limit=LIMIT * 2)
    store.fault = refuse
    assert "summary-1" not in sent(chat.turn(late, id))
    store.fault = None
    assert "summary-1" in sent(until_back(chat, late, id))


def test_a_store_that_hangs_is_left_alone_and_blocks_no_other_task():
    store, released = Flaky(), threading.Event()
    store.fault = released.wait
    pool, chat = WindowPool(store, store_timeout=0.3), Chat()

    async def main():
        task = asyncio.create_task(asyncio.sleep(0))
        call = await pool.aprepare("anthropic", chat.request(), "c")
        assert task.done() and call.plan.events[0].reason == "TimeoutError"

    asyncio.run(main())
    for _ in range(3):
        assert kinds(chat.turn(pool, "c").plan) == ["store_unavailable"]
    assert store.calls == 1
    released.set()


def test_a_frozen_redis_stops_no_request(redis_server):
    pool, chat = WindowPool(RedisStore(redis_server.client), store_timeout=0.05), Chat()
    redis_server.process.send_signal(signal.SIGSTOP)
    assert kinds(chat.turn(pool, "c").plan) == ["store_unavailable"]
    redis_server.process.send_signal(signal.SIGCONT)
    assert until_back(chat, pool, "c").window.totals.requests == 2


@by_id_or_content
@pytest.mark.parametrize("damage", [b"\xff\xfe", b"", b"9.x [1,2,3]", b'9.x [{"version":1},0,[]]'])
def test_damaged_state_is_reported_and_replaced(redis_server, id, damage):
    pool, chat = WindowPool(RedisStore(redis_server.url), store_timeout=20), Chat()
    for _ in range(3):
        key = "tokenweir:" + chat.turn(pool, id)._entry.key
    redis_server.client.set(key, damage)
    assert [(e.kind, e.reason) for e in chat.turn(pool, id).plan.events] == [
        ("state_discarded", "damaged")
    ]
    call = chat.turn(WindowPool(RedisStore(redis_server.url), store_timeout=20), id)
    assert kinds(call.plan) == [] and call.window.totals.requests == 5


def test_state_from_a_newer_release_is_reported_and_left_in_place():
    store, chat = MemoryStore(), Chat()
    key = chat.turn(pool := WindowPool(store), "c")._entry.key
    newer = Record("9.x", json.dumps([{"version": 99}, None, []]))
    store.write(key, newer, store.read([key])[0].version)
    assert chat.turn(pool, "c").plan.events[0].reason == "newer_release"
    assert store.read([key]) == [newer]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("connect", ["sqlite", "redis"], indirect=True)
def test_parent_and_child_share_a_store_after_a_fork(connect):
    pool, chat = WindowPool(connect(), store_timeout=20), Chat()
    chat.turn(pool, "c")
    if (child := os.fork()) == 0:
        try:
            os._exit(len(chat.turn(pool, "c").plan.events))
        finally:
            os._exit(9)
    assert os.waitpid(child, 0)[1] == 0
    for _ in range(2):
        chat.answer(chat.provider.create(chat.request()))
    assert chat.turn(pool, "c").window.totals.requests == 3


def test_every_redis_key_expires_and_the_sqlite_file_is_private(redis_server, tmp_path):
    client = redis.Redis.from_url(redis_server.url, decode_responses=True)
    for store in RedisStore(client, prefix="app:", ttl=60), SQLiteStore(tmp_path / "s.db"):
        Chat().until("compacted", summarising(store=store, store_timeout=20)[0])
    assert (keys := client.keys()) and all(
        k[:4] == "app:" and 0 < client.ttl(k) <= 60 for k in keys
    )
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("s.db*")} == {0o600}


def test_the_memory_store_drops_its_oldest_records():
    store = MemoryStore(max_bytes=5000)
    for key in "abcdef":
        store.write(key, Record("1", "x" * 1000), None)
    assert [record is not None for record in store.read("abcdef")] == [False] * 3 + [True] * 3


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: MemoryStore(ttl=0),
        lambda: RedisStore("localhost"),
        lambda: RedisStore(redis.asyncio.Redis()),
        lambda: SQLiteStore("state.db", ttl="1h"),
    ],
)
def test_misuse_is_refused(misuse):
    with pytest.raises(InvalidOption):
        misuse()
