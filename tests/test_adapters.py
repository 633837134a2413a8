"""What every adapter promises, through each framework's real loop and model classes."""

import itertools
import json
import re
from contextlib import ExitStack

import pytest

from tests.support import hosts
from tests.support.hosts import OWN_BETA, SYSTEM, Run, quoted, shell
from tokenweir import Policy
from tokenweir.summarizers import ModelSummarizer
from tokenweir.testing import Call, FakeProvider, Reply

FORMATS = ("anthropic", "openai-chat", "openai-responses")
HOSTS = {
    hosts.LangChain: FORMATS,
    hosts.PydanticAI: FORMATS,
    hosts.OpenAIAgents: FORMATS,
    hosts.LiteLLM: FORMATS[:2],
}


def routes(*modes, formats=FORMATS):
    found = [
        pytest.param((host, format, mode), id=f"{host.__name__}-{format}-{mode}")
        for host, own in HOSTS.items()
        for format, mode in itertools.product(own, modes)
        if format in formats
        and not (mode == "sync" and host in (hosts.PydanticAI, hosts.OpenAIAgents))
    ]
    return pytest.mark.parametrize("route", found)


@pytest.fixture
def start(route):
    with ExitStack() as stack:
        yield lambda **options: Run(route, stack, **options)


@routes("sync", "async", "stream")
def test_both_tiers_fire_and_every_request_is_valid(start):
    run = start()
    run.clear()
    stored = repr(run.task("upstream", 10))
    assert "Survey upstream." in run.sent
    assert "<earlier_conversation>" in run.sent
    assert run.sent.count(SYSTEM) == 1
    run.task("downstream", 1)

    assert run.fake.refusals == 0
    assert run.kinds.index("cleared") < run.kinds.index("compacted")
    assert not {"prefix_changed", "usage_distrusted", "state_discarded"} & set(run.kinds)
    assert "first-0-0: gauge 39" in stored
    assert "recall ref" not in stored
    assert "earlier_conversation" not in stored
    assert run.window.totals.requests == run.fake.requests
    assert run.window.totals.tokens_billed == sum(each.tokens for each in run.fake.received)


@routes("async", formats=["anthropic"])
def test_what_bound_thinking_needs_reaches_anthropic(start):
    run = start()
    run.task("upstream", 10)
    last = run.fake.received[-1]
    assert run.fake.refusals == 0
    assert last.body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert {"thinking-binding-controls-2026-08-01", OWN_BETA} <= last.betas
    assert last.dropped_thinking
    assert last.body["thinking"].items() >= hosts.THINKING.items()


@routes("async", formats=["anthropic"])
def test_anthropic_can_do_the_clearing(start):
    run = start(policy=Policy(working_set=False, clear_on_server=True, keep_recent=1))
    run.task("first", 4)
    run.clock.advance(minutes=61)
    run.task("later", 0)
    assert run.fake.received[-1].cleared == 4
    assert quoted(shell("first-0-0")) in run.sent


@routes("async")
def test_counts_are_near_the_providers_without_its_usage(start):
    run = start()
    run.task("first", 4)
    local = run.window._engine.status.tokens
    assert local == pytest.approx(run.fake.received[-1].tokens, rel=0.04)


@routes("async", "stream")
def test_an_overflow_is_recovered_from(start):
    run = start(input_limit=100_000)
    assert "Done." in repr(run.task("upstream", 10)[-1])
    assert run.fake.refusals == run.kinds.count("limit_learned") == 1


@routes("async", formats=FORMATS[:1])
def test_other_errors_reach_the_host(start):
    run = start()
    run.fake.fail(403)
    with pytest.raises(Exception, match="Try again later"):
        run.task("first", 0)
    assert run.fake.requests == 1


@routes("async", "stream", formats=FORMATS[::2])
def test_recall_gives_an_original_to_its_own_conversation_only(start):
    run = start()
    ref = run.clear()
    original = quoted(shell("first-0-0"))
    assert original not in run.sent

    run.fake.queue(Reply(calls=[Call("recall", {"ref": ref})], thinking="Fetch it."))
    run.host.ask("Survey first.", "second")
    assert original not in run.sent
    assert "holds nothing" in run.sent

    run.fake.queue(Reply(calls=[Call("recall", {"ref": ref})], thinking="Fetch it."))
    run.host.ask("Show me the first reading.")
    assert original in run.sent
    assert run.fake.refusals == 0


@routes("async", formats=FORMATS[:1])
def test_conversations_that_begin_alike_stay_apart(start):
    run = start()
    for name, conversation in itertools.product(("one", "two"), ("north", "south")):
        run.task(name, 5, conversation, note=f"-{conversation}")
        assert {*re.findall("north|south", run.sent)} == {conversation}
    assert "<earlier_conversation>" in run.sent
    assert run.fake.refusals == 0


@routes("async")
def test_large_arguments_can_be_cleared_too(start):
    run = start(policy=Policy(working_set=False, shrink_arguments=True, keep_recent=1))
    script = " ".join(f"word{n}" for n in range(600))
    run.fake.queue(Reply(calls=[Call("recall", {"ref": script})]))
    run.task("first", 2)
    run.clock.advance(minutes=61)
    stored = run.task("later", 0)
    assert "[cleared: recall arguments" in run.sent
    assert script not in run.sent
    assert script in repr(stored)
    assert run.fake.refusals == 0


@routes("async", formats=FORMATS[:1])
def test_a_request_that_is_always_refused_ends_in_an_error(start):
    run = start(provider_limit=10)
    with pytest.raises(Exception, match="too long"):
        run.task("first", 0)
    assert run.fake.requests <= 4


@routes("async", formats=FORMATS[:1])
def test_thinking_is_repaired_after_the_state_is_lost(start):
    run = start()
    run.clear()
    pool = run.host.adapter.pool
    run.window.restore(pool._parts.new_window("anthropic", "main").state())
    run.task("last", 1)
    assert run.fake.refusals == 1
    assert run.fake.received[-1].refusal is None


@routes("async", formats=FORMATS[:2])
def test_a_model_writes_the_summary(route, start):
    writer = FakeProvider(route[1], "The gauges were read.")
    run = start(summarizer=ModelSummarizer(writer.async_client(), hosts.MODELS[route[1]]))
    run.task("upstream", 10)
    assert "The gauges were read." in run.sent
    assert "upstream-0-0: gauge 39" in json.dumps(writer.received[0].body)
    assert run.fake.refusals == 0
    assert "compaction_failed" not in run.kinds
