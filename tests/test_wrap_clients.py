"""`wrap` on every client class of the Anthropic and OpenAI SDKs, and on boto3's."""

import asyncio
import copy
import inspect
import json
from functools import cached_property

import anthropic
import boto3
import httpx2
import openai
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from openai.resources.responses import Responses

from tests.support.agents import Run
from tests.support.chats import LIMIT, Chat, always_calls
from tokenweir import Conversation, InvalidOption, Policy, wrap
from tokenweir.pool import Call
from tokenweir.summarizers import ModelSummarizer
from tokenweir.testing import FakeClock, FakeProvider, Reply

CONVERSE = "bedrock-converse"


def client_classes(sdk):
    """They are looked for, so that a new release's new client is tested too."""
    named = (getattr(sdk, name) for name in dir(sdk) if not name.startswith("_"))
    found = {kind for kind in named if inspect.isclass(kind) and hasattr(kind, "with_options")}
    return sorted(found, key=lambda kind: kind.__name__)


CLASSES = [("anthropic", kind) for kind in client_classes(anthropic)]
CLASSES += [(f"openai-{api}", k) for k in client_classes(openai) for api in ("chat", "responses")]


def settled(value):
    return asyncio.run(value) if inspect.iscoroutine(value) else value


def reply(received):
    return "All went well." if is_summary(received) else always_calls(received)


def play_until_compacted(format, make_client, send):
    clock, events = FakeClock(), []
    chat, script = Chat(format), FakeProvider(format, always_calls)
    chat.provider = FakeProvider(format, reply, input_limit=LIMIT, clock=clock)
    policy = Policy.from_dict({"base": "classic", "keepRecent": 1})
    bare = make_client(chat.provider)
    options = {"policy": policy, "clock": clock, "on_event": events.append}
    client = wrap(bare, input_limit=LIMIT * 2, summarizer=ModelSummarizer(bare), **options)
    assert type(client) is type(bare)
    with Conversation() as conversation:
        while not any(event.kind.startswith("compact") for event in events):
            clock.advance(minutes=61 if chat.turns == 4 else 0.1)
            send(chat, client)
            chat.answer(script.create(conversation.plan.request))
            assert chat.turns < 30
    assert [event.kind for event in events] == ["cleared", "limit_learned", "compacted"]
    assert events[-1].profile == "model" and chat.provider.refusals == 1
    turns = [each for each in chat.provider.received if not each.refusal and not is_summary(each)]
    assert conversation.window.totals.tokens_billed == sum(each.tokens for each in turns)


def is_summary(received):
    return "Reply with the summary only" in json.dumps(received.body)


def test_the_search_finds_the_clients():
    found = {kind for _, kind in CLASSES}
    assert {anthropic.AnthropicBedrock, anthropic.AsyncAnthropicVertex, openai.AzureOpenAI} < found


@pytest.mark.parametrize(("format", "kind"), CLASSES)
def test_each_class_meets_both_tiers_and_an_overflow(format, kind):
    def send(chat, client):
        settled(chat.agent.send(client, chat.request()))

    play_until_compacted(format, lambda provider: provider.client(kind), send)


@pytest.mark.parametrize(("format", "kind"), CLASSES)
def test_each_class_is_managed_in_its_copies_and_streams(format, kind):
    chat, plans = Chat(format), []
    original = chat.provider.client(kind)
    client = wrap(original, conversation=(conversation := Conversation()), on_plan=plans.append)
    copies = [client.copy(), client.with_options(timeout=5).copy(), copy.copy(client)]
    if format == "anthropic":
        copies += [client.with_middleware(), client.beta, client.copy().beta]
    usage = {"stream_options": {"include_usage": True}} if format == "openai-chat" else {}

    async def stream(sender):
        events = chat.agent.send(sender, {**chat.request(), "stream": True, **usage})
        return [e async for e in await events] if inspect.iscoroutine(events) else list(events)

    for each in copies:
        assert asyncio.run(stream(each))
        assert conversation.window.totals.tokens_billed >= chat.provider.received[-1].tokens
    settled(chat.agent.send(original, chat.request()))
    assert len(plans) == len(copies)


@pytest.mark.parametrize("kind", [anthropic.AnthropicBedrock, anthropic.AnthropicVertex])
def test_a_cloud_gets_the_beta_that_an_edit_needs(kind):
    chat = Chat()
    step = Reply(calls=always_calls(None).calls, thinking="Let me look.")
    chat.provider = FakeProvider("anthropic", step, input_limit=LIMIT)
    chat.agent.parameters |= {"model": "claude-fable-5-2", "thinking": {"type": "adaptive"}}
    client = wrap(chat.provider.client(kind), input_limit=LIMIT)
    for _ in range(14):
        chat.answer(client.messages.create(**chat.request()))
    assert "thinking-binding-controls-2026-08-01" in chat.provider.received[-1].betas
    assert not chat.provider.refusals


def test_a_client_whose_requests_would_miss_the_hook_is_refused():
    elsewhere = FakeProvider("anthropic").client()

    class Borrowed(anthropic.Anthropic):
        messages = cached_property(lambda _: elsewhere.messages)

    class Rebuilt(openai.OpenAI):
        responses = property(Responses)

    class Uncopyable(openai.OpenAI):
        def __init__(self, api_key):
            super().__init__(api_key=api_key)

    for kind in Borrowed, Rebuilt, Uncopyable:
        with pytest.raises(InvalidOption, match=f"{kind.__name__} cannot be managed"):
            wrap(kind(api_key="fake"))


@pytest.mark.parametrize(
    "send",
    [
        lambda chat, client: client.converse(**chat.request()),
        lambda chat, client: list(client.converse_stream(**chat.request())["stream"]),
    ],
    ids=["converse", "converse_stream"],
)
def test_boto3_meets_both_tiers_and_an_overflow(send):
    play_until_compacted(CONVERSE, FakeProvider.client, send)


def test_a_wrapped_boto3_client_behaves_as_the_bare_one():
    chat, plans = Chat(CONVERSE), []
    bare = chat.provider.client()
    client = wrap(wrap(bare, policy=Policy.classic(), on_plan=plans.append))
    streams = [each.converse_stream(**chat.request())["stream"] for each in (bare, client)]
    assert [next(iter(stream)) for stream in streams] == [
        {"messageStart": {"role": "assistant"}}
    ] * 2
    streams[1].close()
    assert chat.provider.received[0].body == chat.provider.received[1].body and len(plans) == 1
    chat.provider.fail(429)
    with pytest.raises(client.exceptions.ThrottlingException):
        client.converse(**chat.request())


def test_boto3s_client_for_another_service_is_refused():
    session = boto3.Session("fake", "fake", region_name="us-east-1")
    with pytest.raises(InvalidOption, match="not bedrock-runtime"):
        wrap(session.client("bedrock", config=Config(defaults_mode="legacy")))


@pytest.mark.parametrize("format", [CONVERSE, "openai-chat"])
def test_a_bedrock_model_writes_the_summaries(format):
    model = None if format == CONVERSE else "us.amazon.nova-pro-v1:0"
    run = Run(format, lambda client: ModelSummarizer(client, model), writer_format=CONVERSE)
    run.task_was_sent = lambda: run.task in json.dumps(run.fake.received[-1].body)
    run.play(90)
    assert not run.writer.refusals and not run.of_kind("compaction_failed")
    assert [event.profile for event in run.of_kind("compacted")][:2] == ["model"] * 2
    assert ("toolConfig" in run.writer.received[0].body) == (format == CONVERSE)


def test_a_summariser_asks_for_less_output_when_the_model_cannot_write_so_much():
    run, asked = Run(CONVERSE, ModelSummarizer), []

    def cap_output(params, **_):
        asked.append(params["inferenceConfig"]["maxTokens"])
        if asked[-1] > 2048:
            said = "The maximum tokens you requested exceeds the model limit of 2048."
            error = {"Error": {"Message": said}, "ResponseMetadata": {"HTTPStatusCode": 400}}
            raise ClientError(error, "Converse")

    run.window.summarizer.client.meta.events.register("provide-client-params", cap_output)
    run.task_was_sent = lambda: True
    while not run.of_kind("compacted") and not run.of_kind("compaction_failed"):
        run.play(1)
    assert not run.of_kind("compaction_failed") and len(asked) == 2


USAGE = {"usage": {"prompt_tokens": 40, "completion_tokens": 2}}
WORD, END = {"index": 0, "delta": {"content": "Hi"}}, {"delta": {}, "finish_reason": "stop"}


@pytest.mark.parametrize(
    "chunks",
    [
        [{"choices": [WORD]}, {"choices": [END], "x_groq": USAGE}],
        [{"choices": [WORD]}, {"choices": [END | USAGE]}],
        [{"choices": [WORD], **USAGE}] * 3 + [{"choices": [END], **USAGE}],
        [{"choices": [END]}, {"choices": [{"delta": {"content": ""}}], **USAGE}],
    ],
    ids=["groq", "moonshot", "running total", "openrouter"],
)
def test_a_streams_usage_is_recorded_once_wherever_the_server_puts_it(chunks, monkeypatch):
    recorded, recording = [], Call.recording
    monkeypatch.setattr(Call, "recording", lambda *given: recorded.append(1) or recording(*given))
    text = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    response = httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})
    chat, http = (
        Chat("openai-chat"),
        httpx2.Client(transport=httpx2.MockTransport(lambda _: response)),
    )
    with Conversation() as conversation:
        client = wrap(chat.provider.client(http_client=http))
        assert len(list(client.chat.completions.create(**chat.request(), stream=True))) == len(
            chunks
        )
    assert conversation.window.totals.tokens_billed == 40 and len(recorded) == 1
