"""`record`: which figures are believed, and how later counts follow from them."""

import pytest

from tests.support.conversations import Run, each_format, event_of, kinds, prose
from tokenweir import ContextWindow, Policy, count, count_request
from tokenweir.testing import FakeProvider


def unmeasured(format="anthropic", fill=0.3, limit=200_000, **options):
    """A run whose window has prepared one request and heard no usage."""
    run = Run(format, input_limit=limit, **options).grow(fill, words=limit // 40)
    run.prepare()
    return run


def record(run, tokens, **more):
    run.window.record({"input_tokens": tokens, "output_tokens": 10, **more})


def test_openai_input_already_includes_cached_tokens():
    run = unmeasured("openai-responses", 0.4, 400_000)
    record(run, 180_000, input_tokens_details={"cached_tokens": 178_000})
    assert (run.prepare().tokens, kinds(run.plans[-1])) == (180_000, [])
    assert run.window.totals.cache_hit_rate == 178 / 180


def test_anthropic_input_leaves_cached_tokens_out_and_the_figure_outlives_no_summary():
    run = unmeasured(fill=0.84)
    hidden = 180_005 - run.plans[-1].tokens
    record(run, 5, cache_read_input_tokens=178_000, cache_creation_input_tokens=2000)
    plan = run.prepare()
    assert event_of(plan, "compacted").tokens_before == 180_005
    assert plan.tokens == count_request(plan.request, "anthropic") + hidden < 60_000
    assert (kinds(run.prepare()), run.plans[-1].tokens) == ([], plan.tokens)
    record(run, 180_005)
    assert event_of(run.prepare(), "usage_distrusted").reason == "stale"


def test_impossible_zero_and_absent_figures_change_no_count():
    run = unmeasured()
    local = run.plans[-1].tokens
    for figure, reason in (300_000, "above_limit"), (0, "zero"):
        record(run, figure)
        event = event_of(run.prepare(), "usage_distrusted")
        assert (event.reason, event.figures) == (reason, {"reported": figure, "expected": local})
    for nothing in None, {}, {"usage": None}, {"type": "ping"}:
        run.window.record(nothing)
    assert [plan.tokens for plan in [*run.plans, run.prepare()]] == [local] * 4


def test_a_running_total_is_never_believed():
    run, total = unmeasured(fill=0.05), 0
    for _ in range(8):
        true = count_request(run.agent.request(), "anthropic")
        assert run.prepare().tokens == true
        record(run, total := total + true)
        run.agent.messages += [
            {"role": "assistant", "content": "Yes."},
            {"role": "user", "content": prose(99)},
        ]


def test_a_jump_is_believed_once_a_second_figure_agrees():
    run = unmeasured(fill=0.05)
    local = run.plans[-1].tokens
    record(run, local)
    record(run, local + 30_000)
    assert run.prepare().tokens == local
    record(run, local + 30_000)
    assert run.prepare().tokens == local + 30_000


def test_a_hidden_system_prompt_is_a_constant_across_clearing():
    run = unmeasured(fill=0.1, limit=100_000, policy=Policy(keep_recent=0, working_set=False))
    record(run, run.plans[-1].tokens + 25_000)
    run.clock.advance(minutes=61)
    plan = run.prepare()
    assert kinds(plan) == ["cleared"]
    assert plan.tokens == count_request(plan.request, "anthropic") + 25_000


def test_results_added_since_the_last_figure_count():
    run = unmeasured(fill=0.6, limit=20_000)
    record(run, 14_000)
    assert event_of(run.grow(0.95).prepare(), "compacted").fill_ratio_before > 1


def test_stream_events_overwrite_each_other():
    run = unmeasured(fill=0.05)
    tokens = run.plans[-1].tokens + 7
    start = {
        "type": "message_start",
        "message": {"usage": {"input_tokens": tokens, "output_tokens": 1}},
    }
    deltas = [{"output_tokens": 9}, {"input_tokens": tokens, "output_tokens": 20}]
    run.window.record([start, *({"type": "message_delta", "usage": usage} for usage in deltas)])
    assert (run.prepare().tokens, run.window.totals.tokens_billed) == (tokens, tokens)


def test_a_figure_can_be_tied_to_an_earlier_plan():
    run = unmeasured(fill=0.05)
    early, late = run.plans[-1], run.grow(0.2).prepare()
    run.window.record({"input_tokens": early.tokens + 100, "output_tokens": 1}, early)
    assert run.prepare().tokens == late.tokens + 100


@each_format
def test_sdk_replies_are_recorded(format):
    run = Run(format)
    provider = FakeProvider(format, tokenizer=lambda text: 2 * len(text))
    run.window.record(None)
    request = run.prepare().request
    run.window.record(run.agent.send(client := provider.client(), request))
    client.close()
    assert run.prepare().tokens == provider.received[-1].tokens != run.plans[0].tokens


@pytest.mark.parametrize(("model", "kept"), [("claude-opus-4-6", 600), ("claude-haiku-4-5", 0)])
@pytest.mark.parametrize("signature", ["s", "Ab3" * 1400])
def test_reasoning_is_priced_from_usage_while_the_model_keeps_it(model, kept, signature):
    def after(thinking, *later):
        window, messages = ContextWindow("anthropic"), [{"role": "user", "content": "Go."}]
        tokens = window.prepare({"model": model, "messages": messages}).tokens
        details = {"output_tokens_details": {"thinking_tokens": 600}}
        window.record({"input_tokens": tokens, "output_tokens": 650, **details})
        call = {"type": "tool_use", "id": "a", "name": "shell", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "a", "content": "ok"}
        messages += [{"role": "assistant", "content": [*thinking, call]}]
        messages += [{"role": "user", "content": [result]}, *later]
        plan = window.prepare({"model": model, "messages": messages})
        assert not plan.estimated
        return plan.tokens

    thinking = [{"type": "thinking", "thinking": "", "signature": signature}]
    next_turn = {"role": "assistant", "content": "Done."}, {"role": "user", "content": "More."}
    assert after(thinking) - after([]) == 600
    assert after(thinking, *next_turn) - after([], *next_turn) == kept


def test_the_ratio_of_an_unknown_vocabulary_is_learnt():
    run = Run("openai-chat", "local-llama", input_limit=100_000)
    run.provider = FakeProvider(
        "openai-chat", input_limit=10**6, tokenizer=lambda text: count(text, "o200k_base") * 3 // 2
    )
    plan = run.loop(5).loop(1, words=20_000).prepare()
    assert plan.estimated and plan.tokens == pytest.approx(
        run.provider.check(plan.request), rel=0.05
    )


def test_another_vocabulary_drops_the_old_figure():
    run = unmeasured(fill=0.05)
    record(run, 50_000)
    run.agent.parameters["model"] = "claude-opus-4-7"
    assert run.prepare().tokens == count_request(run.agent.request(), "anthropic")


def test_a_history_on_the_server_is_counted_from_usage_and_never_edited():
    window = ContextWindow("openai-responses", input_limit=10_000)
    window.prepare({"model": "gpt-5", "input": "Hello."})
    window.record({"input_tokens": 8000, "output_tokens": 500})
    for n, held in enumerate([8500, 10_500]):
        request = {"model": "gpt-5", "previous_response_id": f"resp_{n}", "input": prose(1000)}
        for plan in window.prepare(request), window.prepare(request):
            assert (plan.request, plan.events) == (request, ())
            assert plan.tokens == pytest.approx(held + 1000, abs=10)
        assert "server" in plan.warning
        window.record({"input_tokens": 9600, "output_tokens": 900})
