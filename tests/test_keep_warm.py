"""`Policy(keep_warm=True)`: refreshes through a pause, and each way in which they stop."""

import asyncio
import gc
import json
import subprocess
import sys
import time
import weakref

import pytest

import tokenweir
from tests.support.conversations import prose
from tests.support.proxies import in_this_process
from tokenweir import ContextWindow, Policy, WindowPool
from tokenweir.stores import MemoryStore
from tokenweir.testing import Agent, FakeClock, FakeProvider

WARM = Policy(keep_warm=True)
CLAUDE, GPT = "claude-opus-5-5", "gpt-5.6"
ROUTES = [("anthropic", CLAUDE, 300), ("openai-responses", GPT, 1800)]


class Chat:
    """A person's conversation, through a window or through `wrap`."""

    def __init__(self, format="anthropic", model=CLAUDE, *, clock=None, options=None, **parameters):
        self.clock, self.events = clock or FakeClock(), []
        self.agent = Agent(format, model, **parameters)
        self.fake = FakeProvider(format, clock=self.clock)
        self.options = {"policy": WARM, "clock": self.clock, "on_event": self.events.append}
        self.options |= options or {}
        self.window = ContextWindow(format, **self.options)

    def request(self):
        self.agent.add_user(prose(50 if self.agent.messages else 8000, len(self.agent.messages)))
        return self.agent.request()

    def talk(self, turns=8, client=None):
        for _ in range(turns):
            if client:
                reply = self.agent.send(client, self.request())
            else:
                reply = self.fake.create(self.window.prepare(self.request()).request)
                self.window.record(reply)
            self.agent.add_reply(reply)
        return self

    def refresh(self):
        refresh = self.window.next_refresh()
        self.clock.now = refresh.at
        self.window.record(self.fake.create(refresh.request), refresh)
        return self.fake.received[-1]

    def wrapped(self, **options):
        return tokenweir.wrap(self.fake.client(**options), conversation="c", **self.options)

    @property
    def refreshes(self):
        return sum(got.is_refresh for got in self.fake.received)

    def reasons(self, kind):
        return [event.reason for event in self.events if event.kind == kind]


def until(is_done, seconds=20):
    deadline = time.monotonic() + seconds
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def settle(client):
    """Waits until nothing is scheduled or under way."""
    warmer = client._tokenweir.pool._parts.warmer
    until(lambda: not warmer.jobs and not warmer._is_running and not warmer._workers.unfinished)


@pytest.mark.parametrize(("format", "model", "lifetime"), ROUTES)
def test_a_refresh_carries_the_cache_over_a_pause_and_the_totals_say_so(format, model, lifetime):
    bills = []
    for policy in WARM, Policy():
        chat = Chat(format, model, options={"policy": policy}).talk(30)
        began, before = chat.clock(), chat.window.totals
        if policy.keep_warm:
            assert began + lifetime - 60 < chat.window.next_refresh().at < began + lifetime
            got = chat.refresh()
            assert got.is_refresh and got.cache_read > 8000 and not got.cache_write
            spent = chat.window.totals - before
            assert spent.dollars > 0 and spent.dollars_saved == pytest.approx(-spent.dollars)
            assert spent.requests == 0 and chat.reasons("refreshed") == ["pause"]
        else:
            assert chat.window.next_refresh() is None
        chat.clock.now = began + lifetime * 1.5
        assert (chat.talk(1).fake.received[-1].cache_read > 8000) == policy.keep_warm
        bills.append(chat.window.totals)
    warm, plain = bills
    assert warm.dollars < plain.dollars
    unmanaged = pytest.approx(plain.dollars + plain.dollars_saved, rel=0.01)
    assert warm.dollars + warm.dollars_saved == unmanaged


def test_a_refresh_is_the_last_request_with_every_setting_but_its_output():
    settings = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}
    chat = Chat(system="Be brief.", **settings).talk()
    request = {**chat.request(), "stream": True}
    sent = json.loads(json.dumps(chat.window.prepare(request).request))
    chat.window.record(chat.fake.create({**sent, "stream": False}))
    request["messages"].append({"role": "assistant", "content": "The caller goes on."})
    del sent["stream"]
    assert chat.window.next_refresh().request == {**sent, "max_tokens": 0}


def test_a_body_gives_a_body():
    chat = Chat("openai-responses", GPT, prompt_cache_key="k", prompt_cache_options={"ttl": "30m"})
    for _ in range(30):
        plan = chat.window.prepare_json(json.dumps(chat.request()).encode())
        chat.window.record(reply := chat.fake.create(plan.request))
        chat.agent.add_reply(reply)
    options = {"ttl": "30m", "prewarm": True}
    expected = {**plan.request, "prompt_cache_options": options}
    assert json.loads(chat.window.next_refresh().body) == expected


@pytest.mark.parametrize(("model", "count"), [(CLAUDE, 2), ("claude-opus-5", 1)])
def test_the_prices_set_how_many_refreshes_a_pause_gets(model, count):
    chat = Chat(model=model).talk()
    for _ in range(count):
        chat.refresh()
    assert chat.window.next_refresh() is None
    assert chat.talk(1).window.next_refresh() is not None


def test_refreshes_that_never_pay_stop_at_the_accounts_bound():
    marker = {"cache_control": {"type": "ephemeral"}}
    chat = Chat(**marker)
    for _ in range(30):
        chat.talk(1)
        while chat.window.next_refresh():
            chat.refresh()
        chat.clock.advance(minutes=120)
    totals = chat.window.totals
    assert 0 < chat.refreshes < 30
    assert 0 < -totals.dollars_saved <= 0.03 * (totals.dollars + totals.dollars_saved)


def test_a_late_refresh_is_withdrawn():
    chat = Chat().talk()
    chat.clock.advance(290)
    assert chat.window.next_refresh()
    chat.clock.advance(10)
    assert chat.window.next_refresh() is None


def test_a_refresh_that_wrote_is_the_last():
    chat = Chat().talk()
    refresh = chat.window.next_refresh()
    chat.window.record(FakeProvider("anthropic").create(refresh.request), refresh)
    assert chat.window.next_refresh() is None
    assert chat.reasons("refresh_stopped") == ["cache_was_gone"]


def test_one_shot_calls_subagents_and_requests_in_flight_get_none():
    assert Chat().talk(1).window.next_refresh() is None
    assert Chat(options={"source": "agent:search"}).talk().window.next_refresh() is None
    chat = Chat().talk()
    chat.window.prepare(chat.request())
    assert chat.window.next_refresh() is None


SCHEMA = {"format": {"type": "json_schema", "schema": {"type": "object"}}}


@pytest.mark.parametrize(
    ("format", "model", "parameters", "reason"),
    [
        ("anthropic", CLAUDE, {"thinking": {"type": "enabled"}}, "thinking_budget"),
        ("anthropic", CLAUDE, {"tool_choice": {"type": "any"}}, "forced_tool"),
        ("anthropic", CLAUDE, {"output_config": SCHEMA}, "output_format"),
        ("anthropic", "claude-opus-5-5@20260101", {}, "model"),
        ("openai-responses", "gpt-5.4", {}, "model"),
        ("openai-chat", GPT, {}, "format"),
    ],
)
def test_none_is_sent_where_it_would_be_refused(format, model, parameters, reason):
    chat = Chat(format, model, **parameters)
    for _ in range(5):
        tokens = chat.window.prepare(chat.request()).tokens
        chat.window.record(tokenweir.Usage(tokens, 5, cache_read=tokens))
        assert chat.window.next_refresh() is None
    assert chat.reasons("refresh_skipped") == [reason]


@pytest.mark.parametrize(("format", "model", "lifetime"), ROUTES)
def test_wrap_sends_them_and_then_lets_go_of_the_client(format, model, lifetime):
    chat = Chat(format, model)
    client = chat.wrapped()
    chat.talk(30, client).clock.advance(lifetime - 20)
    until(lambda: chat.reasons("refreshed"))
    assert chat.refreshes == 1 and chat.fake.refusals == 0
    chat.clock.advance(lifetime * 2)
    settle(client)
    assert chat.refreshes == 1
    pool, gone = client._tokenweir.pool, weakref.ref(client)
    del client
    gc.collect()
    assert gone() is None and pool.size == 1


@pytest.mark.parametrize(("format", "model", "lifetime"), ROUTES)
def test_an_async_client_sends_them_on_its_own_loop(format, model, lifetime):
    chat = Chat(format, model)

    async def main():
        client = tokenweir.wrap(chat.fake.async_client(), **chat.options)
        for _ in range(30):
            chat.agent.add_reply(await chat.agent.send(client, chat.request()))
        chat.clock.advance(lifetime - 20)
        await asyncio.to_thread(until, lambda: chat.reasons("refreshed"))

    asyncio.run(main())
    assert chat.refreshes == 1
    chat.clock.advance(lifetime)


@pytest.mark.parametrize("stop", ["forget", "close", "sleep", "request"])
def test_what_is_due_is_cancelled(stop):
    chat = Chat()
    client = chat.wrapped()
    chat.talk(8, client)
    if stop == "forget":
        client._tokenweir.pool.forget("anthropic", "c")
    elif stop == "close":
        client.close()
    elif stop == "request":
        client._tokenweir.pool.prepare("anthropic", chat.request(), "c")
    chat.clock.advance(3000 if stop == "sleep" else 280)
    settle(client)
    assert chat.refreshes == 0 and not chat.reasons("refresh_stopped")


@pytest.mark.parametrize(("status", "reason"), [(400, "refused"), (429, "rate_limit")])
def test_a_refusal_or_a_rate_limit_stops_them(status, reason):
    chat = Chat()
    client = chat.wrapped(max_retries=2)
    chat.talk(8, client).fake.fail(status)
    chat.clock.advance(280)
    settle(client)
    assert chat.reasons("refresh_stopped") == [reason] and chat.fake.requests == 9
    chat.talk(1, client).clock.advance(100)
    chat.talk(1, client)
    assert bool(client._tokenweir.pool._parts.warmer.jobs) == (status == 429)
    client.close()
    chat.clock.advance(4000)


def test_a_side_request_leaves_the_refresh_to_the_conversation():
    chat = Chat(system="You mend builds.", cache_control={"type": "ephemeral"})
    client = tokenweir.wrap(chat.fake.client(), **chat.options)
    for _ in range(25):
        real = chat.talk(1, client).fake.received[-1].body
        aside = [*chat.agent.messages, {"role": "user", "content": "Guess what comes next."}]
        chat.agent.send(client, {**chat.agent.request(), "messages": aside})
    chat.agent.send(client, {**chat.agent.request(), "messages": aside, "system": "Name this."})
    chat.clock.advance(280)
    until(lambda: chat.reasons("refreshed"))
    chat.clock.advance(4000)
    settle(client)
    (refresh,) = (got for got in chat.fake.received if got.is_refresh)
    assert refresh.body == {**real, "max_tokens": 0} and not refresh.cache_write


def test_a_stream_that_is_read_late_does_not_take_another_clients_refresh():
    chat = Chat()
    slow = chat.wrapped()
    other = slow.with_options(default_headers={"x-who": "other"})
    stream = slow.messages.create(**chat.talk(8, slow).request(), stream=True)
    chat.talk(1, other)
    list(stream)
    chat.clock.advance(280)
    until(lambda: chat.reasons("refreshed"))
    assert chat.fake.received[-1].headers["x-who"] == "other"
    chat.clock.advance(4000)


@pytest.mark.parametrize(("format", "model", "lifetime"), ROUTES)
def test_a_refresh_has_the_requests_headers_but_not_its_idempotency_key(format, model, lifetime):
    chat = Chat(format, model, extra_headers={"Idempotency-Key": "7", "x-team": "a"})
    chat.talk(30, chat.wrapped()).clock.advance(lifetime - 20)
    until(lambda: chat.reasons("refreshed"))
    *_, real, refresh = (got.headers for got in chat.fake.received)
    assert real["idempotency-key"] == "7" and "idempotency-key" not in refresh
    assert refresh["x-team"] == "a"
    chat.clock.advance(4000)


def test_a_subscriptions_token_is_not_kept():
    chat = Chat()
    client = chat.wrapped().with_options(auth_token="sk-ant-oat01-dummy")
    chat.talk(8, client)
    assert not client._tokenweir.pool._parts.warmer.jobs
    assert chat.reasons("refresh_skipped") == ["subscription"]


def test_with_a_shared_store_the_worker_that_served_last_refreshes():
    chat, store = Chat(), MemoryStore()
    pools = [WindowPool(store, **chat.options) for _ in range(2)]
    clients = [tokenweir.wrap(chat.fake.client(), conversation="c", pool=pool) for pool in pools]
    for client in clients * 4:
        chat.talk(2, client)
    assert all(pool._parts.warmer.jobs for pool in pools)
    chat.clock.advance(280)
    until(lambda: chat.reasons("refreshed"))
    settle(clients[0])
    assert chat.refreshes == 1
    chat.clock.advance(4000)


def test_a_real_client_refreshes_in_real_time():
    """The clock runs as the real one does, from two seconds before the refresh is due."""
    skipped = []
    chat = Chat(clock=lambda: time.time() + sum(skipped))
    with chat.fake.serve() as url:
        import anthropic

        plain = anthropic.Anthropic(api_key="dummy", base_url=url)
        client = tokenweir.wrap(plain, **chat.options)
        chat.talk(8, client)
        skipped.append(268)
        until(lambda: chat.reasons("refreshed"))
        assert chat.fake.received[-1].is_refresh and chat.fake.received[-1].cache_read > 8000
        skipped.append(4000)


def test_a_process_exits_with_a_refresh_due():
    program = """
import tokenweir
from tokenweir.testing import Agent, FakeProvider
agent = Agent("anthropic", "claude-opus-5-5")
client = tokenweir.wrap(FakeProvider("anthropic").client(), policy=tokenweir.Policy(keep_warm=True))
for turn in range(8):
    agent.add_user("word " * (10 if turn else 9000))
    agent.add_reply(agent.send(client, agent.request()))
assert client._tokenweir.pool._parts.warmer.jobs
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=50)


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        ({"x-api-key": "dummy"}, None),
        ({"authorization": "Bearer sk-ant-oat01-dummy"}, "subscription"),
        ({"x-api-key": "dummy", "x-claude-code-agent-id": "a1"}, "subagent"),
    ],
)
def test_the_proxy_refreshes_with_the_callers_key(headers, reason):
    import aiohttp

    from tokenweir.proxy import Accounts

    chat, accounts = Chat(), Accounts()
    pool = WindowPool(telemetry=accounts, **chat.options)

    async def main(upstream):
        proxy = in_this_process(upstream, pool, accounts)
        async with proxy as url, aiohttp.ClientSession(url) as client:
            for _ in range(8):
                reply = await client.post("/v1/messages", json=chat.request(), headers=headers)
                chat.agent.add_reply(await reply.json())
            while (await accounts.report(None))["tokens_billed"] < sum(
                got.tokens for got in chat.fake.received
            ):
                await asyncio.sleep(0.02)
            if not reason:
                await asyncio.to_thread(until, lambda: pool._parts.warmer.jobs)
                chat.clock.advance(280)
                await asyncio.to_thread(until, lambda: chat.reasons("refreshed"))

    with chat.fake.serve() as upstream:
        asyncio.run(asyncio.wait_for(main(upstream), 40))
    assert chat.reasons("refresh_skipped") == ([reason] if reason else [])
    assert chat.refreshes == (not reason)
    assert reason or chat.fake.received[-1].headers["x-api-key"] == "dummy"
    assert not (reason and pool._parts.warmer.jobs)
    chat.clock.advance(4000)
