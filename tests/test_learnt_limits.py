"""A learnt limit needs evidence, has a floor, expires, and is dropped if it did not help."""

import pytest

from tests.support.conversations import Run, each_format, kinds, prose
from tokenweir import ContextWindow, Policy, Usage, WindowPool
from tokenweir.stores import MemoryStore
from tokenweir.testing import FakeClock, ProviderError

TOO_LARGE = 413, "Request too large"
TOO_LONG = 400, "Input is too long for requested model."


def refusal(status, message):
    return ProviderError(status, {"error": {"message": message}})


def chat(turns, words=300, **parameters):
    said = [
        {"role": role, "content": prose(words, (n, role))}
        for n in range(turns)
        for role in ("assistant", "user")
    ]
    messages = [{"role": "user", "content": "Hi."}, *said]
    return {"model": "gpt-5", "messages": messages, **parameters}


def shared(window, output):
    text = (
        f"This model's maximum context length is {window} tokens. However, you requested "
        f"{6000 + output} tokens (6000 in the messages, {output} in the completion)."
    )
    return refusal(400, text)


@pytest.mark.parametrize(
    ("request_", "error"),
    [
        (chat(0), refusal(*TOO_LARGE)),
        (chat(0), refusal(*TOO_LONG)),
        (chat(10, max_tokens=7500), shared(8192, 7500)),
        (chat(0), refusal(400, "prompt is too long: 300000 tokens > 200000 maximum")),
    ],
)
def test_a_refusal_that_a_shorter_history_cannot_mend_teaches_nothing(request_, error):
    window = ContextWindow("openai-chat")
    before = window.prepare(request_)
    with pytest.raises(ProviderError) as raised:
        window.recover(error)
    after = window.prepare(request_)
    assert raised.value is error and kinds(after) == ["limit_dropped"]
    assert (after.request, after.tokens) == (request_, before.tokens)
    assert after.input_limit == before.input_limit


def test_giving_up_is_announced_while_an_earlier_event_waits_for_a_plan():
    events = []
    window = ContextWindow("openai-chat", on_event=events.append)
    window.prepare(chat(0))
    window.record({"usage": {"prompt_tokens": 0}})
    with pytest.raises(ProviderError):
        window.recover(refusal(*TOO_LONG))
    assert [event.kind for event in events] == ["usage_distrusted", "limit_dropped"]


@each_format
@pytest.mark.parametrize("said", [TOO_LARGE, TOO_LONG])
def test_shrinking_that_did_not_help_is_undone(format, said):
    run = Run(format).loop(40, words=600)
    before, error = run.prepare(), refusal(*said)
    with pytest.raises(ProviderError) as raised:
        for _ in range(4):
            assert run.window.recover(error).tokens < before.tokens
    after = run.prepare()
    assert raised.value is error and "left the request as it was" in error.__notes__[0]
    assert (after.request, after.input_limit) == (before.request, before.input_limit)


def test_the_store_is_undone_too():
    store, request = MemoryStore(), chat(40)

    def refuse(_):
        raise refusal(*TOO_LONG)

    with pytest.raises(ProviderError):
        WindowPool(store).prepare("openai-chat", request, "c").send(refuse)
    plan = WindowPool(store).prepare("openai-chat", request, "c").plan
    assert (plan.request, plan.input_limit) == (request, 272_000)


@pytest.mark.parametrize(("error", "hours"), [(refusal(*TOO_LONG), 1), (shared(7000, 2000), 24)])
def test_a_learnt_limit_expires(error, hours):
    clock, request = FakeClock(), chat(10, max_tokens=2000)
    window = ContextWindow("openai-chat", clock=clock)
    own = window.prepare(request).input_limit
    learnt = window.recover(error).input_limit
    clock.advance(minutes=60 * hours - 1)
    window = ContextWindow("openai-chat", clock=clock, state=window.state())
    assert window.prepare(request).input_limit == learnt < 6100
    clock.advance(minutes=2)
    assert window.prepare(request).input_limit == own


def test_a_shared_window_follows_the_requested_output():
    window = ContextWindow("openai-chat")
    window.prepare(chat(10, max_tokens=4000))
    assert window.recover(shared(8192, 4000)).input_limit == 4192
    assert window.prepare(chat(10, max_tokens=500)).input_limit == 7692
    assert window.prepare(chat(10, max_tokens=16_000)).input_limit == 8192


@pytest.mark.parametrize("output", [0, 3000])
def test_a_quota_that_one_request_exceeds_is_a_limit(output):
    window = ContextWindow("openai-chat")
    plan = window.prepare(chat(20, max_tokens=3000))
    text = (
        f"Request too large on tokens per min (TPM): Limit 9000, Requested {plan.tokens + output}."
    )
    plan = window.recover(refusal(429, text))
    assert plan.tokens < plan.input_limit == 9000 - output
    assert plan.events[0].reason == "quota"


def served(report, **options):
    """The sizes of 30 growing requests to a server that reports `report(size)`, and the plans."""
    window, plans = ContextWindow("openai-chat", **options), []
    for turns in range(30):
        plans.append(window.prepare(request := chat(turns) | {"model": "qwen3-coder:30b"}))
        size = ContextWindow("openai-chat", policy=Policy.off()).prepare(plans[-1].request).tokens
        window.record(Usage(report(size), 20))
        yield size, plans[-1], request


@pytest.mark.parametrize(
    "cut",
    [lambda size: 4098, lambda size: 8192, lambda size: 8192 - size * 37 % 500],
    ids=["halved", "capped", "whole messages dropped"],
)
def test_silent_truncation_is_noticed_and_ends(cut):
    sent = list(served(lambda size: size if size <= 8192 else cut(size)))
    assert 0 < sum(size > 8192 for size, _, _ in sent) <= 5
    (plan,) = [plan for _, plan, _ in sent if "limit_learned" in kinds(plan)]
    assert 7000 < plan.input_limit <= 8192 and "cut prompts short" in plan.warning


@pytest.mark.parametrize(
    "report",
    [lambda size: size, lambda size: 10, lambda size: min(size, 620), lambda size: size % 7000],
    ids=["true", "constant", "only what is new", "one fall"],
)
def test_other_odd_usage_teaches_no_limit(report):
    assert all(plan.request == request for _, plan, request in served(report))
