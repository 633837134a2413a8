"""Thinking binding, context editing and compaction in the fake provider."""

import json

import pytest

from tokenweir.testing import Agent, Call, FakeProvider, ProviderError, Reply

BINDING = "thinking-binding-controls-2026-08-01"
EDITING = "context-management-2025-06-27"
ON_DEMAND = "compact-2026-09-04"
THRESHOLD = "compact-2026-01-12"
DROP = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
BOUND = "bound to a different conversation"


@pytest.fixture
def fake():
    return FakeProvider("anthropic", Reply("", [Call("shell")], "Try it."), summaries="So far.")


@pytest.fixture
def agent(fake):
    """A task, then four steps with thinking: the replies are messages 1, 3, 5 and 7."""
    agent = Agent("anthropic", system="Be brief.", thinking={"type": "adaptive"})
    agent.add_user("Mend the build.")
    for _ in range(4):
        step(fake, agent)
    return agent


def step(fake, agent):
    reply = fake.create(agent.request())
    agent.add_reply(reply)
    agent.add_results("a line of output\n" * 50)
    return reply


def refused(fake, request, words):
    with pytest.raises(ProviderError, match=words):
        fake.check(request)


def forget_thinking(agent, *positions):
    for at in positions:
        del agent.messages[at]["content"][0]


def test_an_edit_invalidates_the_thinking_after_it(fake, agent):
    agent.messages[4]["content"][0]["content"] = "cleared"
    refused(fake, agent.request(), f"messages.5.content.0.*{BOUND}")
    fake.check({**agent.request(), "model": "claude-opus-5"})
    forget_thinking(agent, 5, 7)
    step(fake, agent)
    fake.check(agent.request())


@pytest.mark.parametrize("change", [{"system": "Be long."}, {"tools": []}])
def test_the_system_prompt_and_tools_are_bound_too(fake, agent, change):
    refused(fake, {**agent.request(), **change}, BOUND)


def test_cache_markers_key_order_and_other_parameters_are_not_edits(fake, agent):
    text = {"type": "text", "text": "Mend the build.", "cache_control": {"type": "ephemeral"}}
    agent.messages[0]["content"] = [text]
    FakeProvider("anthropic").check(json.loads(json.dumps(agent.request(), sort_keys=True)))
    fake.check({**agent.request(), "max_tokens": 99})


@pytest.mark.parametrize(
    ("omitted", "is_valid"),
    [((1,), True), ((5, 7), True), ((1, 7), True), ((1, 3, 5, 7), True), ((3,), False)],
)
def test_thinking_must_be_an_unbroken_run(fake, agent, omitted, is_valid):
    agent.add_user("Go on.")
    forget_thinking(agent, *omitted)
    fake.check(agent.request()) if is_valid else refused(fake, agent.request(), BOUND)


def test_thinking_cannot_be_altered(fake, agent):
    agent.messages[3]["content"][0]["thinking"] += "!"
    refused(fake, agent.request(), "cannot be modified")


def test_an_open_loop_needs_its_opening_thinking(fake, agent):
    forget_thinking(agent, 1)
    refused(fake, agent.request(), "open tool loop")
    fake.check({**agent.request(), "thinking": {"type": "disabled"}})


def test_drop_block_needs_its_header_on_every_later_request(fake, agent):
    agent.messages[4]["content"][0]["content"] = "cleared"
    agent.parameters["thinking"] = DROP
    refused(fake, agent.request(), BINDING)
    agent.parameters["betas"] = [BINDING]
    refused(fake, {**agent.request(), "extra_headers": {"Anthropic-Beta": "other"}}, BINDING)
    refused(fake, {**agent.request(), "thinking": {**DROP, "type": "disabled"}}, "not allowed")
    for _ in range(2):
        dropped = [each["path"] for each in step(fake, agent)["input_transformations"]]
        assert dropped == ["messages.5.content.0", "messages.7.content.0"]
    refused(fake, {**agent.request(), "thinking": {"type": "adaptive"}}, BOUND)


def test_results_come_before_text(fake, agent):
    agent.messages[-1]["content"].insert(0, {"type": "text", "text": "Here:"})
    refused(fake, agent.request(), "before any other")


def test_a_running_call_may_have_a_later_result(fake, agent):
    result = agent.messages[-1]["content"][0]
    agent.messages += [{"role": "assistant", "content": "Waiting."}]
    agent.messages += [{"role": "user", "content": [dict(result)]}]
    refused(fake, agent.request(), "unexpected")
    result["status"] = "running"
    fake.check(agent.request())


def test_roles_come_in_order(fake):
    def request(*roles):
        messages = [{"role": role, "content": "Hello."} for role in roles]
        return {"model": "claude-opus-5-5", "max_tokens": 9, "messages": messages}

    fake.check(request("user", "system", "assistant", "user", "system"))
    refused(fake, request("system", "user"), "cannot be the first")
    refused(fake, request("user", "system", "user"), "system message goes between")
    refused(fake, request("user", "assistant"), "prefill")
    fake.check({**request("user", "assistant"), "model": "claude-haiku-4-5"})


def test_clearing_on_the_server_is_not_an_edit(fake, agent):
    edit = {"type": "clear_tool_uses_20250919", "keep": {"type": "tool_uses", "value": 1}}
    whole = fake.check(agent.request())
    agent.parameters["extra_body"] = {"context_management": {"edits": [edit]}}
    refused(fake, agent.request(), EDITING)
    agent.parameters["betas"] = [EDITING]
    assert fake.check(agent.request()) == whole
    edit["trigger"] = {"type": "tool_uses", "value": 2}
    for unless in {"exclude_tools": ["shell"]}, {"clear_at_least": {"value": whole}}:
        management = {"context_management": {"edits": [edit | unless]}}
        assert fake.check({**agent.request(), "extra_body": management}) == whole

    (applied,) = step(fake, agent)["context_management"]["applied_edits"]
    assert applied["cleared_tool_uses"] == 3
    assert applied["cleared_input_tokens"] == whole - fake.received[-1].tokens > 500
    fake.check(agent.request())


def summary_of(fake, agent, length):
    request = {**agent.request(), "messages": agent.messages[:length]}
    reply = fake.create({**request, "compaction": {"type": "summarize"}, "betas": [ON_DEMAND]})
    assert (reply["stop_reason"], reply["usage"]["input_tokens"]) == ("compaction", 0)
    return {"role": "assistant", "content": reply["content"]}


def test_a_signed_block_vouches_only_for_the_tail_that_followed(fake, agent):
    summary, request = summary_of(fake, agent, 5), {**agent.request(), "betas": [ON_DEMAND]}
    task, tail = agent.messages[0], agent.messages[5:]
    fake.check({**request, "messages": [summary, *tail]})
    refused(fake, {**agent.request(), "messages": [summary, *tail]}, ON_DEMAND)
    refused(fake, {**request, "messages": [summary, task, *tail]}, BOUND)
    refused(fake, {**request, "messages": [summary, *tail[2:]]}, BOUND)
    refused(fake, {**request, "messages": [task, summary, *tail]}, "block_misplaced")
    refused(fake, {**request, "messages": [summary, summary, *tail]}, "block_ambiguous")
    for change, words in ({"content": "Other."}, "mismatch"), ({"tool_changes": None}, "exactly"):
        changed = {**summary, "content": [summary["content"][0] | change]}
        refused(fake, {**request, "messages": [changed, *tail]}, words)


def test_on_demand_compaction_has_its_own_rules(fake, agent):
    request = {**agent.request(), "compaction": {"type": "summarize"}}
    refused(fake, request, ON_DEMAND)
    request["betas"] = [ON_DEMAND]
    refused(fake, {**request, "messages": agent.messages[:2]}, "compaction_incomplete_turn")
    refused(fake, {**request, "stop_sequences": ["x"]}, "stop_sequences")
    fake.fail("empty")
    assert fake.create(request)["content"] == []


@pytest.mark.parametrize("stream", [False, True])
def test_threshold_compaction_runs_inside_a_request_and_hides_what_came_before(fake, agent, stream):
    edit = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 49_999}}
    agent.parameters |= {"context_management": {"edits": [edit]}, "betas": [THRESHOLD]}
    refused(fake, agent.request(), "at least 50000")
    edit["trigger"]["value"] = 50_000
    assert step(fake, agent)["content"][0]["type"] == "thinking"

    agent.add_user("word " * 60_000)
    messages = fake.client().beta.messages
    if stream:
        with messages.stream(**agent.request()) as events:
            reply = events.get_final_message()
    else:
        reply = messages.create(**agent.request())
    assert reply.content[0].content == "So far."
    assert [each.type for each in reply.usage.iterations] == ["compaction", "message"]
    agent.add_reply(reply)
    agent.add_results("ok")
    assert fake.check(agent.request()) < 1000
