"""ATIF trajectories and HAR captures."""

import base64
import json

import httpx2
import pytest

from tests.support.logs import START, jsonl, stamp
from tokenweir import Policy, Usage
from tokenweir.replay import InvalidLog, parse_logs, read_logs, recorded, simulate
from tokenweir.testing import Agent, Call, FakeProvider, Reply


def acts(number, **more):
    call = {"tool_call_id": f"c{number}", "function_name": "read", "arguments": {"path": "a"}}
    return {
        "source": "agent",
        "timestamp": stamp(number),
        "message": "",
        "tool_calls": [call],
        "observation": {"results": [{"source_call_id": f"c{number}", "content": f"file {number}"}]},
        "metrics": {"prompt_tokens": 2000 + number, "cached_tokens": 1500},
        **more,
    }


def trajectory(*steps, **more):
    opening = [{"source": "system", "message": "Be brief."}, {"source": "user", "message": "Go."}]
    agent = {"name": "mine", "version": "1", "model_name": "gpt-5"}
    steps = [*opening, *(steps or (acts(1), acts(2)))]
    return {"schema_version": "ATIF-v1.7", "agent": agent, "steps": steps, **more}


def read(document):
    return parse_logs(jsonl([document]), "log")


def test_a_trajectory_gives_valid_requests_with_their_usage_and_times():
    loose = {"results": [{"content": [{"type": "text", "text": "$ ls"}, {"type": "image"}]}]}
    (log,) = read(trajectory(acts(1), acts(2, observation=loose), acts(3, model_name="gpt-4o")))
    assert [(step.time - START, step.model) for step in log] == [
        (1, "gpt-5"),
        (2, "gpt-5"),
        (3, "gpt-4o"),
    ]
    assert [sent.tokens for sent in simulate(log, Policy.off()).requests] == [2001, 2002, 2003]
    assert log.steps[0].reported == Usage(2001, cache_read=1500)
    assert log.steps[2].history.last == {"role": "user", "content": "$ ls"}
    assert "images" in log.notes[0]
    for step in log:
        FakeProvider("openai-chat").check(step.request)


def test_copied_steps_and_steps_without_a_model_are_history_and_no_calls():
    (log,) = read(trajectory(acts(1, is_copied_context=True), acts(2, llm_call_count=0), acts(3)))
    assert ([step.history.length for step in log], log.inherited) == ([6], 1)


def test_a_boundary_replaces_the_history():
    extra = {"context_management": {"type": "compaction", "boundary": "replace"}}
    summary = {"results": [{"content": "So far: a."}]}
    boundary = {"source": "system", "message": "Compacted", "observation": summary, "extra": extra}
    (log,) = read(trajectory(acts(1), boundary, acts(2)))
    assert log.steps[1].request["messages"] == [{"role": "user", "content": "So far: a."}]


def test_an_embedded_subagent_is_billed_and_one_elsewhere_is_named():
    elsewhere = {"results": [{"subagent_trajectory_ref": [{"trajectory_path": "other.json"}]}]}
    inner = trajectory(acts(5), trajectory_id="t")
    main, side = read(trajectory(acts(1, observation=elsewhere), subagent_trajectories=[inner]))
    assert (side.source, len(side.steps)) == ("agent:t", 1)
    assert "subagent" in main.notes[0]


def exchange(
    turn, url="https://api.example/v1/chat/completions", body=None, reply=None, status=200
):
    roles = ("user", "assistant") * turn + ("user",)
    messages = [{"role": role, "content": f"Line {at}"} for at, role in enumerate(roles)]
    body = json.dumps(body or {"model": "gpt-5", "messages": messages})
    reply = reply or json.dumps({"usage": {"prompt_tokens": 100 + turn, "completion_tokens": 1}})
    content = {"text": base64.b64encode(reply.encode()).decode(), "encoding": "base64"}
    return {
        "startedDateTime": stamp(turn),
        "time": 850.5,
        "request": {"method": "POST", "url": url, "postData": {"text": body}},
        "response": {"status": status, "content": content},
    }


def capture(*entries):
    return {"log": {"version": "1.2", "entries": list(entries)}}


@pytest.mark.parametrize(
    ("format", "model", "path"),
    [
        ("anthropic", "claude-sonnet-4-5", "/v1/messages?beta=true"),
        ("openai-chat", "gpt-5", "/v1/chat/completions"),
        ("openai-responses", "gpt-5", "/v1/responses"),
        ("gemini", "gemini-2.5-pro", "/v1beta/models/gemini-2.5-pro:generateContent?key=k"),
        ("bedrock-converse", "amazon.nova-pro-v1:0", "/model/amazon.nova-pro-v1%3A0/converse"),
    ],
)
def test_a_capture_gives_each_format_s_calls_with_their_usage(format, model, path):
    agent, fake = Agent(format, model), FakeProvider(format, Reply(calls=[Call("shell")]))
    agent.add_user("Go.")
    entries = []
    for turn in range(3):
        reply = fake.create(request := agent.request())
        body = {key: value for key, value in request.items() if value != model or "-" not in path}
        entries.append(exchange(turn, f"https://api.example{path}", body, json.dumps(reply)))
        agent.add_reply(reply)
        agent.add_results("ok")
    (log,) = read(capture(*entries))
    assert (log.format, {step.model for step in log}) == (format, {model})
    assert [step.reported.prompt for step in log] == [each.tokens for each in fake.received]
    assert [step.time - START for step in log] == [0, 1, 2]


def test_a_streamed_reply_gives_its_usage():
    start = {
        "type": "message_start",
        "message": {"usage": {"input_tokens": 70, "output_tokens": 1}},
    }
    end = {"type": "message_delta", "usage": {"output_tokens": 9}}
    stream = "".join(
        f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in (start, end)
    )
    (log,) = read(capture(exchange(0, "https://api.example/v1/messages", reply=stream)))
    assert log.steps[0].reported == Usage(70, 9)


def test_other_traffic_failed_calls_and_a_second_capture_are_not_billed(tmp_path):
    others = [
        exchange(1, f"https://api.example/v1/{end}") for end in ("messages/count_tokens", "x")
    ]
    for name in "a.har", "b.har":
        entries = exchange(0), *others, exchange(1, status=429), exchange(1, status=-1), exchange(1)
        (tmp_path / name).write_text(json.dumps(capture(*entries)), encoding="utf-8-sig")
    (log,) = read_logs(tmp_path)
    assert [step.reported.prompt for step in log] == [100, 101]


BODILESS = {**exchange(0), "request": {"method": "POST", "url": "/v1/messages"}}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (capture(exchange(0), BODILESS), r"log\.entries\[1\]: .* capture bodies too"),
        (trajectory(acts(1, source="tool")), r'steps\[2\]: "source" is none of'),
        (trajectory(schema_version="ATIF-v2.0"), "not ATIF-v1.x"),
    ],
)
def test_a_broken_export_is_refused_with_its_place(document, message):
    with pytest.raises(InvalidLog, match=message):
        read(document)


def events(*data):
    return "".join(f"data: {json.dumps(each)}\n\n" for each in data)


def test_the_passes_that_a_stream_adds_after_a_server_tool_are_billed():
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 2000}}}
    usage = {"input_tokens": 2500, "cache_read_input_tokens": 9000, "output_tokens": 9}
    stream = events(start, {"type": "message_delta", "usage": usage})
    body = {"model": "claude-sonnet-4-5", "messages": [{"role": "user", "content": "Search."}]}
    (log,) = read(capture(exchange(0, "https://api.example/v1/messages", body, stream)))
    assert log.steps[0].reported.prompt == 2000
    assert recorded(log).dollars == pytest.approx((2500 + 0.1 * 9000) * 3 / 1e6)


def test_a_stream_of_running_figures_gives_the_last():
    figures = {"promptTokenCount": 90}, {"promptTokenCount": 95, "cachedContentTokenCount": 80}
    stream = events(*({"usageMetadata": each} for each in figures))
    url = "https://api.example/v1beta/models/gemini-2.5-pro:streamGenerateContent"
    body = {"contents": [{"role": "user", "parts": [{"text": "Go."}]}]}
    (log,) = read(capture(exchange(0, url, body, stream)))
    assert (log.steps[0].reported.prompt, log.steps[0].reported.cache_read) == (95, 80)


@pytest.mark.parametrize(
    ("format", "end"),
    [("anthropic", "invoke-with-response-stream"), ("bedrock-converse", "converse-stream")],
)
@pytest.mark.parametrize("as_text", [False, True])
def test_bedrock_s_binary_streams_give_their_usage(format, end, as_text):
    model = "us.anthropic.claude-sonnet-4-5"
    agent, fake = Agent(format, model), FakeProvider(format, '{"usage": {"inputTokens": 1}}')
    agent.add_user("Go.")
    url = f"https://api.example/model/{model}/{end}"
    with httpx2.Client(transport=fake.transport()) as client:
        stream = client.post(url, json=agent.request()).content
    entry = exchange(0, url, agent.request())
    entry["response"]["content"]["text"] = base64.b64encode(stream).decode()
    if as_text:
        entry["response"]["content"] = {"text": stream.decode(errors="replace")}
    (log,) = read(capture(entry))
    assert log.steps[0].reported.prompt == fake.received[0].tokens


def test_a_deployment_is_priced_as_the_model_that_its_reply_names():
    url = "https://api.example/openai/deployments/prod/chat/completions"
    body = {"model": "prod", "messages": [{"role": "user", "content": "Go."}]}
    reply = json.dumps({"model": "gpt-5", "usage": {"prompt_tokens": 100}})
    (log,) = read(capture(exchange(0, url, body, reply)))
    assert log.steps[0].model == "gpt-5"


def test_a_conversation_that_moves_to_another_api_is_replayed_in_each_one_s_format():
    turns = [("user", "Line 0"), ("model", "Line 1"), ("user", "Line 2")]
    body = {"contents": [{"role": role, "parts": [{"text": text}]} for role, text in turns]}
    url = "https://api.example/v1beta/models/gemini-2.5-pro:generateContent"
    logs = read(capture(exchange(0), exchange(1, url, body), exchange(2)))
    replayed = [(log.format, len(simulate(log).requests)) for log in logs]
    assert replayed == [("openai-chat", 2), ("gemini", 1)]


def test_a_step_of_no_size_among_steps_with_usage_is_no_call():
    nothing = {"prompt_tokens": 0, "completion_tokens": 0}
    (log,) = read(trajectory(acts(1), acts(2, model_name="<synthetic>", metrics=nothing), acts(3)))
    assert [step.model for step in log] == ["gpt-5", "gpt-5"]
    (log,) = read(trajectory(acts(1, metrics=nothing), acts(2, metrics=nothing)))
    assert len(log.steps) == 2


def test_a_trajectory_s_cache_lasts_as_long_as_its_writes_show():
    lives = {"ephemeral_1h_input_tokens": 2000, "ephemeral_5m_input_tokens": 0}
    extra = {"cache_creation_input_tokens": 2000, "cache_creation": lives}
    first = acts(1, model_name="claude-sonnet-4-5", metrics={"prompt_tokens": 2000, "extra": extra})
    (log,) = read(trajectory(first, acts(1000, model_name="claude-sonnet-4-5")))
    assert log.steps[0].reported.cache_write_long == 2000
    for policy in Policy.off(), Policy():
        assert simulate(log, policy).requests[1].cached == 2000


def test_a_step_without_usage_keeps_a_size_after_the_history_has_shrunk():
    long = {"results": [{"source_call_id": "c1", "content": "word " * 20_000}]}
    extra = {"context_management": {"boundary": "replace"}}
    summary = {"results": [{"content": "word " * 1000}]}
    boundary = {"source": "system", "message": "", "observation": summary, "extra": extra}
    (log,) = read(trajectory(acts(1, observation=long), acts(2), boundary, acts(3, metrics=None)))
    assert simulate(log).requests[2].tokens == pytest.approx(100, abs=5)
