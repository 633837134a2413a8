import json

import pytest

from tests.support.agents import FORMATS, Run
from tokenweir import ContextWindow, InvalidOption, Ledger, Usage, count_request

CHAT = "openai-chat"


def ask(model, words=10):
    return {"model": model, "messages": [{"role": "user", "content": "word " * words}]}


def answered(window, model, served):
    """The plan that follows a reply from `served`."""
    tokens = window.prepare(ask(model)).tokens
    window.record({"model": served, "usage": {"prompt_tokens": tokens, "completion_tokens": 1}})
    return window.prepare(ask(model))


def told(plan):
    return [(event.kind, event.reason) for event in plan.events]


def test_an_unknown_model_is_counted_without_a_limit_and_says_so_once():
    window, request = ContextWindow(CHAT), ask("prod-east", 2_000_000)
    plan = window.prepare(request)
    assert plan.request == request
    assert (plan.tokens > 2_000_000, plan.input_limit, plan.fill) == (True, None, 0)
    assert told(plan) == [("model_unknown", "no_input_limit")]
    assert told(window.prepare(request)) == []
    assert told(ContextWindow(CHAT, state=window.state()).prepare(request)) == []


def test_the_replys_model_gives_the_limit_and_the_counting_and_survives_in_state():
    window = ContextWindow(CHAT)
    plan = answered(window, "prod-east", "gpt-5-2025-08-07")
    assert told(plan) == [("limit_learned", "reply_model")]
    assert (plan.input_limit, plan.estimated) == (272_000, False)
    assert plan.tokens == count_request(ask("gpt-5"), CHAT)
    assert told(answered(window, "prod-east", "gpt-5-2025-08-07")) == []
    restored = ContextWindow(CHAT, state=window.state())
    assert restored.prepare(ask("prod-east")).input_limit == 272_000
    assert restored.prepare(ask("prod-west")).input_limit is None


@pytest.mark.parametrize(
    ("model", "served", "limit"),
    [
        ("prod-east", "prod-east", None),
        ("gpt-4", "gpt-4o-2024-11-20", 128_000),
        ("gpt-5", "gpt-4o", 272_000),
        ("qwen3", "/models/Qwen3-8B-Q4_K_M.gguf", 40_960),
    ],
)
def test_a_replys_model_is_taken_only_where_it_tells_more(model, served, limit):
    assert answered(ContextWindow(CHAT), model, served).input_limit == limit


@pytest.mark.parametrize(
    ("format", "reply"),
    [
        ("anthropic", {"message": {"model": "gpt-4o", "usage": {"input_tokens": 9}}}),
        ("openai-responses", {"response": {"model": "gpt-4o", "usage": {"input_tokens": 9}}}),
        ("gemini", {"modelVersion": "gpt-4o", "usageMetadata": {"promptTokenCount": 9}}),
        (CHAT, json.dumps({"model": "gpt-4o", "usage": {"prompt_tokens": 9}}).encode()),
        (CHAT, Usage(prompt=9, model="gpt-4o")),
    ],
)
def test_each_kind_of_reply_names_its_model(format, reply):
    window = ContextWindow(format)
    request = {**ask("alias"), "input": "hi", "contents": "hi"}
    window.prepare(request)
    window.record(reply)
    assert window.prepare(request).input_limit == 128_000


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("model", ["my-model", "qwen3:8b"])
def test_a_refusal_gives_the_limit_of_a_small_server(format, model):
    run = Run(format, model=model)
    window, refusals = ContextWindow(format), 0
    for _ in range(80):
        plan = window.prepare(run.next_request())
        while True:
            try:
                reply = run.fake.create(plan.request)
                break
            except Exception as error:
                plan, refusals = window.recover(error), refusals + 1
        window.record(reply)
        run.agent.add_reply(reply)
    assert refusals == 1
    assert 6000 < plan.input_limit <= 8000


@pytest.mark.parametrize("given", [{"small": 500, "gpt-5": 900}, {"small": 500, "gpt-5": 900}.get])
def test_input_limit_may_depend_on_the_model(given):
    window = ContextWindow(CHAT, input_limit=given)
    limits = [window.prepare(ask(name)).input_limit for name in ("small", "gpt-4o", "other")]
    assert limits == [500, 128_000, None]
    assert answered(window, "other", "gpt-5").input_limit == 900
    assert answered(window, "small", "gpt-4o").input_limit == 500
    assert Ledger(CHAT, "small", input_limit=given).input_limit == 500


@pytest.mark.parametrize("given", [{"small": 0}, {"small": "9"}, lambda _: 1.5, "9", True])
def test_a_bad_input_limit_is_refused(given):
    with pytest.raises(InvalidOption, match="input_limit"):
        ContextWindow(CHAT, input_limit=given).prepare(ask("small"))
