import codecs
import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.logs import START, ClaudeLog, CodexLog, call, claude_session, jsonl, result, text
from tests.support.recorded import DATA, needs_data
from tests.test_log_exports import capture, exchange, trajectory
from tokenweir import TokenweirError
from tokenweir.replay import InvalidLog, _records, parse_logs, read_logs, simulate
from tokenweir.testing import FakeProvider


def only(data, **options):
    (log,) = parse_logs(data, "log", **options)
    return log


def contents(step):
    return [message["content"] for message in step.request["messages"]]


def kinds(step):
    return [item.get("role") or item["type"] for item in step.request["input"]]


def assert_valid(log):
    fake = FakeProvider(log.format)
    for step in log:
        fake.check(step.request)


def test_a_response_over_several_lines_is_one_step_with_its_results_merged():
    log = ClaudeLog()
    log.user("go")
    first = log.assistant("m1", call("a"), usage={"input_tokens": 9, "output_tokens": 1})
    log.user([result("a")])
    log.assistant("m1", call("b"), usage={"input_tokens": 9, "output_tokens": 40})
    log.add("progress", data={"message": {"type": "assistant"}})
    log.user([result("b"), text("a reminder")], parentUuid=first)
    log.assistant("m2", text("done"))
    one, two = only(log.bytes())
    assert one.usage["output_tokens"] == 40
    assert one.reply == [{"role": "assistant", "content": [call("a"), call("b")]}]
    assert contents(two)[2] == [result("a"), result("b"), text("a reminder")]
    assert two.request["messages"][1] is one.reply[0]
    assert (one.time, two.time) == (START + 1, START + 6)


def test_a_result_may_be_written_before_its_call():
    log = ClaudeLog()
    log.user("go")
    log.user([result("a")], parentUuid="u2")
    log.assistant("m1", call("a"), parentUuid="u0")
    log.assistant("m2", text("done"), parentUuid="u1")
    assert contents(only(log.bytes()).steps[1]) == [[text("go")], [call("a")], [result("a")]]


def test_gaps_in_a_log_still_give_valid_requests():
    log = ClaudeLog()
    log.user([result("lost", "an orphan")], parentUuid="absent")
    log.assistant("m1", text(" "), call("never answered"))
    log.user("stop", parentUuid="absent too")
    log.assistant("m2", text("ok"))
    log.assistant("local", text("No response requested."), model="<synthetic>")
    log.assistant("m3", text("unprompted"))
    log.assistant("m4", text("again"))
    read = only(log.bytes().replace(b"never answered", b"never"))
    assert len(read.steps) == 4
    assert "an orphan" in contents(read.steps[0])[0][0]["text"]
    assert_valid(read)


def test_a_rewind_leaves_the_abandoned_branch_out():
    log = ClaudeLog()
    log.user("one")
    fork = log.assistant("m1", text("1"))
    log.user("wrong")
    log.assistant("m2", text("2"))
    log.user("right", parentUuid=fork)
    log.assistant("m3", text("3"))
    _, abandoned, last = only(log.bytes())
    assert contents(abandoned)[-1] == [text("wrong")]
    assert contents(last) == [[text("one")], [text("1")], [text("right")]]


def test_a_compaction_starts_the_history_again_and_a_title_does_not():
    log = claude_session(2)
    log.add("summary", summary="A title")
    log.assistant("before", text("hm"))
    log.add("system", subtype="compact_boundary", parentUuid=None)
    log.user("So far: tests.", isCompactSummary=True)
    log.assistant("after", text("on"))
    *_, before, after = only(log.bytes())
    assert len(contents(before)) == 5
    assert contents(after) == [[text("So far: tests.")]]


@pytest.mark.parametrize("named", [{}, {"agentId": "x1"}])
def test_a_sidechain_is_its_own_conversation(named):
    log = ClaudeLog()
    log.user("go")
    task = log.assistant("m1", call("a", "Task"))
    log.user("look", parentUuid=None, isSidechain=True, **named)
    log.assistant("s1", text("found"), isSidechain=True, **named)
    log.user([result("a", "found")], parentUuid=task)
    log.assistant("m2", text("done"))
    main, side = parse_logs(log.bytes(), "log")
    assert (main.source, len(contents(main.steps[1]))) == ("main", 3)
    assert side.source.startswith("agent:")
    assert [contents(step) for step in side] == [[[text("look")]]]


def test_repeated_records_count_once_and_a_cycle_of_parents_ends():
    log = claude_session(3)
    log.add("progress", parentUuid="u8")
    log.add("progress")
    log.assistant("last", text("done"))
    assert [len(contents(step)) for step in only(log.bytes() * 2)] == [1, 3, 5, 7]


def test_requests_ask_for_the_caching_that_usage_shows():
    log = ClaudeLog()
    long = {"cache_creation_input_tokens": 5, "cache_creation": {"ephemeral_1h_input_tokens": 5}}
    for number, usage in enumerate([{}, long, {}, {"cache_creation_input_tokens": 5}]):
        log.user("go")
        log.assistant(f"m{number}", text("ok"), usage={"input_tokens": 1, **usage})
    lifetimes = [step.request["cache_control"].get("ttl") for step in only(log.bytes())]
    assert lifetimes == ["1h", "1h", "1h", None]


def test_codex_responses_are_told_apart_by_their_usage():
    log = CodexLog()
    log.say("user", "go")
    log.add("event_msg", type="token_count", info=None)
    log.item("reasoning", summary=[], content=None)
    log.call("a")
    log.answer("a")
    log.call("b")
    log.usage(100)
    log.usage(100, repeat=True)
    log.add("event_msg", type="agent_message", message="shown twice")
    log.say("assistant", "done")
    log.item("reasoning", summary=[])
    log.usage(200)
    log.say("user", "more")
    log.say("assistant", "ok")
    log.usage(300)
    read = only(log.bytes())
    assert [step.usage["input_tokens"] for step in read] == [100, 200, 300]
    assert read.steps[0].request["instructions"] == "Be brief."
    calls, outputs = ["function_call"] * 2, ["function_call_output"] * 2
    assert kinds(read.steps[2]) == ["user", "reasoning", *calls, *outputs, "assistant", "user"]
    assert_valid(read)


def test_codex_usage_may_come_before_its_items():
    log = CodexLog()
    log.say("user", "go")
    for number in 1, 2, 3:
        log.usage(100 * number)
        log.call(f"c{number}")
        log.answer(f"c{number}")
    read = [(step.usage["input_tokens"], len(kinds(step))) for step in only(log.bytes())]
    assert read == [(100, 1), (200, 3), (300, 5)]


def test_codex_compactions_and_rollbacks_replace_the_history():
    log = CodexLog()
    kept = [{"type": "message", "role": "user", "content": "kept"}, {"type": "compaction"}]
    for change in (
        lambda: None,
        lambda: log.add("compacted", message="", replacement_history=kept),
        lambda: log.add("event_msg", type="thread_rolled_back", num_turns=1),
        lambda: log.add("compacted", message="a summary"),
    ):
        change()
        log.say("user", "go")
        log.say("assistant", "ok")
    assert [kinds(step) for step in only(log.bytes())] == [["user"] * n for n in (1, 2, 2, 4)]


def test_a_pi_compaction_keeps_the_entries_that_it_names():
    def said(role, words, **more):
        return {"type": "message", "message": {"role": role, "content": [text(words)], **more}}

    reply = said("assistant", "ok", model="claude-opus-4-5", usage={"input": 5})
    entries = [{"type": "session"}, said("user", "old"), reply, said("user", "kept"), reply]
    entries += [{"type": "compaction", "summary": "so far", "firstKeptEntryIndex": 3}]
    last = only(jsonl([*entries, said("user", "new"), reply])).steps[-1]
    assert contents(last) == ["so far", [text("kept")], [text("ok")], [text("new")]]


def test_a_pi_message_under_another_type_is_refused():
    entry = {"type": "message", "message": {"role": "user", "content": "Go."}}
    with pytest.raises(InvalidLog, match=r'line 2: .* "type" is not "message"'):
        parse_logs(jsonl([entry, {**entry, "type": "Message"}]), "log")


CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "hi"},
    {"role": "assistant", "content": "hello"},
    {"role": "user", "content": "bye"},
]


@pytest.mark.parametrize(
    "data",
    [
        jsonl(CHAT),
        json.dumps(CHAT, indent=2).encode(),
        json.dumps({"model": "gpt-5", "messages": CHAT}).encode(),
        jsonl({"model": "gpt-5", "messages": CHAT[:end]} for end in (2, 4)),
        jsonl({"request": {"model": "gpt-5", "messages": CHAT[:end]}} for end in (2, 4)),
    ],
)
def test_plain_messages_and_requests_give_the_same_steps(data):
    one, two = only(data)
    assert (one.format, one.request["messages"]) == ("openai-chat", CHAT[:2])
    assert two.request["messages"] == CHAT
    assert two.request["messages"][1] is one.request["messages"][1]


def test_interleaved_plain_requests_are_sorted_into_conversations():
    other = [CHAT[0], {"role": "user", "content": "another"}]
    rows = [
        {"timestamp": time, "request": {"model": "gpt-5", "messages": messages}}
        for time, messages in ((START, CHAT[:2]), (START, other), ((START + 60) * 1000, CHAT))
    ]
    first, second = parse_logs(jsonl(rows), "log")
    assert [step.time for step in first] == [START, START + 60]
    assert second.steps[0].request["messages"] == other


@pytest.mark.parametrize(
    ("request_", "format"),
    [
        ({"model": "claude-opus-4-6", "messages": CHAT[1:]}, "anthropic"),
        ({"model": "local", "system": "Be brief.", "messages": CHAT[1:]}, "anthropic"),
        ({"model": "anthropic/claude-opus-4-6", "messages": CHAT}, "openai-chat"),
        ({"model": "gpt-5", "input": "hi"}, "openai-responses"),
        ({"contents": [{"role": "user", "parts": [{"text": "hi"}]}]}, "gemini"),
    ],
)
def test_the_format_is_told_from_the_request(request_, format):
    assert only(jsonl([request_])).format == format


SESSION = claude_session(3).bytes()


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + SESSION,
        SESSION.replace(b"\n", b"\r\n"),
        b"\n" + SESSION.replace(b"\n", b"\n \n"),
        SESSION.replace(b"\n", b"", 1),
        SESSION.rstrip(),
        SESSION + b'{"type": "user", "mess\r\n',
        SESSION + b'{"type": "user", "mess',
        SESSION + '{"type": "user", "message": "é'.encode()[:-1],
    ],
    ids=[
        "mark",
        "crlf",
        "blank",
        "joined",
        "unended",
        "cut and ended",
        "cut",
        "cut in a character",
    ],
)
def test_files_as_people_have_them_read_alike(data):
    assert [step.request for step in only(data)] == [step.request for step in only(SESSION)]


def test_a_token_count_may_have_a_decimal_point():
    usage = only(SESSION.replace(b": 5000", b": 5000.0")).steps[0].usage
    assert repr(usage["cache_read_input_tokens"]) == "5000"


def test_a_cut_line_is_mentioned():
    assert only(SESSION + b'{"type').notes == ("Line 8 is cut off, and was left out.",)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (SESSION + b'{"type": \n' + SESSION, "line 8: not valid JSON"),
        (SESSION + b'"\xff"\n', "line 8: not UTF-8"),
        (SESSION + b"7\n", "line 8: expected a JSON object"),
        (SESSION + b'{"type": "user", "message": 3}\n', 'line 8: "message" is missing or is not'),
        (SESSION.replace(b'"user"', b'"User"', 1), 'line 1: .* "type" is not "user"'),
        (SESSION.replace(b"2026-", b"soon", 1), 'line 1: "timestamp" is'),
        (SESSION + b'{"type": "user",}\n', "line 8: not valid JSON"),
        (SESSION.replace(b": 5000", b': "5000"'), "line 2: .* is '5000', not a whole number"),
        (b"[" * 100_000, "line 1: the JSON is nested too deeply"),
        (b"1" * 5000, "line 1: a number has too many digits"),
        (b'{\n "a": 1,\n}', "line [23], column \\d+: not valid JSON"),
        (b"", "no model call"),
        (b'{"name": "package"}', "no model call"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_line_and_cause(data, message):
    with pytest.raises(InvalidLog, match=message):
        parse_logs(data, "log")


def test_packed_files_are_read_up_to_a_size(tmp_path, monkeypatch):
    path = tmp_path / "log.jsonl.gz"
    path.write_bytes(gzip.compress(SESSION))
    assert len(read_logs(path)[0].steps) == 3
    monkeypatch.setattr(_records, "MOST_BYTES", len(SESSION) - 1)
    with pytest.raises(InvalidLog, match="more than"):
        read_logs(path)
    path.write_bytes(gzip.compress(SESSION)[:50])
    with pytest.raises(InvalidLog, match="ended before"):
        read_logs(path)


def _samples():
    codex = CodexLog()
    codex.say("user", "go")
    codex.call("a")
    codex.usage(100)
    codex.answer("a")
    codex.add("compacted", message="", replacement_history=[{"role": "user", "content": "go"}])
    codex.say("assistant", "ok")
    codex.usage(200)
    block = {"type": "toolCall", "id": "a", "name": "read", "arguments": {}}
    pi = [
        {"role": "user", "content": "go"},
        {"role": "assistant", "content": [block], "model": "claude", "usage": {"input": 5}},
        {"role": "toolResult", "toolCallId": "a", "content": [text("ok")]},
    ]
    plain = [
        {"request": {"model": "gpt-5", "messages": CHAT[:end]}, "response": {"usage": {"x": 1}}}
        for end in (2, 4)
    ]
    pi = [{"type": "message", "id": "e", "message": message} for message in pi]
    calls = [{"id": "a", "name": "read", "args": {}, "result": "ok"}]
    said = {"type": "gemini", "id": "g", "model": "gemini", "tokens": {"input": 5}}
    gemini = [{"type": "user", "content": "go"}, {**said, "toolCalls": calls}]
    gemini = [{"sessionId": "s", "projectHash": "p", "messages": gemini}, {"$rewindTo": "g"}]
    response = {"id": "r", "model": "gpt-5", "created": START, "usage": {"prompt_tokens": 5}}
    run = [{"traj": [*CHAT[:2], {**CHAT[2], "extra": {"response": response}}]}]
    exports = [trajectory()], [capture(exchange(0), exchange(1))]
    return [claude_session(2).records, codex.records, pi, plain, CHAT, gemini, run, *exports]


def _places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from _places(inner)


@settings(max_examples=600)
@given(st.sampled_from(_samples()), st.data())
def test_any_damaged_field_gives_a_replay_or_a_typed_error(records, data):
    records = json.loads(json.dumps(records))
    places = list(_places(records))
    holder, key = places[data.draw(st.integers(0, len(places) - 1))]
    holder[key] = data.draw(st.sampled_from([None, -1, 1e99, True, "", "x", [], [[]], {}, [{}]]))
    try:
        for log in parse_logs(jsonl(records), "log"):
            assert len(simulate(log, input_limit=50_000).requests) == len(log.steps)
    except TokenweirError as error:
        assert str(error).startswith("log")


@needs_data
def test_recorded_logs_have_the_requests_that_their_manifest_lists():
    folder = DATA / "transcripts"
    entries = json.loads((folder / "manifest.json").read_text())
    entries = [
        entry for entry in entries if entry["file"].endswith(".jsonl.gz") and "requests" in entry
    ]
    assert len(entries) >= 13
    for entry in entries:
        assert len(read_logs(folder / entry["file"])[0].steps) == entry["requests"]
