"""Shapes that real hosts produce and plain tool loops do not."""

import json

import pytest

from tests.support.conversations import (
    BOUND_CLAUDE,
    TASK,
    Run,
    event_of,
    is_cleared,
    kinds,
    prose,
    ref_in,
    results_in,
    screenshot,
)
from tokenweir import ContextWindow, Policy, count_request
from tokenweir.testing import FakeProvider, ProviderError, Reply

ADAPTIVE = {"thinking": {"type": "adaptive"}}
LONG = prose(3000)


def user(content):
    return {"role": "user", "content": content}


@pytest.mark.parametrize(
    "block",
    [
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": LONG}},
        {
            "type": "search_result",
            "source": "s",
            "title": "t",
            "content": [{"type": "text", "text": LONG}],
        },
    ],
    ids=["document", "search result"],
)
def test_text_inside_other_blocks_is_cleared_shortened_and_recalled(block):
    run = Run()
    run.call([block])
    run.loop(5).clock.advance(minutes=61)
    assert LONG in run.window.recall_page(event_of(run.prepare(), "cleared").refs[0], length=10**6)
    tight = Run(input_limit=2500)
    tight.call([block])
    tight.prepare()
    assert results_in(tight.sent())[0].endswith(LONG[-1000:])


def test_shortening_keeps_the_attachments_that_fit():
    images = [screenshot(100, n) for n in range(60)]
    run = Run(input_limit=4000)
    run.call([{"type": "text", "text": prose(9000)}, *images])
    (ref,) = event_of(run.prepare(), "shortened").refs
    text, *kept = results_in(run.sent())[0]
    assert 5 < len(kept) < 60 and kept == images[: len(kept)] and ref_in(text["text"]) == ref
    run.loop(5, words=2).clock.advance(minutes=61)
    assert event_of(run.prepare(), "cleared").refs == (ref,)
    assert run.window.recall(ref)[1:] == images


def test_a_prefill_does_not_make_results_seen():
    run = Run(model="claude-haiku-4-5")
    run.call(*(prose(300, n) for n in range(9)))
    run.messages.append({"role": "assistant", "content": "{"})
    run.clock.advance(minutes=61)
    run.prepare()
    assert not any(map(is_cleared, results_in(run.sent())))


@pytest.mark.parametrize("content", ["<reminder>Mind the list.</reminder>", [screenshot(100, 0)]])
def test_what_a_host_adds_inside_a_loop_does_not_displace_the_task(content):
    run = Run().loop(3)
    run.messages.append(user(content))
    run.loop(12).compact()
    assert run.sent()[2:4] == [user(TASK), user(content)]


def test_a_superseded_request_gives_way_when_it_cannot_fit():
    run = Run()
    run.messages[0] = user(prose(30_000))
    run.loop(3).messages[-1]["content"].append({"type": "text", "text": "Forget that; do B."})
    run.window = ContextWindow("anthropic", input_limit=20_000)
    assert run.prepare().fill < 0.5 and run.sent()[-1] is run.messages[-1]


def test_a_request_in_several_messages_stays_whole():
    run = Run(input_limit=10_000)
    run.messages[:0] = [user(prose(4400, n)) for n in range(2)]
    assert run.prepare().fill > 0.87 and run.sent() == run.messages


def test_a_huge_opening_call_does_not_strand_the_loop():
    run = Run(parameters=ADAPTIVE)
    run.call("ok", arguments={"text": prose(30_000)}, thinking="Write it.")
    run.loop(5, thinking="Check it.")
    run.window = ContextWindow("anthropic", input_limit=20_000)
    assert run.prepare().fill < 0.5


@pytest.mark.parametrize("pinned", [False, True])
def test_a_signed_block_never_stands_behind_our_summary(pinned):
    run = Run(parameters=ADAPTIVE).loop(10, thinking="Hm.")
    block = {"type": "compaction", "content": "It began so.", "signature": "signed"}
    del run.messages[0]
    run.messages[0]["content"].insert(0, block)
    if pinned:
        run.window.pin(run.messages[0])
    assert "compacted" in kinds(run.compact())
    assert (run.sent()[0] == run.messages[0]) is pinned and "It began so." in json.dumps(run.sent())


def test_the_last_sealed_summary_and_loaded_tools_outlive_a_digest():
    sealed = [{"type": "compaction", "encrypted_content": f"{n}" * 4000} for n in range(3)]
    tool = {"type": "function", "name": "t", "description": LONG, "parameters": {}}
    loaded = {"type": "additional_tools", "role": "developer", "tools": [tool]}
    run = Run("openai-responses").loop(6)
    run.messages[1:1] = [*sealed, loaded]
    sent = run.sent(run.window.compact(run.agent.request()))
    assert [item for item in sent if item in [*sealed, loaded]] == [sealed[-1], loaded]


def test_a_message_of_only_thinking_keeps_its_place():
    run = Run(model=BOUND_CLAUDE, parameters=ADAPTIVE).loop(8)
    run.messages.append({"role": "system", "content": "Be brief."})
    run.reply(Reply(thinking="Hm."))
    run.agent.add_user("Go on.")
    run.clock.advance(minutes=61)
    assert kinds(run.prepare()) == ["cleared", "thinking_removed"]
    assert [message["role"] for message in run.sent()[-3:]] == ["system", "assistant", "user"]


def test_an_edit_made_for_another_model_still_unbinds_thinking():
    run = Run(model=BOUND_CLAUDE, parameters=ADAPTIVE).loop(12, thinking="Hm.")
    run.agent.parameters["model"] = "claude-sonnet-4-5"
    run.compact()
    run.restart()
    run.agent.parameters["model"] = BOUND_CLAUDE
    assert kinds(run.prepare()) == ["thinking_removed"]


def test_a_model_that_does_not_bind_gets_no_thinking_parameter():
    run = Run(model=BOUND_CLAUDE).loop(12, thinking="Hm.")
    assert "thinking" in run.compact().request
    run.agent.parameters["model"] = "claude-haiku-4-5"
    assert "thinking" not in run.prepare().request


def test_too_many_bytes_of_text_are_summarised():
    run = Run().loop(20)
    run.provider = FakeProvider("anthropic", max_request_bytes=8000)
    run.window.policy = Policy(max_request_bytes=8000, pressure_clearing=False)
    assert kinds(run.prepare()) == ["compacted"]


def test_a_learnt_window_follows_the_requested_output():
    run = Run(parameters={"max_tokens": 170_000}).loop(10, words=4000)
    error = ProviderError(400, {"message": "exceed context limit: 41000 + 170000 > 200000"})
    assert run.window.recover(error).input_limit == 30_000
    run.agent.parameters["max_tokens"] = 1000
    assert run.prepare().input_limit == 199_000


def test_what_a_remote_file_cost_goes_when_it_is_cleared():
    run = Run().loop(1)
    run.call([{"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}}])
    run.provider = FakeProvider("anthropic")
    run.prepare()
    run.window.record({"input_tokens": 180_000, "output_tokens": 5})
    assert run.prepare().tokens == 180_000
    run.messages.extend([{"role": "assistant", "content": "Read."}, user("Go on.")])
    run.window.policy = Policy(working_set=False, keep_recent=0)
    run.clock.advance(minutes=61)
    assert run.prepare().tokens == count_request(run.plans[-1].request, "anthropic")


@pytest.mark.parametrize(
    "usage", [{"output_tokens": 60_000}, {"output_tokens": 2**62}, {"input_tokens": 2**62}]
)
def test_impossible_figures_reach_neither_counts_nor_state(usage):
    run = Run(parameters=ADAPTIVE)
    run.call("ok", thinking="Hm.")
    run.window.record({"input_tokens": run.plans[-1].tokens, "output_tokens": 50, **usage})
    run.restart()
    assert run.prepare().tokens < 2000
