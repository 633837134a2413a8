"""Caps besides tokens and bytes: those that we know are kept, and the others are learnt."""

import base64
import json

import pytest

from tests.support.conversations import Run, each_format, event_of, kinds, prose, ref_in, results_in
from tests.support.media import pdf, png
from tokenweir import ContextWindow, Policy, wrap
from tokenweir.testing import Call, FakeProvider, ProviderError, Reply

HAIKU = "claude-haiku-4-5"
SMALL, WIDE = png(28, 28), png(2001, 28)
each_policy = pytest.mark.parametrize("policy", [Policy(), Policy.classic()])


def images_in(messages):
    return json.dumps(messages).count("iVBORw0KGgo")


def reasons(run, kind):
    return [event.reason for plan in run.plans for event in plan.events if event.kind == kind]


def send(run):
    """The plan that the provider took, after any recovery."""
    plan = run.window.prepare(run.agent.request())
    while True:
        try:
            run.provider.create(plan.request)
        except ProviderError as error:
            plan = run.window.recover(error)
        else:
            run.plans.append(plan)
            return plan


def show(run, *images):
    run.agent.add_reply(FakeProvider(run.format).create(run.agent.request()))
    run.agent.add_user("And these?", *images)


@each_policy
def test_the_oldest_images_go_in_batches_and_can_be_recalled(policy):
    run = Run(model=HAIKU, policy=policy)
    for step in range(25):
        run.call(*(png(28, 28, 8 * step + n) for n in range(8)))
    plan = run.prepare()
    assert reasons(run, "media_dropped") == ["media"] * 4
    assert images_in(run.sent()[-1]) == 8 and images_in(run.sent()) >= 70
    first = results_in(plan.request["messages"])[0]
    assert run.window.recall(ref_in(first)) == results_in(run.messages)[0]


def test_a_large_window_takes_more_images():
    run = Run()
    for _ in range(3):
        run.call(*[SMALL] * 50)
    assert kinds(run.prepare()) == []


def test_pages_count_with_images():
    run = Run(model=HAIKU, input_limit=10**6)
    run.provider = FakeProvider("anthropic", input_limit=10**6)
    run.call([pdf(60)])
    run.call(*[SMALL] * 41)
    assert event_of(run.prepare(), "media_dropped").reason == "media"
    assert images_in(run.sent()) == 41


def test_one_large_image_gives_way_to_many_small_ones():
    run = Run()
    run.call(*[SMALL] * 10, WIDE)
    run.call(*[SMALL] * 15)
    assert kinds(run.prepare()) == ["media_dropped"]
    assert images_in(run.sent()) == 25


def test_large_screenshots_stay_few_and_the_latest():
    run = Run()
    for _ in range(45):
        run.call(WIDE)
    run.prepare()
    assert 14 <= images_in(run.sent()) == images_in(run.sent()[-40:]) <= 20
    assert reasons(run, "media_dropped") == ["images"] * 4


def test_a_new_batch_over_the_cap_keeps_its_first_images():
    run = Run(model=HAIKU)
    run.call(*[SMALL] * 103)
    assert len(event_of(run.prepare(), "shortened").refs) == 3
    assert images_in(run.sent()) == images_in(results_in(run.sent())[:100]) == 100


def test_a_new_image_that_is_too_large_leaves_its_text():
    run = Run()
    run.call(png(8001, 28))
    results_in(run.messages)[0].insert(0, {"type": "text", "text": "A long page."})
    assert kinds(run.prepare()) == ["shortened"]
    assert images_in(run.sent()) == 0 and "A long" in str(run.sent())


def test_what_the_user_has_just_sent_is_left_for_the_provider_to_judge():
    run = Run()
    show(run, png(8001, 28))
    assert run.window.prepare(run.agent.request()).request == run.agent.request()
    with pytest.raises(ProviderError, match="8000 pixels"):
        send(run)
    run.messages.append({"role": "assistant", "content": "That failed."})
    run.agent.add_user("Then go on without it.")
    assert kinds(send(run))[-1] == "media_dropped"


def test_images_that_the_server_would_clear_do_not_travel_past_the_cap():
    run = Run(model=HAIKU, policy=Policy(clear_on_server=True, keep_recent=0, working_set=False))
    for _ in range(4):
        run.call(*[png(280, 280)] * 30)
        run.clock.advance(minutes=61)
        assert images_in(run.prepare().request["messages"]) <= 100


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses"])
def test_a_text_over_openais_cap_is_shortened(format):
    run, text = Run(format, "gpt-5.6"), "word " * 210_000
    run.call(text)
    assert event_of(run.prepare(), "shortened").reason == "characters"
    (sent,) = results_in(run.sent())
    assert 1_048_000 < len(sent) <= 1_048_576 and run.window.recall(ref_in(sent)) == text


@each_format
def test_a_cap_on_images_is_learnt_kept_and_forgotten(format):
    run = Run(format)
    run.provider = FakeProvider(format, max_images=10)
    for _ in range(12):
        show(run, SMALL, SMALL)
        send(run)
        run.restart()
    assert (reasons(run, "limit_learned"), run.provider.refusals) == (["images"], 1)
    assert images_in(run.sent()[-1]) == 2

    run.provider = FakeProvider(format)
    run.clock.advance(minutes=61)
    show(run, *[SMALL] * 10)
    assert "media_dropped" not in kinds(send(run))


def test_a_cap_on_a_text_is_learnt_through_wrap():
    run = Run("openai-chat")
    run.call(prose(9000))
    fake = FakeProvider("openai-chat", max_field_chars=10_000)
    run.agent.send(wrap(fake.client()), run.agent.request())
    assert (fake.requests, fake.refusals) == (2, 1)


def test_an_unknown_models_cap_on_many_images_is_learnt():
    run = Run(input_limit=10**6)
    run.agent.parameters["model"] = "qwen3-vl"
    show(run, *[WIDE] * 20)
    show(run, WIDE)
    assert event_of(send(run), "limit_learned").reason == "side_of_many"


def test_screenshots_that_must_stay_screenshots_go_with_a_summary():
    run = Run("openai-responses", "gpt-5.6")
    run.provider = FakeProvider("openai-responses", max_images=20)
    url = f"data:image/png;base64,{base64.b64encode(png(640, 480)).decode()}"
    for n in range(50):
        run.messages.append(
            {"type": "computer_call", "call_id": f"c{n}", "action": {"type": "wait"}}
        )
        shot = {"type": "computer_screenshot", "image_url": url}
        run.messages.append({"type": "computer_call_output", "call_id": f"c{n}", "output": shot})
        assert send(run).request["input"][-1] is run.messages[-1]
    assert run.provider.refusals == 1 and reasons(run, "compacted")


def test_a_refusal_that_no_edit_can_answer_changes_nothing():
    run = Run().loop(3)
    before = run.prepare()
    error = ProviderError(400, {"error": {"message": "Too much media: 0 pages + 102 images > 100"}})
    with pytest.raises(ProviderError):
        run.window.recover(error)
    assert run.prepare().request == before.request


def test_with_no_limits_enforced_no_cap_is():
    run = Run(model=HAIKU)
    run.agent.add_reply(
        FakeProvider("anthropic", Reply("", [Call("shell")] * 101)).create(run.agent.request())
    )
    run.agent.add_results(*[SMALL] * 101)
    request = run.agent.request()
    assert ContextWindow("anthropic", policy=Policy.off()).prepare(request).request == request


@pytest.mark.parametrize(
    ("words", "unit", "left"),
    [
        ("You can't include more than 5 documents in a request.", "documents", 3),
        ("A maximum of 10 PDF pages may be provided.", "pages", 2),
        ("Too much media: 18 document pages + 0 images > 15", "media", 3),
    ],
)
def test_caps_on_documents_and_pages_are_learnt_from_bytes_too(words, unit, left):
    run = Run()
    for _ in range(6):
        run.call([pdf(3)])
    run.window.prepare_json(json.dumps(run.agent.request()).encode())
    plan = run.window.recover(ProviderError(400, {"message": words}))
    assert [(event.kind, event.reason) for event in plan.events] == [
        ("limit_learned", unit),
        ("media_dropped", unit),
    ]
    assert plan.body.count(b"application/pdf") == left
