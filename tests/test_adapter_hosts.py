"""What is particular to each framework's adapter."""

import asyncio
import base64
import io
import json
import random
import re
import runpy
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import agents
import litellm
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from PIL import Image

from tests.support import hosts
from tests.support.hosts import BOTH_TIERS, LIMIT, Run, quoted, shell
from tokenweir import InvalidOption, Policy
from tokenweir.integrations.langchain import ContextMiddleware
from tokenweir.integrations.litellm import ContextClient
from tokenweir.integrations.openai_agents import ContextModel, ContextModelProvider
from tokenweir.integrations.pydantic_ai import ContextCapability
from tokenweir.summarizers import AnthropicCompaction
from tokenweir.testing import Call, FakeProvider, Reply

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda *route, **options: Run(route, stack, **options)


def move_to_a_new_worker(run):
    """The new one shares only the checkpointer."""
    options = {"policy": BOTH_TIERS, "input_limit": LIMIT, "clock": run.clock}
    saver = run.host.agent.checkpointer
    run.host = hosts.LangChain(run.fake, "", "sync", options | {"on_event": run.events.append})
    run.host.agent.checkpointer = saver


@pytest.mark.parametrize("format", ["anthropic", "openai-responses"])
def test_langgraph_workers_send_what_one_process_does(start, format):
    bodies = []
    for moves in False, True:
        run = start(hosts.LangChain, format, "sync")
        for name, steps in ("one", 4), ("two", 9), ("three", 2):
            run.task(name, steps)
            run.clock.advance(minutes=61 * (name == "one"))
            if moves:
                move_to_a_new_worker(run)
        assert {"cleared", "compacted"} <= set(run.kinds)
        assert run.fake.refusals == 0
        bodies.append([each.body for each in run.fake.received])
    assert bodies[0] == bodies[1]


def test_langgraph_recalls_on_a_worker_that_never_saw_the_thread(start):
    run = start(hosts.LangChain, "anthropic", "sync")
    ref = run.clear()
    run.fake.queue(Reply(calls=[Call("recall", {"ref": ref})], thinking="Fetch it."))
    config = {"configurable": {"thread_id": "first"}}
    run.host.agent.invoke({"messages": ["Show it."]}, config, interrupt_before=["tools"])
    move_to_a_new_worker(run)
    assert run.host.agent.invoke(None, config)["messages"][-2].content == shell("first-0-0")


def test_langgraph_discards_damaged_state_and_keeps_it_out_of_the_output(start):
    run = start(hosts.LangChain, "openai-chat", "sync")
    run.clear()
    config = {"configurable": {"thread_id": "first"}}
    run.host.agent.update_state(config, {"tokenweir": {"openai-chat": {"version": 1}}})
    assert run.host.agent.invoke({"messages": ["Go on."]}, config).keys() == {"messages"}
    assert "state_discarded" in run.kinds


def test_langchain_keeps_its_edits_without_a_checkpointer(start):
    run = start(hosts.LangChain, "anthropic", "sync")
    run.host.agent.checkpointer = None
    messages = run.task("upstream", 10, conversation=None)
    run.host.agent.invoke({"messages": [*messages, "Thanks."]})
    assert "<earlier_conversation>" in run.sent
    assert run.window.totals.requests == run.fake.requests
    assert run.fake.refusals == 0


def test_a_reused_thread_id_recalls_nothing_of_the_deleted_thread(start):
    run = start(hosts.LangChain, "openai-chat", "sync")
    ref = run.clear()
    run.host.agent.checkpointer.delete_thread("first")
    run.fake.queue(Reply(calls=[Call("recall", {"ref": ref})]))
    assert "holds nothing" in run.host.ask("Show it.")[-2].content


def test_langchain_recalls_a_result_as_earlier_middleware_left_it(start):
    @wrap_model_call
    def redact(request, handler):
        texts = ({"content": each.text.replace("gauge", "***")} for each in request.messages)
        messages = [m.model_copy(update=t) for m, t in zip(request.messages, texts, strict=True)]
        return handler(request.override(messages=messages))

    run = start(hosts.LangChain, "openai-chat", "sync")
    parts = {"middleware": [redact, run.host.adapter], "checkpointer": run.host.agent.checkpointer}
    run.host.agent = create_agent(hosts.langchain_model(run.fake), [shell], **parts)
    run.fake.queue(Reply(calls=[Call("recall", {"ref": run.clear()})]))
    assert run.host.ask("Show it.")[-2].content == shell("first-0-0").replace("gauge", "***")


def test_langchain_never_reads_an_artifact():
    loop = []
    loop.append(loop)
    call = AIMessage("", tool_calls=[{"id": "a", "name": "shell", "args": {}}])
    messages = [HumanMessage("Go."), call, ToolMessage("ok", tool_call_id="a", artifact=loop)]
    model = hosts.langchain_model(FakeProvider("anthropic"))
    agent = create_agent(model, [shell], middleware=[ContextMiddleware(recall=False)])
    assert agent.invoke({"messages": messages})["messages"][-1].text == "Done."


def picture(seed):
    file = io.BytesIO()
    Image.frombytes("L", (200, 200), random.Random(seed).randbytes(40_000)).save(file, "PNG")
    return file.getvalue()


def send_pictures(host, fake, url, options):
    """Three exchanges, each about a picture."""
    pictures = [picture(seed) for seed in range(3)]
    urls = [f"data:image/png;base64,{base64.b64encode(each).decode()}" for each in pictures]
    if host == "pydantic_ai":
        capability, history = ContextCapability(**options), None
        agent = pydantic_ai.Agent(hosts.pydantic_ai_model(fake), capabilities=[capability])
        for each in pictures:
            prompt = ["Look.", pydantic_ai.BinaryContent(each, media_type="image/png")]
            history = asyncio.run(agent.run(prompt, message_history=history)).all_messages()
        return None
    messages = []
    for each in urls:
        parts = [
            {"type": "text", "text": "Look."},
            {"type": "image_url", "image_url": {"url": each}},
        ]
        if host == "agents":
            parts = [
                {"type": "input_text", "text": "Look."},
                {"type": "input_image", "image_url": each},
            ]
        messages += {"role": "assistant", "content": "Seen."}, {"role": "user", "content": parts}
    if host == "langchain":
        agent = create_agent(hosts.langchain_model(fake), middleware=[ContextMiddleware(**options)])
        return agent.invoke({"messages": messages[1:]})
    if host == "agents":
        agent = agents.Agent("a", model=ContextModel(hosts.agents_model(fake, url), **options))
        return asyncio.run(agents.Runner.run(agent, messages[1:]))
    deployment = hosts.litellm_deployment(fake.format, url)
    return ContextClient(**options).completion(messages=messages[1:], **deployment)


@pytest.mark.parametrize("format", ["anthropic", "openai-chat"])
@pytest.mark.parametrize("host", ["langchain", "pydantic_ai", "agents", "litellm"])
def test_old_pictures_give_way_and_are_counted_as_pictures(host, format):
    fake, events = FakeProvider(format, max_request_bytes=125_000), []
    options = {"policy": Policy(max_request_bytes=125_000), "on_event": events.append}
    with hosts.served(fake) as url:
        send_pictures(host, fake, url, options)
    sent = json.dumps(fake.received[-1].body)
    assert "[cleared: image data" in sent
    assert base64.b64encode(picture(2)).decode() in sent
    assert fake.refusals == 0
    assert events[-1].tokens_after < 2 * fake.received[-1].tokens


def test_pydantic_ai_keeps_instructions_that_changed_behind_a_summary(start):
    run = start(hosts.PydanticAI, "anthropic", "async")
    rule = ["Measure in inches."]
    run.host.agent.instructions(name="units", on_change="append")(lambda: rule[0])
    run.task("one", 1)
    rule[0] = "Measure in metres."
    run.task("two", 1)
    run.task("three", 12)
    assert "<earlier_conversation>" in run.sent
    assert run.sent.partition("</earlier_conversation>")[2].count("Measure in metres.") == 1
    assert run.fake.refusals == 0


def test_pydantic_ai_runs_at_once_recall_only_their_own_results():
    def script(received):
        sent = json.dumps(received.body["messages"])
        if '"recall"' in sent:
            return "Done."
        if ref := re.search(r"recall ref (r\d+)", sent):
            return Reply(calls=[Call("recall", {"ref": ref[1]}, "same-id")])
        name = re.search("north|south", sent)[0]
        return Reply(calls=[Call("shell", {"command": f"{name}-{len(sent)}"})])

    policy = Policy(working_set=False, clear_after_results=2, keep_recent=1, min_saving=0)
    model = hosts.pydantic_ai_model(FakeProvider("openai-chat", script))
    agent = pydantic_ai.Agent(model, tools=[shell], capabilities=[ContextCapability(policy=policy)])

    async def both():
        return await asyncio.gather(agent.run("north"), agent.run("south"))

    for result in asyncio.run(both()):
        messages = result.all_messages()
        assert messages[-2].parts[0].content == messages[2].parts[0].content


def test_an_agents_provider_manages_models_given_by_name_and_leaves_the_session_whole():
    calls = [Reply(calls=[Call("shell", {"command": f"reach-{n}"})]) for n in range(14)]
    fake = FakeProvider("openai-responses", calls, input_limit=LIMIT)
    inner = agents.OpenAIProvider(openai_client=fake.async_client())
    config = agents.RunConfig(model_provider=ContextModelProvider(inner, input_limit=LIMIT))
    agent = agents.Agent("keeper", model="gpt-5", tools=[agents.function_tool(shell)])
    session = agents.SQLiteSession("one")
    asyncio.run(agents.Runner.run(agent, "Go.", run_config=config, session=session, max_turns=20))

    assert "[cleared: shell result" in json.dumps(fake.received[-1].body)
    assert fake.refusals == 0
    assert fake.received[-1].body["reasoning"] == {"effort": "low"}
    stored = json.dumps(asyncio.run(session.get_items()))
    assert quoted(shell("reach-0")) in stored
    assert "[cleared" not in stored


def test_litellm_message_objects_are_read_and_edited_as_copies(start):
    run = start(hosts.LiteLLM, "anthropic", "sync")
    stored = run.task("first", 4)
    stored[:] = [litellm.Message(**m) if m["role"] == "assistant" else m for m in stored]
    run.clock.advance(minutes=61)
    run.task("later", 0)
    assert "recall ref" in run.sent
    assert "On to first" not in run.sent
    assert stored[2].thinking_blocks
    assert run.fake.refusals == 0


@pytest.mark.parametrize(
    ("host", "settings"),
    [
        (hosts.LangChain, {"thinking": None, "reasoning_effort": "high"}),
        (hosts.PydanticAI, {"anthropic_thinking": None, "thinking": "high"}),
        (hosts.PydanticAI, {"anthropic_thinking": None, "thinking": False}),
        (hosts.LiteLLM, {"thinking": None, "reasoning_effort": "high"}),
        (hosts.LiteLLM, {"thinking": None, "extra_body": {"thinking": hosts.THINKING}}),
    ],
)
def test_an_edit_keeps_the_thinking_that_the_host_derives(start, monkeypatch, host, settings):
    monkeypatch.setattr(hosts, "langchain_model", partial(hosts.langchain_model, **settings))
    run = start(host, "anthropic", "async")
    if host is hosts.PydanticAI:
        run.host.agent.model.settings.update(settings)
    elif host is hosts.LiteLLM:
        run.host.parameters |= settings
    run.task("upstream", 10)
    first, *_, last = (each.body for each in run.fake.received)
    assert last["thinking"].pop("block_binding")
    assert last["thinking"] == first["thinking"]
    assert last.get("output_config") == first.get("output_config")
    assert run.fake.refusals == 0


def test_a_summariser_whose_block_cannot_be_carried_is_refused():
    with pytest.raises(InvalidOption, match="ModelSummarizer"):
        ContextCapability(summarizer=AnthropicCompaction(FakeProvider("anthropic").client()))


@pytest.mark.parametrize("host", ["langchain", "pydantic_ai", "openai_agents", "litellm"])
def test_the_example_makes_room(host, capsys):
    runpy.run_path(str(EXAMPLES / f"with_{host}.py"))
    assert re.search(r"cleared \d+ -> \d+\n.*Done\.", capsys.readouterr().out, re.S)
