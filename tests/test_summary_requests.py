"""A model is asked for its summary validly, with the agent's settings, and through the proxy."""

import json
import random

import pytest

from tests.support.agents import FORMATS, prose
from tests.support.proxies import Proxy, Stub, fetch
from tests.test_proxy_conversations import LIMIT, TASK, Work, only_under_pressure
from tokenweir import ContextWindow
from tokenweir._sdks.arguments import get
from tokenweir.summarizers import ModelSummarizer
from tokenweir.testing import Agent, Call, FakeProvider, Reply

ASKING = "Reply with the summary only"
STORY = "The build was looked at."
BEDROCK, GATEWAY = "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "anthropic/claude-opus-4.8"
BUDGET = {"type": "enabled", "budget_tokens": 24_000}


def summary_request(format, model, shape=lambda request: request, **parameters):
    fake, agent = (
        FakeProvider(format, Reply(calls=[Call("shell")])),
        Agent(format, model, **parameters),
    )
    client = fake.client()
    window = ContextWindow(format, summarizer=ModelSummarizer(client), input_limit=100_000)
    agent.add_user(TASK)
    for step in range(8):
        window.record(reply := agent.send(client, window.prepare(shape(agent.request())).request))
        agent.add_reply(reply)
        agent.add_results(prose(random.Random(step), 2000))
    fake.queue(STORY)
    assert STORY in json.dumps(window.compact(shape(agent.request())).request, default=str)
    assert not fake.refusals and "language" in json.dumps(fake.received[-1].body)
    return fake.received[-1]


@pytest.mark.parametrize(
    ("format", "model", "settings"),
    [
        ("openai-responses", "gpt-5.6", {"text": {"verbosity": "low"}}),
        ("openai-chat", "gpt-5.6", {"verbosity": "low", "reasoning_effort": "low"}),
        ("openai-chat", GATEWAY, {"tool_choice": "auto"}),
        ("anthropic", "claude-opus-4-8", {"output_config": {"effort": "low"}}),
        ("bedrock-converse", "us.anthropic.claude-opus-4-8", {"outputConfig": {"effort": "low"}}),
    ],
)
def test_what_the_cache_depends_on_is_kept(format, model, settings):
    asked = summary_request(format, model, **settings)
    assert {name: asked.body.get(name) for name in settings} == settings
    assert asked.cache_read > 0.9 * asked.tokens
    assert "claude" in model or "cache_control" not in json.dumps(asked.body)


@pytest.mark.parametrize("format", ["anthropic", "openai-chat", "openai-responses"])
def test_the_agents_idempotency_key_stays_with_its_own_request(format):
    asked = summary_request(format, None, extra_headers={"Idempotency-Key": "7", "x-team": "a"})
    assert asked.headers["x-team"] == "a" and "idempotency-key" not in asked.headers


def test_markers_inside_results_count_towards_the_four():
    def marked(message):
        text = {"type": "text", "text": "ok", "cache_control": {"type": "ephemeral"}}
        return {**message, "content": [{**message["content"][0], "content": [text]}]}

    def shape(request):
        messages = enumerate(request["messages"])
        shaped = [marked(each) if at in (2, 4, 6) else each for at, each in messages]
        system = [{"type": "text", "text": "Mend.", "cache_control": {"type": "ephemeral"}}]
        return {**request, "system": system, "messages": shaped}

    asked = summary_request("anthropic", None, shape)
    assert json.dumps(asked.body).count("cache_control") == 4


@pytest.mark.parametrize("key", ["thinking", "reasoning_config"])
def test_converse_leaves_room_for_the_thinking_budget(key):
    fields = {
        "additionalModelRequestFields": {key: BUDGET},
        "inferenceConfig": {"maxTokens": 32_000},
    }
    asked = summary_request("bedrock-converse", BEDROCK, **fields)
    assert asked.body["inferenceConfig"]["maxTokens"] > 24_000


@pytest.mark.parametrize("ttl", ["5m", "1h"])
@pytest.mark.parametrize(
    ("format", "model"),
    [("anthropic", None), ("openai-chat", GATEWAY), ("bedrock-converse", BEDROCK)],
)
def test_the_callers_four_markers_leave_no_place_for_a_fifth(format, model, ttl):
    def marked(message):
        blocks = message["content"]
        blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
        if format == "bedrock-converse":
            return {
                **message,
                "content": [*blocks, {"cachePoint": {"type": "default", "ttl": ttl}}],
            }
        marker = {"cache_control": {"type": "ephemeral", "ttl": ttl}}
        return {**message, "content": [*blocks[:-1], {**blocks[-1], **marker}]}

    def shape(request):
        messages = list(request["messages"])
        for at in [at for at, own in enumerate(messages) if get(own, "role") != "assistant"][:4]:
            messages[at] = marked(messages[at])
        return {**request, "messages": messages}

    body = json.dumps(summary_request(format, model, shape).body)
    assert body.count("cache_control") + body.count("cachePoint") == 4


class Summarised(Work):
    def __init__(self, format, summary):
        super().__init__(format, limit=10 * LIMIT)
        self.summary, self.asked = summary, 0

    def _reply(self, received):
        if ASKING not in json.dumps(received.body):
            return super()._reply(received)
        self.asked += 1
        return self.summary


def played(work, folder, *options):
    options = "--input-limit", LIMIT, *only_under_pressure(folder), *options
    (folder / "policy.toml").write_text("break_even = false\npressure_clearing = false\n")
    with work.fake.serve() as upstream, Proxy(upstream, *options) as proxy:
        work.play(proxy.url, 40)
        return proxy.stop()


@pytest.mark.parametrize("format", FORMATS)
def test_the_proxy_asks_the_conversations_own_model(format, tmp_path):
    work = Summarised(format, STORY)
    printed = played(work, tmp_path, "--summarizer", "model")
    assert work.asked == printed.count(" compacted (") > 1 and not work.fake.refusals
    assert STORY in json.dumps(work.sent()) and TASK in json.dumps(work.sent())


@pytest.mark.parametrize(("options", "asked"), [(("--summarizer", "model"), 3), ((), 0)])
def test_a_model_that_fails_opens_the_breaker_and_is_only_asked_if_chosen(tmp_path, options, asked):
    work = Summarised("openai-chat", " ")
    printed = played(work, tmp_path, *options)
    assert work.asked == asked and ("breaker_opened" in printed) is bool(asked)
    assert " compacted (" in printed and not work.fake.refusals


def test_each_summary_is_asked_for_with_its_own_callers_credential():
    turns = [
        {"role": ("user", "model")[n % 2], "parts": [{"text": prose(random.Random(n), 500)}]}
        for n in range(15)
    ]
    path = "/v1beta/models/gemini-2.5-pro"
    reply = {"candidates": [{"content": {"parts": [{"text": STORY}]}, "finishReason": "STOP"}]}
    with Stub() as stub, Proxy(stub.url, "--input-limit", LIMIT, "--summarizer", "model") as proxy:
        stub.answer = lambda handler: handler.reply(body=json.dumps(reply).encode())
        for key in "one", "two":
            headers = {
                "x-goog-api-key": key,
                "Idempotency-Key": "7",
                "content-type": "application/json",
            }
            turns[0]["parts"] = [{"text": f"I am number {key}."}]
            body = json.dumps({"contents": turns}).encode()
            fetch(proxy.url, f"{path}:streamGenerateContent?alt=sse", body, headers)
            *asked, sent = [stub.next() for _ in range(stub.received.qsize())]
            assert STORY.encode() in sent.body and sent.headers["idempotency-key"] == "7"
            assert {
                (own.head, own.headers["x-goog-api-key"], own.headers["idempotency-key"])
                for own in asked
            } == {(f"POST {path}:generateContent", key, None)}
