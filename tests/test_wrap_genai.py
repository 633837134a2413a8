"""`wrap` and `ModelSummarizer` on a google-genai client, against the strict fake."""

import asyncio
import gc
import json

import pytest
from google import genai
from google.genai import types

from tests.support.agents import Run
from tests.support.chats import LIMIT, SUMMARIES_ONLY, Chat, always_calls, output
from tokenweir import Conversation, InvalidOption, Policy, wrap
from tokenweir.summarizers import ModelSummarizer
from tokenweir.testing import Call, FakeClock, FakeProvider, Reply

MODEL = "gemini-2.5-pro"


async def adrain(stream):
    return [chunk async for chunk in await stream]


WAYS = {
    "plain": lambda client, request: client.models.generate_content(**request),
    "stream": lambda client, request: list(client.models.generate_content_stream(**request)),
    "async": lambda client, request: asyncio.run(client.aio.models.generate_content(**request)),
    "async stream": lambda client, request: asyncio.run(
        adrain(client.aio.models.generate_content_stream(**request))
    ),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_an_agent_loop_meets_both_tiers_and_an_overflow(way):
    clock, events = FakeClock(), []
    chat, script = Chat("gemini", clock=clock), FakeProvider("gemini", always_calls)
    policy = Policy.from_dict({"base": "classic", "keepRecent": 1})
    options = {"policy": policy, "clock": clock, "on_event": events.append}
    client = wrap(chat.provider.client(), input_limit=LIMIT * 2, **options)
    with Conversation() as conversation:
        while "compacted" not in [event.kind for event in events]:
            clock.advance(minutes=61 if chat.turns == 4 else 0.1)
            way(client, chat.request())
            chat.answer(script.create(conversation.plan.request))
            assert chat.turns < 30
    assert [event.kind for event in events] == ["cleared", "limit_learned", "compacted"]
    totals = conversation.window.totals
    assert (chat.provider.refusals, totals.requests) == (1, chat.turns)
    assert totals.tokens_billed == sum(r.tokens for r in chat.provider.received if not r.refusal)


@pytest.mark.parametrize("through_chat", [False, True])
def test_automatic_function_calling_is_managed_and_runs_each_call_once(through_chat):
    ran, events = [], []

    def shell(command: str) -> str:
        """Runs the shell."""
        ran.append(command)
        return output("a", len(ran))

    replies = [Reply(calls=[Call("shell", {"command": f"step {n}"})]) for n in range(25)]
    provider = FakeProvider("gemini", replies, input_limit=LIMIT)
    client = wrap(provider.client(), on_event=events.append)
    config = {"tools": [shell], "automatic_function_calling": {"maximum_remote_calls": 40}}
    if through_chat:
        chat = client.chats.create(model=MODEL, config=config)
        reply, history = chat.send_message("Fix the build."), chat.get_history()
    else:
        reply = client.models.generate_content(model=MODEL, contents="Fix it.", config=config)
        history = reply.automatic_function_calling_history
    assert reply.text == "Done." and ran == [f"step {n}" for n in range(25)]
    assert provider.refusals == 1 and "unmanaged" not in [event.kind for event in events]
    assert all(output("a", n + 1) in str(history) for n in range(25))


@pytest.mark.parametrize(
    "contents",
    ["Hi.", ["Hi.", "There."], types.Part(text="Hi."), types.UserContent("Hi."), {"text": "Hi."}],
)
def test_every_shape_of_contents_goes_out_as_the_bare_client_sends_it(contents):
    provider, plans = FakeProvider("gemini"), []
    for client in provider.client(), wrap(provider.client(), on_plan=plans.append):
        client.models.generate_content(model=f"models/{MODEL}", contents=contents)
    assert provider.received[0].body == provider.received[1].body and len(plans) == 1


def test_a_copy_neither_changes_nor_closes_the_original(monkeypatch):
    chat, plans, closed = Chat("gemini"), [], []
    gc.collect()
    monkeypatch.setattr(genai.Client, "close", lambda _: closed.append(True))
    original = chat.provider.client()
    client = wrap(wrap(original, on_plan=plans.append))
    assert isinstance(client, genai.Client)
    chat.agent.send(original, chat.request())
    del original
    gc.collect()
    chat.agent.send(client, chat.request())
    asyncio.run(wrap(client.aio).models.generate_content(**chat.request()))
    assert len(plans) == 2 and not closed


def test_a_release_without_the_hook_is_refused(monkeypatch):
    monkeypatch.delattr(genai.models.Models, "_generate_content_stream")
    with pytest.raises(InvalidOption, match="cannot be managed"):
        wrap(FakeProvider("gemini").client())


@pytest.mark.parametrize("half", [lambda client: client, lambda client: client.aio])
@pytest.mark.parametrize("format", ["gemini", "anthropic"])
def test_a_gemini_model_writes_the_summaries(format, half):
    model = None if format == "gemini" else MODEL
    run = Run(format, lambda client: ModelSummarizer(half(client), model), writer_format="gemini")
    run.play(90)
    assert not run.writer.refusals and not run.of_kind("compaction_failed")
    assert [event.profile for event in run.of_kind("compacted")][:2] == ["model"] * 2
    assert ("tools" in run.writer.received[0].body) == (format == "gemini")
    assert "Summary in text." in json.dumps(run.fake.received[-1].body)


def test_a_summary_runs_none_of_the_agents_functions():
    ran = []

    def shell(command: str) -> str:
        """Runs the shell."""
        ran.append(command)
        return ""

    chat, writer = Chat("gemini"), FakeProvider("gemini", [always_calls(None), "All went well."])
    summarizer = ModelSummarizer(writer.client(), options={"temperature": 0.5})
    client = wrap(chat.provider.client(), policy=SUMMARIES_ONLY, summarizer=summarizer)
    for _ in range(6):
        chat.answer(chat.agent.send(client, chat.request()))
    config = types.GenerateContentConfig(tools=[shell], response_mime_type="application/json")
    chat.provider.queue("{}")
    with Conversation("c") as conversation:
        conversation.compact_next()
        client.models.generate_content(**{**chat.request(), "config": config})
    assert not ran and ["tools" in each.body for each in writer.received] == [True, False]
    settings = writer.received[0].body["generationConfig"]
    assert settings.keys() == {"temperature", "maxOutputTokens"}
    assert "All went well." in json.dumps(chat.provider.received[-1].body)


@pytest.mark.parametrize("is_named", [False, True])
def test_the_agents_headers_do_not_go_to_a_named_models_service(is_named):
    chat, writer = Chat("gemini"), FakeProvider("gemini", "All went well.")
    summarizer = ModelSummarizer(writer.client(), chat.request()["model"] if is_named else None)
    client = wrap(chat.provider.client(), policy=SUMMARIES_ONLY, summarizer=summarizer)
    for _ in range(6):
        chat.answer(chat.agent.send(client, chat.request()))
    config = {"http_options": {"headers": {"x-gateway-key": "s3cret"}}}
    with Conversation("c") as conversation:
        conversation.compact_next()
        client.models.generate_content(**{**chat.request(), "config": config})
    (asked,) = writer.received
    assert len(asked.body["contents"]) > 1 and ("x-gateway-key" in asked.headers) != is_named
