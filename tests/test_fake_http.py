"""The fake provider behind the clouds' clients, boto3 and a real socket."""

import asyncio
import gzip
import json
import threading
import time

import anthropic
import httpx2
import openai
import pytest

from tokenweir.testing import Agent, Call, FakeProvider, ProviderError, Reply

STEP = Reply("Looking.", [Call("shell", {"command": "ls"})], "Which files?")
CLOUDS = ["Bedrock", "BedrockMantle", "Vertex", "Foundry", "AWS", "GoogleCloud"]
BETA = "thinking-binding-controls-2026-08-01"


def asked(format, *model, **parameters):
    agent = Agent(format, *model, **parameters)
    agent.add_user("List the files.")
    return agent


@pytest.mark.parametrize("cloud", CLOUDS)
def test_anthropics_cloud_clients_send_stream_and_are_refused(cloud):
    fake, agent = FakeProvider("anthropic", STEP, input_limit=2000), asked("anthropic")
    client = fake.client(getattr(anthropic, f"Anthropic{cloud}"))
    agent.add_reply(client.beta.messages.create(**agent.request(), betas=[BETA]))
    assert (fake.received[0].model, BETA in fake.received[0].betas) == ("claude-opus-5-5", True)
    agent.add_results("a")
    with client.messages.stream(**agent.request()) as stream:
        reply = stream.get_final_message()
    assert reply.usage.input_tokens == fake.received[-1].tokens
    agent.add_reply(reply)
    agent.add_results("word " * 3000)
    client = fake.client(getattr(anthropic, f"AsyncAnthropic{cloud}"))
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        asyncio.run(agent.send(client, agent.request()))


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses"])
@pytest.mark.parametrize("sdk_class", [openai.AzureOpenAI, openai.BedrockOpenAI])
def test_openais_cloud_clients(format, sdk_class):
    fake, agent = FakeProvider(format, STEP), asked(format, "prod-chat")
    assert agent.add_reply(agent.send(fake.client(sdk_class), agent.request()))
    assert fake.received[0].model == "prod-chat"


def test_gemini_on_vertex():
    fake, agent = FakeProvider("gemini", STEP), asked("gemini")
    client = fake.client(vertexai=True)
    assert agent.add_reply(agent.send(client, agent.request()))
    assert "publishers/google" in fake.received[0].path


def test_boto3_streams_and_raises_its_own_errors():
    arn = "arn:aws:bedrock:us-east-1:1:application-inference-profile/a"
    fake = FakeProvider("bedrock-converse", STEP, input_limit=1000)
    client, agent = fake.client(), asked("bedrock-converse", arn)
    events = list(client.converse_stream(**agent.request())["stream"])
    deltas = [
        event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event
    ]
    assert "".join(delta.get("text", "") for delta in deltas) == "Looking."
    arguments = "".join(delta["toolUse"]["input"] for delta in deltas if "toolUse" in delta)
    assert json.loads(arguments) == {"command": "ls"}
    assert events[-1]["metadata"]["usage"]["inputTokens"] == fake.received[0].tokens
    assert fake.received[0].model == arn

    fake.fail(429)
    with pytest.raises(client.exceptions.ThrottlingException):
        client.converse(**agent.request())
    agent.add_user("word " * 2000)
    with pytest.raises(client.exceptions.ValidationException, match="Input Tokens Exceeded"):
        client.converse(**agent.request())


def test_a_served_stream_comes_event_by_event_with_a_ping():
    fake, agent, gate = FakeProvider("anthropic", STEP), asked("anthropic"), threading.Event()
    with fake.serve(gate.wait) as url, httpx2.Client(trust_env=False) as http:
        body = {**agent.request(), "stream": True}
        with http.stream("POST", f"{url}/v1/messages?beta=true", json=body) as response:
            lines = response.iter_lines()
            assert next(lines) == "event: message_start"
            gate.set()
            assert "event: ping" in list(lines)
        client = anthropic.Anthropic(base_url=url, api_key="a key", http_client=http)
        with client.messages.stream(**agent.request()) as stream:
            assert agent.add_reply(stream.get_final_message())
    assert fake.received[0].path == "/v1/messages?beta=true"
    assert any("a key" in value for value in fake.received[1].headers.values())


def test_served_bodies_may_be_packed_chunked_or_broken():
    fake, body = FakeProvider("openai-chat"), json.dumps(asked("openai-chat").request()).encode()
    with fake.serve() as url, httpx2.Client(base_url=url, trust_env=False) as http:
        path, packed = "/v1/chat/completions", {"content-encoding": "gzip"}
        assert http.post(path, content=gzip.compress(body), headers=packed).status_code == 200
        assert http.post(path, content=iter([body[:9], body[9:]])).status_code == 200
        for broken in body[:-1], b"[]", b"\xff":
            assert http.post(path, content=broken).status_code == 400
        assert http.get("/v1/models").status_code == 404


def test_a_served_timeout_lasts_until_the_client_leaves():
    fake = FakeProvider("openai-chat")
    fake.fail("timeout")
    with fake.serve() as url, httpx2.Client(base_url=url, trust_env=False, timeout=0.2) as http:
        with pytest.raises(httpx2.ReadTimeout):
            http.post("/chat/completions", json=asked("openai-chat").request())
        deadline = time.monotonic() + 10
        while not (fake.received and fake.received[0].abandoned):
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_a_body_that_cannot_be_answered_is_refused():
    with pytest.raises(ProviderError, match="Unknown parameter: 'stream'"):
        FakeProvider("openai-responses").compact({"model": "gpt-5", "input": "Hi.", "stream": True})
    request = asked("bedrock-converse").request()
    with pytest.raises(ProviderError, match="Malformed body"):
        FakeProvider("bedrock-converse").create({**request, "system": [{}]})
