"""Edits on Claude models that bind thinking to the history before it."""

import pytest

from tests.support.conversations import (
    BOUND_CLAUDE,
    UNBOUND_CLAUDE,
    Run,
    event_of,
    is_cleared,
    kinds,
    results_in,
)
from tokenweir import ContextWindow, Policy
from tokenweir.testing import ProviderError

ADAPTIVE = {"thinking": {"type": "adaptive"}}
BINDING_BETA = "thinking-binding-controls-2026-08-01"


def thinking_in(messages):
    lists = (m["content"] for m in messages if isinstance(m["content"], list))
    return [block for blocks in lists for block in blocks if block["type"] == "thinking"]


def thinking_run(model=BOUND_CLAUDE, steps=8, parameters=ADAPTIVE, **options):
    return Run(model=model, parameters=parameters, **options).loop(steps, thinking="Let me see.")


def test_between_turns_stale_thinking_goes_for_good_and_new_thinking_stays():
    run = thinking_run()
    run.finish("Next.", thinking="Done, I think.")
    run.clock.advance(minutes=61)
    plan = run.prepare()
    assert kinds(plan) == ["cleared", "thinking_removed"]
    assert (thinking_in(run.sent()), "extra_headers" in plan.request) == ([], False)
    run.loop(2, thinking="Anew.").restart()
    run.prepare()
    assert [block["thinking"] for block in thinking_in(run.sent())] == ["Anew."] * 2


def test_thinking_that_is_not_bound_stays():
    run = thinking_run(UNBOUND_CLAUDE)
    run.clock.advance(minutes=61)
    assert kinds(run.prepare()) == ["cleared"]
    assert thinking_in(run.sent()) == thinking_in(run.messages)


@pytest.mark.parametrize("policy", [Policy(), Policy(clear_after_results=2)])
def test_an_open_loop_keeps_its_reasoning_when_only_money_is_at_stake(policy):
    run = thinking_run(steps=12, policy=policy)
    run.clock.advance(minutes=61)
    run.prepare()
    assert {kind for plan in run.plans for kind in kinds(plan)} <= {"clearing_deferred"}


@pytest.mark.parametrize("policy", [Policy(), Policy.classic()])
@pytest.mark.parametrize("parameters", [ADAPTIVE, {}, {"extra_body": ADAPTIVE}])
def test_under_pressure_an_open_loop_asks_the_provider_to_drop(policy, parameters):
    run = thinking_run(steps=40, parameters=parameters, policy=policy, input_limit=10_000)
    first = next(at for at, plan in enumerate(run.plans) if plan.events)
    assert event_of(run.plans[first], "thinking_removed").reason == "dropped_by_provider"
    assert all(BINDING_BETA in str(plan.request["extra_headers"]) for plan in run.plans[first:])
    assert run.provider.received[-1].dropped_thinking


def test_the_sdk_takes_the_added_parameters_beside_the_callers_own():
    run = thinking_run(steps=30, input_limit=8000)
    client, request = run.provider.client(), run.agent.request()
    client.messages.create(**run.window.prepare(request).request)
    own = {"betas": ["one"], "extra_headers": {"Anthropic-Beta": "two", "x-own": "1"}}
    client.beta.messages.create(**run.window.prepare(request | own).request)
    assert run.provider.received[-1].betas == {"one", "two", BINDING_BETA}
    assert own["extra_headers"] == {"Anthropic-Beta": "two", "x-own": "1"}


def test_turning_thinking_off_removes_what_the_provider_was_dropping():
    run = thinking_run(steps=30, input_limit=8000)
    run.agent.parameters["thinking"] = {"type": "disabled"}
    plan = run.prepare()
    assert (plan.request["thinking"], thinking_in(run.sent())) == ({"type": "disabled"}, [])


def test_the_server_can_clear_inside_an_open_loop_and_keeps_the_cache():
    run = thinking_run(
        steps=12, policy=Policy(working_set=False, clear_on_server=True, break_even=False)
    )
    run.clock.advance(minutes=6)
    run.loop(3, thinking="Still here.")
    assert kinds(run.plans[-3]) == ["cleared"]
    assert not any(map(is_cleared, results_in(run.sent())))
    before, last = list(run.provider.received)[-2:]
    assert (before.cleared, last.cleared, last.dropped_thinking) == (7, 7, 0)
    assert last.cache_read == pytest.approx(before.tokens, abs=10)
    assert run.plans[-1].tokens == pytest.approx(last.tokens, rel=0.01)


def test_a_summary_inside_a_loop_keeps_the_opening_thinking():
    run = Run(parameters={"thinking": {"type": "enabled", "budget_tokens": 1024}})
    run.loop(1, thinking="The plan.").loop(10)
    assert kinds(run.compact()) == ["compacted"]
    assert run.sent()[3:5] == run.messages[1:3]
    assert len(run.sent()) < 12


def test_thinking_is_repaired_after_the_state_of_an_edited_conversation_is_lost():
    run = thinking_run()
    run.finish("Next.")
    run.clock.advance(minutes=61)
    run.loop(2, thinking="After the edit.")
    window = ContextWindow("anthropic")
    with pytest.raises(ProviderError, match="bound to a different") as refusal:
        run.provider.create(window.prepare(run.agent.request()).request)
    with pytest.raises(ProviderError):
        window.recover(refusal.value)
    assert kinds(run.checked(window.repair_thinking(refusal.value))) == ["thinking_removed"]


def test_claude_behind_chat_loses_the_thinking_that_an_edit_invalidates():
    run = Run("openai-chat").loop(8)
    run.finish("Next.")
    thought = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}]
    messages = [
        {**message, "thinking_blocks": thought} if message["role"] == "assistant" else message
        for message in run.messages
    ]
    window = ContextWindow("openai-chat", policy=Policy.classic(), clock=run.clock)
    request = {"model": BOUND_CLAUDE, "messages": messages}
    window.prepare(request)
    run.clock.advance(minutes=61)
    plan = window.prepare(request)
    assert kinds(plan) == ["cleared", "thinking_removed"]
    assert "signature" not in str(plan.request)


def test_reasoning_that_openai_drops_after_an_edit_is_not_counted():
    run = Run("openai-responses", "gpt-6.2-sol").loop(9, thinking="Think it over. " * 150)
    run.clock.advance(minutes=61)
    plan = run.prepare()
    assert "cleared" in kinds(plan)
    assert plan.tokens == pytest.approx(run.provider.check(plan.request), rel=0.1)
