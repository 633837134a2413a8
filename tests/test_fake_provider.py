import asyncio
import copy
import json
import subprocess
import sys

import pytest

from tests.support.recorded import needs_data, request_rows
from tokenweir import ContextWindow, InvalidOption, count_request
from tokenweir.testing import Agent, Call, FakeClock, FakeProvider, ProviderError, Reply

CONVERSE = "bedrock-converse"
FORMATS = ["anthropic", "openai-chat", "openai-responses", "gemini", CONVERSE]
every_format = pytest.mark.parametrize("format", FORMATS)
BATCH = Reply("Looking.", [Call("shell", {"command": "ls"}), Call("shell")], "Which files?")
# The recordings keep no headers.
BETAS = ["compact-2026-01-12", "context-management-2025-06-27", "interleaved-thinking-2025-05-14"]


def looping(format, steps=2, output="a file", **parameters):
    agent, fake = Agent(format, system="Be brief.", **parameters), FakeProvider(format, BATCH)
    agent.add_user("List the files.")
    for _ in range(steps):
        agent.add_reply(fake.create(agent.request()))
        agent.add_results(output, output)
    return agent


def refusal(format, request, **options):
    with pytest.raises(ProviderError) as caught:
        FakeProvider(format, **options).check(request)
    return caught.value


def shape(value):
    return {key: shape(each) for key, each in value.items()} if isinstance(value, dict) else None


@needs_data
@every_format
def test_it_accepts_every_request_that_the_real_provider_accepted(format):
    fake = FakeProvider(format)
    for row in request_rows(format):
        defaults = {"max_tokens": 64_000, "betas": BETAS} if format == "anthropic" else {}
        request = (
            row["request"]["input"]["converse"]
            if row["endpoint"] == "count-tokens"
            else row["request"]
        )
        named = {"modelId" if format == CONVERSE else "model": row["model"]}
        assert fake.create({**defaults, **request, **named})


@needs_data
def test_it_refuses_the_recorded_invalid_requests_in_the_same_shape():
    for row in request_rows("errors"):
        # The text of the requests that were too long was not recorded.
        limit = 5 if row["kind"] == "context_overflow" else None
        error = refusal(row["format"], {**row["request"], "model": row["model"]}, input_limit=limit)
        assert error.status_code == row["status"]
        assert shape(error.body) == shape(row["error"])
        for key in {"type", "code", "status"} & row["error"]["error"].keys():
            assert error.body["error"][key] == row["error"]["error"][key]


@every_format
def test_no_message_of_a_tool_loop_can_go_missing(format):
    agent = (
        looping(format, thinking={"type": "adaptive"}) if format == "anthropic" else looping(format)
    )
    FakeProvider(format).check(agent.request())
    first = 2 if format == "openai-chat" else 1
    for at in range(first, len(agent.messages)):
        rest = agent.messages[:at] + agent.messages[at + 1 :]
        assert refusal(format, {**agent.request(), agent.history_key: rest}).status_code == 400


@every_format
def test_empty_content_is_refused(format):
    agent = Agent(format)
    assert refusal(format, agent.request())
    agent.messages.append({"role": "user", "parts" if format == "gemini" else "content": []})
    assert "empty" in str(refusal(format, agent.request()))


@every_format
def test_a_malformed_body_is_a_400(format):
    agent = Agent(format)
    agent.messages.append(7)
    assert refusal(format, agent.request()).status_code == 400


def test_gemini_3_wants_a_signature_on_each_step_of_the_open_turn():
    agent = looping("gemini")
    del agent.messages[3]["parts"][2]["thoughtSignature"]
    assert "thought_signature" in str(refusal("gemini", agent.request()))
    FakeProvider("gemini").check({**agent.request(), "model": "gemini-2.5-pro"})
    agent.add_user("Now something else.")
    FakeProvider("gemini").check(agent.request())


@pytest.mark.parametrize("format", FORMATS[:4])
def test_the_limits_are_exact_and_the_window_can_recover(format):
    request = looping(format, 8, "a file name " * 200).request()
    tokens = FakeProvider(format).check(request)
    assert tokens == pytest.approx(count_request(request, format), rel=0.03)
    assert FakeProvider(format, input_limit=tokens).check(request) == tokens
    assert refusal(format, request, input_limit={request["model"]: tokens - 1}).status_code == 400
    assert refusal(format, request, max_request_bytes=10_000).status_code == 413

    fake, window = FakeProvider(format, input_limit=tokens // 2), ContextWindow(format)
    with pytest.raises(ProviderError) as caught:
        fake.create(window.prepare(request).request)
    fake.create(window.recover(caught.value).request)
    assert (fake.requests, fake.refusals) == (2, 1)


@pytest.mark.parametrize(
    ("format", "parameters", "seconds"),
    [
        ("anthropic", {"cache_control": {"type": "ephemeral"}}, 300),
        ("anthropic", {"cache_control": {"type": "ephemeral", "ttl": "1h"}}, 3600),
        ("openai-chat", {}, 1800),
        ("openai-responses", {"prompt_cache_options": {"ttl": "12h"}}, 43_200),
        ("gemini", {}, 300),
    ],
)
def test_the_cache_lives_from_its_last_use_and_an_edit_breaks_it(format, parameters, seconds):
    clock, agent = FakeClock(), looping(format, 2, "a file name " * 300, **parameters)
    # These keep old reasoning, whose loss at a new turn would break the cache too.
    models = {"anthropic": "claude-opus-5", "gemini": "gemini-3.5-flash"}
    agent.parameters["model"] = models.get(format, "gpt-5.6")
    fake = FakeProvider(format, clock=clock)

    def read_after(pause):
        clock.advance(pause)
        agent.add_reply(fake.create(agent.request()))
        agent.add_user("Go on.")
        return fake.received[-1].cache_read

    assert read_after(0) == 0
    assert fake.received[0].cache_write >= read_after(seconds) > 3600
    assert read_after(seconds) > 3600
    assert read_after(seconds + 1) == 0
    agent.messages[:] = json.loads(json.dumps(agent.messages).replace("List the", "Show the"))
    assert read_after(1) == 0


def test_anthropic_caches_nothing_unless_asked():
    fake, request = FakeProvider("anthropic"), looping("anthropic", 2, "a name " * 900).request()
    fake.create(request)
    usage = fake.create(request)["usage"]
    assert usage["input_tokens"] == fake.received[-1].tokens


@every_format
def test_replies_play_in_order_and_the_record_is_bounded(format):
    fake, agent = FakeProvider(format, ["second"], keep=2), looping(format)
    fake.queue("first")
    for text in "first", "second", "Done.":
        assert text in json.dumps(fake.create(agent.request()))
    assert (len(fake.received), fake.requests) == (2, 3)


@every_format
def test_a_request_is_not_changed(format):
    request = looping(format).request()
    before = copy.deepcopy(request)
    FakeProvider(format).create(request)
    assert request == before


@every_format
@pytest.mark.parametrize("is_async", [False, True])
def test_the_real_sdk_sends_what_a_direct_call_does(format, is_async):
    fake, agent = FakeProvider(format, BATCH), Agent(format, system="Be brief.")
    if is_async and format == CONVERSE:
        with pytest.raises(InvalidOption, match="not async"):
            fake.async_client()
        return
    sdk = fake.async_client() if is_async else fake.client()
    client = sdk.aio if is_async and format == "gemini" else sdk

    async def play():
        agent.add_user("List the files.")
        for _ in range(3):
            reply = agent.send(client, agent.request())
            calls = agent.add_reply(await reply if is_async else reply)
            assert fake.received[-1].tokens > 0
            assert [call.arguments for call in calls] == [{"command": "ls"}, {}]
            agent.add_results("a", "b")
            expected = fake.check(agent.request())
        reply = agent.send(client, agent.request())
        await reply if is_async else None
        assert fake.received[-1].tokens == expected

    asyncio.run(play())


@every_format
def test_faults_reach_the_sdk_as_its_own_errors(format):
    fake, agent = FakeProvider(format), looping(format)
    client = fake.client()
    fake.fail("timeout", 429, 529, "empty")
    for words in "Timeout", "429", "529":
        with pytest.raises(Exception, match=r".") as caught:
            agent.send(client, agent.request())
        said = f"{type(caught.value).__name__} {caught.value} {vars(caught.value)}"
        assert words in said
        assert not isinstance(caught.value, ProviderError)
    length = len(agent.messages)
    agent.add_reply(agent.send(client, agent.request()))
    assert len(agent.messages) == length
    assert fake.refusals == 0


def streamed(format, client, request):
    if format == "anthropic":
        with client.messages.stream(**request) as stream:
            return stream.get_final_message()
    if format == "openai-chat":
        usage = {"include_usage": True}
        with client.chat.completions.stream(**request, stream_options=usage) as stream:
            return stream.get_final_completion()
    if format == "openai-responses":
        with client.responses.stream(**request) as stream:
            return stream.get_final_response()
    chunks = list(client.models.generate_content_stream(**request))
    parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
    chunks[-1].candidates[0].content.parts = parts
    return chunks[-1]


@pytest.mark.parametrize("format", FORMATS[:4])
def test_a_stream_adds_up_to_a_reply_that_can_go_back(format):
    fake, agent = FakeProvider(format, BATCH), Agent(format, tools=())
    agent.add_user("List the files.")
    reply = streamed(format, fake.client(), agent.request())
    assert [call.arguments for call in agent.add_reply(reply)] == [{"command": "ls"}, {}]
    assert "Looking." in repr(agent.messages)
    assert f"={fake.received[0].tokens}" in repr(
        getattr(reply, "usage", None) or reply.usage_metadata
    )
    agent.add_results("a", "b")
    fake.check(agent.request())


def test_text_over_the_output_limit_is_cut_off():
    agent = looping("anthropic", max_tokens=10)
    reply = FakeProvider("anthropic", "word " * 100).create(agent.request())
    assert reply["stop_reason"] == "max_tokens"
    assert len(reply["content"][0]["text"]) < 60


def test_openai_compacts_into_a_sealed_item():
    fake, agent = FakeProvider("openai-responses"), looping("openai-responses")
    output = fake.client().responses.compact(model="gpt-5", input=agent.messages).output
    assert [item.type for item in output] == ["message", "compaction"]
    fake.check({"model": "gpt-5", "input": output})
    output[1].encrypted_content += "A"
    assert "decrypted" in str(refusal("openai-responses", {"model": "gpt-5", "input": output}))


def test_misuse_is_named():
    with pytest.raises(InvalidOption, match="format"):
        FakeProvider("claude")
    with pytest.raises(InvalidOption, match="pending"):
        Agent("gemini").add_results("a")
    with pytest.raises(InvalidOption, match="fault"):
        FakeProvider("gemini").fail("slow")


def test_a_direct_call_needs_no_http_library():
    code = (
        "import sys; from tokenweir.testing import FakeProvider;"
        "FakeProvider('openai-responses').create({'model': 'gpt-5', 'input': 'Hello'});"
        "assert not {'httpx2', 'openai', 'pydantic'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
