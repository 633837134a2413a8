"""No adapter makes a request worse: it falls back, keeps shapes, and claims no false saving."""

import base64
import io
import json
from contextlib import ExitStack
from dataclasses import replace

import anthropic
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from PIL import Image

from tests.support import hosts
from tests.support.conversations import prose
from tests.support.hosts import BOTH_TIERS
from tests.support.routes import HOSTS, LangChain, LiteLLM, OpenAIAgents, PydanticAI, chat_history
from tokenweir import ContextWindow, Policy, wrap
from tokenweir.integrations.langchain import ContextMiddleware
from tokenweir.testing import Call, FakeClock, FakeProvider, Reply

CLEARING = replace(BOTH_TIERS, min_saving=0)
ON_SERVER = replace(CLEARING, clear_on_server=True)


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda host, via="direct", **options: host(via, stack, **options)


def after_a_pause(route, messages):
    route.send(messages)
    route.clock.advance(minutes=61)
    return route.send(messages)


def broken():
    raise RuntimeError("a fault")


@pytest.mark.parametrize(
    ("options", "reason"), [({"policy": broken}, "fault"), ({"input_limit": 20}, "does_not_fit")]
)
@pytest.mark.parametrize("host", HOSTS)
def test_what_cannot_be_managed_goes_out_unchanged(start, host, options, reason, caplog):
    route, bare = start(host, **options), start(host, policy=Policy.off())
    assert "Done." in repr(route.send(chat_history()))
    bare.send(chat_history())
    assert route.sent == bare.sent
    assert route.reasons("unmanaged") == [reason]
    assert any(r.levelname == "WARNING" and "unmanaged" in r.message for r in caplog.records)


@pytest.mark.parametrize("host", HOSTS)
def test_a_refused_edit_is_sent_again_without_it(start, host):
    route = start(host, policy=CLEARING)
    route.send(chat_history())
    route.clock.advance(minutes=61)
    route.fake.fail(400)
    route.send(chat_history())
    refused, accepted = (json.dumps(each.body) for each in list(route.fake.received)[-2:])
    assert "[cleared" in refused
    assert "[cleared" not in accepted
    assert route.reasons("unmanaged") == ["edit_refused"]
    route.send(chat_history())
    assert "[cleared" in route.sent


@pytest.mark.parametrize("host", HOSTS)
def test_a_request_that_is_refused_either_way_is_not_blamed_on_us(start, host):
    route = start(host)
    route.fake.fail(400, 400)
    with pytest.raises(Exception, match="Try again later"):
        route.send(chat_history())
    assert (route.fake.requests, route.reasons("unmanaged")) == (2, [])


@pytest.mark.parametrize("host", HOSTS)
def test_a_reply_reaches_the_host_though_its_usage_cannot_be_read(start, host, monkeypatch):
    monkeypatch.setattr("tokenweir._usage.Usage.__post_init__", lambda _: broken())
    route = start(host)
    assert "Done." in repr(route.send(chat_history()))
    assert route.reasons("unmanaged") == ["reply_unread"]


@pytest.mark.parametrize(
    ("via", "on_server"),
    [("direct", True), ("invoke", True), ("converse", False), ("gateway", False)],
)
@pytest.mark.parametrize("host", HOSTS)
def test_a_saving_is_reported_only_where_it_is_made(start, host, via, on_server):
    route = start(host, via, policy=ON_SERVER)
    after_a_pause(route, chat_history())
    assert route.last.tokens < route.fake.received[0].tokens / 2
    assert (route.last.cleared > 0) == on_server == ("[cleared" not in route.sent)
    assert not route.reasons("unmanaged")


def test_a_conversation_that_moves_to_converse_has_its_results_cleared_here(start):
    direct, converse = start(LiteLLM, policy=ON_SERVER), start(LiteLLM, "converse")
    after_a_pause(direct, chat_history())
    converse.adapter = direct.adapter
    converse.send(chat_history())
    assert "[cleared" in converse.sent
    assert converse.last.tokens == pytest.approx(direct.plans[-1].tokens, rel=0.1)


def anthropic_history():
    messages = [{"role": "user", "content": "Survey the weir."}]
    for n in range(6):
        call = {"type": "tool_use", "id": f"c{n}", "name": "shell", "input": {}}
        result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": prose(700, n)}
        messages += {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}
    return messages


def test_another_makers_server_is_not_asked_to_clear():
    clock = FakeClock()
    window = ContextWindow("anthropic", policy=ON_SERVER, clock=clock, input_limit=100_000)
    request = {"model": "deepseek-chat", "messages": anthropic_history()}
    window.prepare(request)
    clock.advance(minutes=61)
    sent = json.dumps(window.prepare(request).request)
    assert "[cleared" in sent
    assert "context_management" not in sent


def test_wrap_has_bedrocks_invoke_route_clear():
    clock = FakeClock()
    fake = FakeProvider("anthropic", clock=clock)
    client = wrap(fake.client(anthropic.AnthropicBedrock), policy=ON_SERVER, clock=clock)
    for _ in range(2):
        model = "us.anthropic.claude-opus-5-5"
        client.messages.create(model=model, max_tokens=99, messages=anthropic_history())
        clock.advance(minutes=61)
    assert (fake.received[-1].cleared, fake.refusals) == (5, 0)


@pytest.mark.parametrize(
    ("host", "options", "is_offered"),
    [
        (LangChain, {}, True),
        (LangChain, {"recall": False}, False),
        (PydanticAI, {}, True),
        (PydanticAI, {"recall": False}, False),
        (LiteLLM, {}, True),
        (OpenAIAgents, {}, False),
    ],
)
@pytest.mark.parametrize("via", ["direct", "openai"])
def test_a_stub_mentions_recall_only_beside_the_tool(start, host, via, options, is_offered):
    route = start(host, via, input_limit=30_000, **options)
    route.send(chat_history(45))
    stubs = [part for part in route.sent.split('"') if part.startswith("[cleared")]
    assert {"recall" in stub for stub in stubs} == {is_offered}


@pytest.mark.parametrize("host", [LangChain, PydanticAI])
def test_an_open_loop_keeps_its_thinking_through_a_summary_on_converse(start, host):
    route = start(host, "converse", policy=BOTH_TIERS, input_limit=6000)
    fields = {"thinking": hosts.THINKING, "anthropic_beta": [hosts.OWN_BETA]}
    for n in range(10):
        route.fake.queue(Reply("On.", [Call("shell", {"command": f"r{n}"})], thinking=f"Step {n}."))
    if host is LangChain:
        route.model.additional_model_request_fields = fields
        route.send(chat_history(0))
    else:
        route.send(chat_history(0), bedrock_additional_model_requests_fields=fields)
    assert "<earlier_conversation>" in route.sent
    sent = route.last.body["additionalModelRequestFields"]
    assert sent["thinking"].items() > hosts.THINKING.items()
    assert hosts.OWN_BETA in sent["anthropic_beta"]
    assert route.fake.refusals == 0


def picture(side=700):
    file = io.BytesIO()
    Image.new("RGB", (side, side)).save(file, "PNG")
    return file.getvalue()


PICTURE_URL = f"data:image/png;base64,{base64.b64encode(picture()).decode()}"


@pytest.mark.parametrize("host", HOSTS)
def test_a_shortened_result_keeps_its_first_picture(start, host):
    messages, words = chat_history(1), prose(9000, 1)
    messages[-1]["content"] = {
        PydanticAI: [pydantic_ai.BinaryContent(picture(), media_type="image/png"), words],
        OpenAIAgents: [
            {"type": "input_image", "image_url": PICTURE_URL},
            {"type": "input_text", "text": words},
        ],
    }.get(host) or [
        {"type": "image_url", "image_url": {"url": PICTURE_URL}},
        {"type": "text", "text": words},
    ]
    route = start(host, input_limit=6000)
    route.send(messages)
    assert route.reasons("shortened")
    assert PICTURE_URL.partition(",")[2] in route.sent
    assert route.last.tokens == pytest.approx(route.plans[-1].tokens, rel=0.06)


def responses_input(messages, policy=CLEARING, **options):
    """What `ChatOpenAI` sends after a pause."""
    fake, clock = FakeProvider("openai-responses"), FakeClock()
    middleware = ContextMiddleware(policy=policy, clock=clock, **options)
    agent = create_agent(hosts.langchain_model(fake), middleware=[middleware])
    for _ in range(2):
        agent.invoke({"messages": messages})
        clock.advance(minutes=61)
    assert fake.refusals == 0
    return fake.received[-1].body["input"]


def test_langchains_custom_tool_keeps_its_item_types():
    messages = [HumanMessage("Go.")]
    for n in range(4):
        code = prose(400, n)
        item = {"type": "custom_tool_call", "call_id": f"c{n}", "name": "run", "input": code}
        call = {"name": "run", "args": {"__arg1": code}, "id": f"c{n}"}
        output = [{"type": "custom_tool_call_output", "output": prose(700, n)}]
        messages += AIMessage([item], tool_calls=[call]), ToolMessage(output, tool_call_id=f"c{n}")
    _, call, result, *_ = responses_input(messages, replace(CLEARING, shrink_arguments=True))
    assert (call["type"], result["type"]) == ("custom_tool_call", "custom_tool_call_output")
    assert call["input"].startswith("[cleared: run arguments")
    assert result["output"].startswith("[cleared: run result")


@pytest.mark.parametrize(
    "shown", [PICTURE_URL, [{"type": "input_image", "image_url": PICTURE_URL}]]
)
@pytest.mark.parametrize("limit", [100_000, 5000])
def test_langchains_screenshots_stay_screenshots_or_go_with_their_calls(shown, limit):
    messages, kind = [HumanMessage("Go.")], {"type": "computer_call_output"}
    for n in range(12):
        call = {"type": "computer_call", "call_id": f"c{n}", "action": {"type": "screenshot"}}
        result = ToolMessage(shown, tool_call_id=f"c{n}", additional_kwargs=kind)
        messages += AIMessage([call]), result
    items = [item for item in responses_input(messages, input_limit=limit) if "call_id" in item]
    assert (len(items) == 24) == (limit > 5000)
    assert [item["type"] for item in items] == ["computer_call", kind["type"]] * (len(items) // 2)
    assert {item["output"]["image_url"] for item in items[1::2]} == {PICTURE_URL}


def test_a_computer_result_for_gemini_keeps_its_url_and_acknowledgement(start):
    messages, route = chat_history(), start(LangChain, "openai", policy=CLEARING)
    kept = {"url": "https://weir.example/", "safety_acknowledgement": "true"}
    messages[2]["content"] = json.dumps({"page": prose(700, 0), **kept})
    after_a_pause(route, messages)
    result = json.loads(route.last.body["messages"][3]["content"])
    assert result.pop("output").startswith("[cleared")
    assert result == kept


def test_langchain_drops_the_citations_of_a_source_that_a_summary_took(start):
    source = {
        "type": "search_result",
        "source": "log",
        "title": "Log",
        "citations": {"enabled": True},
    }
    source["content"] = [{"type": "text", "text": "The gauge read 40."}]
    place = {"search_result_index": 0, "start_block_index": 0, "end_block_index": 1}
    citation = {"type": "search_result_location", "source": "log", "cited_text": "40", **place}
    messages = [HumanMessage([source, "What did it read?"])]
    for turn in range(12):
        messages += AIMessage(prose(500, turn)), HumanMessage("Go on.")
    messages += AIMessage([{"type": "text", "text": "Forty.", "citations": [citation]}]), "Thanks."
    route = start(LangChain, input_limit=6000)
    route.send(messages)
    assert "Forty." in route.sent
    assert "search_result_index" not in route.sent
    assert route.fake.refusals == 0
