import copy
import json

import pytest

from tests.support.agents import Run
from tokenweir import ContextWindow, InvalidRequest, Policy, Usage, count_request
from tokenweir._core import sniff
from tokenweir._usage import usages_in

FORMAT = "bedrock-converse"
MODEL = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
POINT = {"cachePoint": {"type": "default"}}
SPEC = {"name": "shell", "description": "Runs it.", "inputSchema": {"json": {"type": "object"}}}


def loop(turns, model=MODEL, opening=()):
    messages = [{"role": "user", "content": [{"text": "Mend the build."}]}]
    for n in range(turns):
        use = {"toolUseId": f"t{n}", "name": "shell", "input": {"command": f"ls {n}"}}
        result = {"toolUseId": f"t{n}", "content": [{"text": f"{n} " * 900}], "status": "error"}
        messages += [
            {"role": "assistant", "content": [*opening, {"toolUse": use}]},
            {"role": "user", "content": [{"toolResult": result}]},
        ]
    return {
        "modelId": model,
        "system": [{"text": "You mend builds."}],
        "toolConfig": {"tools": [{"toolSpec": SPEC}]},
        "messages": messages,
    }


def cleared(request):
    """The plan after a pause that clears all but the last five results."""
    now = [0]
    window = ContextWindow(FORMAT, policy=Policy.classic(), clock=lambda: now[0])
    window.prepare(request)
    now[0] += 7200
    return window.prepare(request)


def test_claude_costs_the_same_as_in_its_own_format():
    tool = {"name": "shell", "description": "Runs it.", "input_schema": {"type": "object"}}
    use = {"type": "tool_use", "id": "t0", "name": "shell", "input": {"command": "ls 0"}}
    result = {"type": "tool_result", "tool_use_id": "t0", "content": "0 " * 900, "is_error": True}
    messages = [
        {"role": "user", "content": "Mend the build."},
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [result]},
    ]
    native = {"model": MODEL, "system": "You mend builds.", "tools": [tool], "messages": messages}
    assert count_request(loop(1), FORMAT) == count_request(native, "anthropic")


def test_cache_points_cost_nothing_and_moving_them_keeps_the_prefix():
    window, marked = ContextWindow(FORMAT), loop(2)
    for blocks in marked["system"], marked["toolConfig"]["tools"], marked["messages"][0]["content"]:
        blocks.append(copy.deepcopy(POINT))
    first = window.prepare(marked)
    assert first.tokens == count_request(loop(2), FORMAT)
    assert window.prepare(loop(3)).events == ()


def test_a_cleared_result_keeps_its_status_and_the_cache_point_behind_it():
    request = loop(8)
    request["messages"][2]["content"].append(POINT)
    result, point = cleared(request).request["messages"][2]["content"]
    assert (point, result["toolResult"]["status"]) == (POINT, "error")
    [block] = result["toolResult"]["content"]
    assert len(block["text"]) < 200


def test_an_open_loop_asks_bedrock_to_drop_reasoning_that_an_edit_unbound():
    thought = {"reasoningContent": {"reasoningText": {"text": "Look.", "signature": "c2ln"}}}
    request = loop(8, "us.anthropic.claude-opus-5-5", [thought])
    request["additionalModelRequestFields"] = {"anthropic_beta": ["other"]}
    plan = ContextWindow(FORMAT, input_limit=12_000).prepare(request)
    assert plan.request["additionalModelRequestFields"] == {
        "anthropic_beta": ["other", "thinking-binding-controls-2026-08-01"],
        "thinking": {
            "type": "adaptive",
            "block_binding": {"prefix_mismatch_behavior": "drop_block"},
        },
    }
    assert plan.request.keys() == request.keys()


def test_a_reply_that_only_reasoned_keeps_its_turn():
    request = loop(8, "us.anthropic.claude-opus-5-5")
    request["messages"] += [
        {"role": "assistant", "content": [{"reasoningContent": {"redactedContent": b"x"}}]},
        {"role": "user", "content": [{"text": "Go on."}]},
    ]
    sent = cleared(request).request["messages"]
    assert [m["role"] for m in sent] == [m["role"] for m in request["messages"]]
    assert list(sent[-2]["content"][0]) == ["text"]


@pytest.mark.parametrize("model", ["us.anthropic.claude-opus-5-5", "us.amazon.nova-2-lite-v1:0"])
def test_a_long_run_is_accepted_through_both_tiers(model):
    fields = {"thinking": {"type": "adaptive"}} if "claude" in model else {}
    run = Run(FORMAT, model=model, additionalModelRequestFields=fields)
    run.play(120)
    assert run.of_kind("compacted")
    run.clock.advance(minutes=120)
    run.play(30)
    assert not [each.refusal for each in run.fake.received if each.refusal]


def test_bytes_give_the_same_count_with_the_model_from_the_url():
    body = json.dumps({key: value for key, value in loop(2).items() if key != "modelId"})
    plan = ContextWindow(FORMAT).prepare_json(body.encode(), model=MODEL)
    assert plan.tokens == count_request(loop(2), FORMAT)


def test_usage_adds_the_cache_to_the_prompt():
    usage = {
        "inputTokens": 5,
        "outputTokens": 7,
        "cacheReadInputTokens": 900,
        "cacheWriteInputTokens": 95,
        "cacheDetails": [{"ttl": "1h", "inputTokens": 95}],
    }
    expected = Usage(prompt=1000, output=7, cache_read=900, cache_write=95, cache_seconds=3600)
    for reply in {"usage": usage}, {"metadata": {"usage": usage}}:
        assert usages_in(FORMAT, reply) == [expected]
    assert usages_in(FORMAT, {"messageStop": {"stopReason": "end_turn"}}) == []


def test_the_format_is_told_from_the_others():
    assert sniff({"messages": loop(0)["messages"]}) == FORMAT
    assert sniff({"system": "s", "messages": [{"role": "user", "content": "hi"}]}) == "anthropic"
    typed = {"role": "user", "content": [{"type": "text", "text": "hi"}]}
    with pytest.raises(InvalidRequest, match=r"messages\[0\]\.content\[0\]\.type.*anthropic"):
        count_request({"modelId": MODEL, "messages": [typed]}, FORMAT)
