"""The account's rules, one by one. `test_bill.py` holds them all against generated hosts."""

import json
import logging

import pytest

import tokenweir
from tests.support.conversations import prose
from tokenweir import ContextWindow, Policy, Usage, WindowPool
from tokenweir.testing import Agent, Call, FakeClock, FakeProvider, Reply

SONNET, PRICE = "claude-sonnet-4-5", 3e-6
LOOK = Reply(calls=[Call("shell", {"command": "make test"})])


def is_marked(request):
    return any(key in json.dumps(request) for key in ("cache_control", "cache_breakpoint"))


def agent_at_work(format="anthropic", model=SONNET, words=6000, seed=0, **parameters):
    agent = Agent(format, model, **parameters)
    agent.add_user(prose(words, seed))
    return agent


def step(agent, fake, send, words=200):
    fake.queue(LOOK)
    agent.add_reply(send(agent.request()))
    agent.add_results(prose(words, len(agent.messages)))
    return fake.received[-1]


def through(manager, fake, format="anthropic"):
    def send(request):
        if isinstance(manager, WindowPool):
            call = manager.prepare(format, request)
            call.record(reply := call.send(fake.create))
        else:
            manager.record(reply := fake.create(manager.prepare(request).request))
        return reply

    return send


def test_dollars_are_none_while_the_price_is_unknown():
    window = ContextWindow("openai-chat")
    assert window.totals.dollars is None
    window.prepare(agent_at_work("openai-chat", "house-model").request())
    window.record(Usage(6000, 10))
    assert (window.totals.dollars, window.totals.dollars_saved) == (None, None)


def test_each_kind_of_write_has_its_price_and_a_stream_is_billed_once():
    window = ContextWindow("anthropic", policy=Policy.off())
    window.prepare(agent_at_work().request())
    usage = {
        "input_tokens": 10,
        "cache_read_input_tokens": 0,
        "cache_creation_input_tokens": 101_000,
    }
    split = {"ephemeral_1h_input_tokens": 1000, "ephemeral_5m_input_tokens": 100_000}
    window.record(
        {"type": "message_start", "message": {"usage": {**usage, "cache_creation": split}}}
    )
    window.record({"type": "message_delta", "usage": {**usage, "output_tokens": 9}})
    assert window.totals.dollars == pytest.approx(127_010 * PRICE)
    assert window.totals.dollars_saved == 0


def test_a_stream_that_opens_with_zeros_has_the_same_totals():
    system = [{"type": "text", "text": prose(5000), "cache_control": {"type": "ephemeral"}}]
    zeros = {"input_tokens": 0, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    totals = []
    for openings in [], [{"type": "message_start", "message": {"usage": zeros}}]:
        fake, window = FakeProvider("anthropic"), ContextWindow("anthropic")
        agent = agent_at_work(system=system)
        for _ in range(4):
            agent.add_reply(reply := fake.create(window.prepare(agent.request()).request))
            agent.add_user("And then?")
            for report in *openings, reply:
                window.record(report)
        totals.append((window.totals.dollars, window.totals.dollars_saved))
    assert totals[0] == totals[1] and totals[0][1] > 0


def test_every_pass_of_a_call_is_billed():
    window = ContextWindow("anthropic", policy=Policy.off())
    window.prepare(agent_at_work().request())
    passes = [{"type": "message", "input_tokens": tokens} for tokens in (7000, 9000)]
    window.record({"usage": {"input_tokens": 16_000, "output_tokens": 5, "iterations": passes}})
    assert window.totals.dollars == pytest.approx(16_000 * PRICE)


def test_a_loss_shows_as_a_loss_and_outlasts_a_restore():
    fake, window = FakeProvider("anthropic"), ContextWindow("anthropic")
    request = window.prepare(agent_at_work().request()).request
    window = ContextWindow("anthropic", state=json.loads(json.dumps(window.state())))
    window.record(fake.create(request))
    surcharge = 0.25 * fake.received[-1].cache_write * PRICE
    assert surcharge > 0 and window.totals.dollars_saved == pytest.approx(-surcharge)
    restored = ContextWindow("anthropic", state=window.state()).totals
    assert (restored.dollars, restored.dollars_saved) == (
        window.totals.dollars,
        window.totals.dollars_saved,
    )


def test_nothing_is_claimed_for_a_history_that_could_not_have_been_sent():
    fake, window = FakeProvider("anthropic"), ContextWindow("anthropic", input_limit=20_000)
    agent, send = agent_at_work(words=500), through(window, fake)
    for _ in range(30):
        step(agent, fake, send, 1500)
    before = window.totals
    for _ in range(10):
        step(agent, fake, send, 1500)
    added = window.totals - before
    assert added.tokens_saved > 100_000 and added.dollars > 0 and added.dollars_saved == 0


def test_a_shadow_gives_the_saving_that_its_policy_would_have_made():
    totals = []
    for is_shadow in True, False:
        fake, window = (
            FakeProvider("anthropic"),
            ContextWindow("anthropic", policy=Policy(shadow=is_shadow)),
        )
        agent = agent_at_work()
        marked = [is_marked(step(agent, fake, through(window, fake)).body) for _ in range(20)]
        assert any(marked) != is_shadow
        totals.append(window.totals)
    shadow, real = totals
    assert shadow.dollars == pytest.approx(real.dollars + real.dollars_saved, rel=0.01)
    assert shadow.dollars_saved == pytest.approx(real.dollars_saved, rel=0.03)


def test_writes_that_are_never_read_stop():
    window, agent, writes = ContextWindow("anthropic"), agent_at_work(), []
    for _ in range(60):
        # As behind a gateway that sends each request to another account.
        fake = FakeProvider("anthropic")
        writes.append(step(agent, fake, through(window, fake)).cache_write > 0)
    assert writes[0] and sum(writes) <= 6


def test_one_shot_calls_do_not_cost_an_agent_its_cache():
    fake, agent = FakeProvider("anthropic"), agent_at_work()
    send = through(WindowPool(), fake)
    for seed in range(30):
        send(agent_at_work(seed=seed + 1, tools=["extract"]).request())
    assert sum(got.cache_write > 0 for got in fake.received) == 2
    got = [step(agent, fake, send) for _ in range(4)]
    assert all(each.cache_read > 0.9 * each.tokens for each in got[1:])


def test_a_route_with_no_cover_left_marks_what_it_can_afford():
    fake, send = (fake := FakeProvider("anthropic")), through(WindowPool(), fake)
    for seed in range(3):
        send(agent_at_work(words=1500, seed=seed, tools=[f"tool_{seed}"]).request())
    agent = agent_at_work(words=2000, seed=9)
    for _ in range(20):
        agent.add_reply({"role": "assistant", "content": [{"type": "text", "text": "Yes."}]})
        agent.add_user(prose(1000, len(agent.messages)))
    got = [step(agent, fake, send) for _ in range(10)]
    first = next(each for each in got if each.cache_write)
    assert first.cache_write < first.tokens / 2 and got[-1].cache_read > 0.9 * got[-1].tokens


def test_a_refused_marker_is_left_off_the_whole_route_for_an_hour():
    clock = FakeClock()
    fake = FakeProvider("anthropic", markers="refuse", clock=clock)
    send = through(WindowPool(clock=clock), fake)
    for seed in range(3):
        step(agent_at_work(seed=seed, tools=[f"tool_{seed}"]), fake, send)
    assert fake.refusals == 1
    clock.advance(minutes=61)
    step(agent_at_work(seed=5), fake, send)
    assert fake.refusals == 2


def test_a_window_recovers_from_a_refused_marker():
    fake, window = FakeProvider("anthropic", markers="refuse"), ContextWindow("anthropic")
    with pytest.raises(Exception, match="cache_control") as refused:
        fake.create(window.prepare(agent_at_work().request()).request)
    plan = window.recover(refused.value)
    assert [event.kind for event in plan.events] == ["markers_refused"]
    assert fake.create(plan.request) and not is_marked(plan.request)


@pytest.mark.parametrize("faults", [[400], [400, 400]])
def test_a_refusal_that_names_no_cause_is_blamed_on_markers_only_if_that_mends_it(faults, caplog):
    caplog.set_level(logging.CRITICAL)
    fake, agent = FakeProvider("anthropic"), agent_at_work()
    client = tokenweir.wrap(fake.client(), conversation="c")
    fake.fail(*faults)
    if len(faults) == 2:
        with pytest.raises(Exception, match="400"):
            agent.send(client, agent.request())
    got = [step(agent, fake, lambda request: agent.send(client, request)) for _ in range(2)]
    assert is_marked(got[-1].body) == (len(faults) == 2)


@pytest.mark.parametrize("format", ["openai-responses", "openai-chat"])
def test_an_explicit_breakpoint_keeps_what_comes_before_the_next_edit(format):
    clock, reads = FakeClock(), []
    fake = FakeProvider(format, clock=clock)
    policy = Policy(clear_after_results=12, break_even=False, keep_recent=2)
    window, agent = (
        ContextWindow(format, policy=policy, clock=clock),
        agent_at_work(format, "gpt-5.6"),
    )
    for _ in range(70):
        clearings = window.totals.clearings
        got = step(agent, fake, through(window, fake, format), 600)
        reads += [got.cache_read] * (window.totals.clearings - clearings)
    assert len(reads) >= 3 and all(read > 6000 for read in reads[1:])


def warm_edits(agent, steps=110):
    """For each edit of a warm cache, after a cold one: what it was to cost, and its usage."""
    clock, edits, events = FakeClock(), [], []
    fake = FakeProvider("anthropic", clock=clock)
    window = ContextWindow("anthropic", clock=clock, on_event=events.append, input_limit=10**6)
    for at in range(steps):
        clock.advance(400 if at == 50 else 5)
        got = step(agent, fake, through(window, fake), 900)
        edits += [(e.figures["rewrite_cost"], got) for e in events if e.reason == "break_even"]
        events.clear()
    return edits


@pytest.mark.parametrize("own", [1, 3, 4])
def test_an_edit_counts_only_on_a_marker_that_had_a_slot(own):
    marker = {"type": "ephemeral"}
    rules = [
        {"type": "text", "text": f"Rule {n}.", "cache_control": marker} for n in range(own - 1)
    ]
    edits = warm_edits(agent_at_work(words=20_000, system=rules or "Hi.", cache_control=marker))
    assert edits
    for expected, got in edits:
        assert (1.25 - 0.1) * got.cache_write < expected + 10_000


def test_a_result_that_must_stay_does_not_hold_the_marker_back():
    agent, fake = agent_at_work(words=50), FakeProvider("anthropic")
    agent.add_reply(fake.queue(Reply(calls=[Call("pay", {})])) or fake.create(agent.request()))
    agent.add_results(prose(20_000, 1))
    assert warm_edits(agent)[-1][1].cache_read > 20_000


@pytest.mark.parametrize(
    "model",
    [
        "us.amazon.nova-pro-v1:0",
        "us.anthropic.claude-3-5-haiku-20241022-v1:0",
        "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3",
    ],
)
def test_bedrocks_other_models_get_a_cache_point(model):
    fake, window = FakeProvider("bedrock-converse"), ContextWindow("bedrock-converse")
    agent = agent_at_work("bedrock-converse", model)
    got = [step(agent, fake, through(window, fake)) for _ in range(5)]
    assert all(each.cache_read > 5000 for each in got[1:])


@pytest.mark.parametrize(
    ("model", "is_cached"), [("claude-opus-5", True), ("claude-opus-4-6", False)]
)
def test_the_smallest_cached_prefix_is_the_models(model, is_cached):
    plan = ContextWindow("anthropic").prepare(agent_at_work(model=model, words=300).request())
    assert 512 < plan.tokens < 4096 and is_marked(plan.request) == is_cached


def test_many_equal_calls_in_flight_are_each_billed():
    fake, window = FakeProvider("anthropic"), ContextWindow("anthropic", policy=Policy.off())
    plans = [window.prepare(agent_at_work().request()) for _ in range(40)]
    for plan in plans:
        window.record(fake.create(plan.request), plan)
    assert window.totals.dollars == pytest.approx(40 * fake.received[-1].tokens * PRICE)
    assert window.totals.dollars_saved == 0
