"""Bad input gets a typed error that names the place, and the window stays usable."""

import dataclasses
import subprocess
import sys
from datetime import timedelta

import pytest

from tests.support.conversations import Run, kinds
from tokenweir import ContextWindow, InvalidOption, InvalidRequest, Policy


def cyclic():
    loop = {}
    loop["again"] = [loop, loop]
    return loop


def nested(depth, width=1):
    value = "x"
    for _ in range(depth):
        value = [value] * width
    return {"deep": value}


def call_with(arguments):
    call = {"type": "tool_use", "id": "a", "name": "t", "input": arguments}
    return {"role": "assistant", "content": [call]}


@pytest.mark.parametrize(
    ("message", "path", "problem"),
    [
        (None, "messages[17]", "message"),
        ({"role": "robot", "content": "x"}, "messages[17].role", "user"),
        ({"role": "tool", "tool_call_id": "a", "content": "x"}, "messages[17]", "openai-chat"),
        ({"role": "user", "content": [{"type": "text"}]}, "messages[17].content[0].text", "string"),
        ({"role": "user", "content": iter([])}, "messages[17].content", "iterator"),
        (call_with(cyclic()), "messages[17].content[0].input.again[0]", "cycle"),
        (call_with(nested(100_000)), "messages[17].content[0].input.deep[0]", "200 levels"),
        (call_with(nested(60, width=2)), "messages[17].content[0].input.deep[0]", "2000000 values"),
    ],
    ids=range(8),
)
def test_a_bad_message_is_named_and_nothing_is_lost(message, path, problem):
    run = Run().loop(8)
    run.clock.advance(minutes=61)
    before = run.prepare()
    with pytest.raises(InvalidRequest) as raised:
        run.window.prepare({**run.agent.request(), "messages": [*run.messages, message]})
    assert raised.value.path.startswith(path) and problem in raised.value.problem
    assert len(str(raised.value)) < 300
    plan = run.prepare()
    assert (plan.request, plan.tokens, kinds(plan)) == (before.request, before.tokens, [])


@pytest.mark.parametrize(
    ("request_", "said"),
    [
        ([], "request: must be a dict"),
        ({"model": 4, "messages": []}, "model: must be text"),
        ({"model": "claude-opus-4-6"}, "messages: is missing"),
        ({"model": "claude-opus-4-6", "input": "Hi"}, "openai-responses"),
        ({"model": "claude-opus-4-6", "messages": "Hi"}, "messages: must be a list"),
        ({"model": "claude-opus-4-6", "messages": [], "tools": [cyclic()]}, r"tools\[0\].again"),
    ],
    ids=range(6),
)
def test_a_bad_request_is_named(request_, said):
    with pytest.raises(InvalidRequest, match=said):
        ContextWindow("anthropic").prepare(request_)


def test_deep_but_real_nesting_is_counted():
    request = {"model": "claude-opus-4-6", "messages": [call_with(nested(150))]}
    assert ContextWindow("anthropic").prepare(request).tokens > 50


@pytest.mark.parametrize(
    "options",
    [
        {"format": "claude"},
        {"format": None},
        {"input_limit": 0},
        {"input_limit": "9"},
        {"tokenizer": "p50k"},
        {"policy": {}},
        {"summarizer": "digest"},
        {"clock": 5},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InvalidOption, match=next(iter(options))):
        ContextWindow(**{"format": "anthropic", **options})


def test_a_failing_tokenizer_leaves_the_window_usable():
    answers = [ZeroDivisionError(), "many"]

    def tokenizer(text):
        answer = answers.pop(0) if answers else 7
        if isinstance(answer, Exception):
            raise answer
        return answer

    window = ContextWindow("openai-chat", tokenizer=tokenizer)
    request = {"model": "gpt-5", "messages": [{"role": "user", "content": "Hi"}]}
    for error in ZeroDivisionError, InvalidOption:
        with pytest.raises(error):
            window.prepare(request)
    assert window.prepare(request) == ContextWindow("openai-chat", tokenizer=tokenizer).prepare(
        request
    )


@pytest.mark.parametrize(
    "values",
    [
        {"keep_recent": -1},
        {"keep_recent": True},
        {"keep_recent": 1.5},
        {"idle_gap": float("nan")},
        {"compact_at": 87},
        {"compact_target": 0.9},
        {"exempt_tools": "shell"},
        {"idle_clearing": "false"},
        {"keep_recnt": 5},
        {"base": []},
    ],
)
def test_a_bad_policy_field_is_named(values):
    with pytest.raises(InvalidOption, match=next(iter(values))):
        Policy.from_dict(values)


def test_a_policy_is_frozen_and_loads_from_plain_data():
    policy = Policy(idle_gap=timedelta(minutes=2), keep_recent=3, idle_clearing=False)
    assert Policy.from_dict(policy.to_dict()) == policy
    assert (
        Policy.from_dict({"enabled": False, "gapThresholdMinutes": 2, "keepRecent": 3.0}) == policy
    )
    assert Policy.from_dict({"base": "classic"}) == Policy.classic() != Policy()
    assert (Policy().target, Policy(compact_at=0.435).target) == (0.82, 0.41)
    with pytest.raises(dataclasses.FrozenInstanceError):
        policy.keep_recent = 1


def test_plain_use_loads_no_optional_library_and_opens_no_socket_or_thread():
    program = """
import sys
sys.addaudithook(lambda name, _: name.startswith(("socket.", "_thread.start")) and sys.exit(name))
import tokenweir
request = {"model": "gpt-5", "messages": [{"role": "user", "content": "Hi"}]}
tokenweir.ContextWindow("openai-chat").prepare(request)
tokenweir.Ledger.from_request(request, "openai-chat").counts()
print(sorted({"numpy", "asyncio", "pydantic", "rich", "click", "httpx2"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
