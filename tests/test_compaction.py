"""Tier 2: where it cuts, what it keeps, and which summaries it refuses."""

import asyncio
import json
import logging
import time
from dataclasses import replace

import pytest

from tests.support.conversations import (
    TASK,
    Run,
    each_format,
    event_of,
    kinds,
    prose,
    reparsed,
    results_in,
)
from tokenweir import ContextWindow, InvalidOption, Policy, Summary
from tokenweir.testing import Call, Reply

LIMIT = 10_000


def full_run(summarizer, format="anthropic", fill=0.9, **options):
    return Run(format, summarizer=summarizer, input_limit=LIMIT, **options).grow(fill)


class Recording:
    def __init__(self):
        self.jobs = []

    def __call__(self, job):
        self.jobs.append(job)
        return f"Summary number {len(self.jobs)}."


@pytest.mark.parametrize(("tokens", "compacts"), [(173_999, False), (174_000, True)])
def test_87_percent_of_200_000_is_174_000(tokens, compacts):
    run = Run(input_limit=200_000).loop(10, words=15_000)
    run.window = ContextWindow("anthropic", **run.options)
    run.prepare()
    run.window.record({"input_tokens": tokens, "output_tokens": 1})
    assert (kinds(run.prepare()) == ["compacted"]) is compacts


@each_format
def test_one_long_loop_is_summarised_and_the_task_stays(format):
    summarizer = Recording()
    run = full_run(summarizer, format)
    plan = run.prepare()
    event = event_of(plan, "compacted")
    assert (event.profile, event.fail_streak, event.last_error) == ("callable", 0, None)
    assert event.fill_ratio_before >= 0.87 and event.compact_latency_ms > 0
    assert plan.fill < 0.3 and plan.warning is None
    summary, _, task, *tail = run.sent()
    assert "Summary number 1." in json.dumps(summary) and task is run.messages[0]
    assert summarizer.jobs[0].messages + tail == run.messages[1:]
    run.loop(3)
    assert len(summarizer.jobs) == 1


def test_advice_begins_at_60_percent_and_is_silent_on_the_request_that_cleared():
    run = Run(input_limit=LIMIT).grow(0.55)
    assert run.prepare().warning is None
    assert "compact(" in run.grow(0.6).prepare().warning
    run.grow(0.62, words=20).call("ok")
    run.finish(prose(1500))
    run.options["policy"] = replace(Policy.classic(), keep_recent=len(results_in(run.messages)) - 1)
    run.restart()
    run.clock.advance(minutes=61)
    plan = run.prepare()
    assert (kinds(plan), plan.fill > 0.6, plan.warning) == (["cleared"], True, None)
    assert "compact(" in run.prepare().warning


@each_format
@pytest.mark.parametrize("share", [0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3])
def test_no_budget_splits_a_batch_or_parts_reasoning_from_its_follower(format, share):
    run = Run(format, policy=Policy(keep_tail=share), input_limit=30_000)
    for size in 3, 12, 1, 12, 2:
        run.call(*(prose(150, (size, n)) for n in range(size)), thinking="Hm.")
        run.finish(f"Also do {size}.", thinking="Well.") if size == 1 else None
    assert kinds(run.compact()) == ["compacted"]
    assert len(results_in(run.sent())) in {2, 14, 15, 27}


def test_user_text_beside_a_result_keeps_its_call():
    run = Run().loop(3)
    run.messages[-1]["content"].append({"type": "text", "text": "Stop: use the other file."})
    steering = run.messages[-2:]
    run.loop(12).compact()
    assert run.sent()[2:5] == [run.messages[0], *steering]


@each_format
def test_a_pending_call_stays_in_the_tail_and_one_summary_leads(format):
    run = Run(format).loop(8)
    run.reply(Reply(calls=[Call("shell")]))
    pending = run.window.compact(run.agent.request())
    assert run.sent(pending)[-1] is run.messages[-1]
    run.agent.add_results(prose(300))
    run.compact()
    assert [("earlier_conversation" in json.dumps(m)) for m in run.sent()][:2] == [True, False]
    assert json.dumps(run.sent()).count("<earlier_conversation>") == 1


def test_a_running_call_stays_for_its_final_result():
    run = Run().loop(1, id="slow")
    run.messages[-1]["content"][0]["status"] = "running"
    run.loop(12).compact()
    run.reply(Reply(calls=[Call("shell")]))
    run.agent.add_results("ok")
    run.messages[-1]["content"].append(
        {"type": "tool_result", "tool_use_id": "slow", "content": "x"}
    )
    assert kinds(run.prepare()) == []


@each_format
def test_the_live_task_stays_a_finished_one_goes_and_summaries_chain(format):
    summarizer = Recording()
    run = Run(format, summarizer=summarizer).loop(5)
    run.finish("Task B.")
    live = run.messages[-1]
    run.loop(10).compact()
    run.loop(10).compact()
    assert run.sent()[2] is live and TASK not in json.dumps(run.sent()[1:])
    assert ("user", TASK) in summarizer.jobs[0].transcript()
    speaker, text = summarizer.jobs[1].transcript()[0]
    assert speaker == "earlier summary" and text.startswith("Summary number 1.")


def test_pinned_content_and_developer_messages_outlive_summaries():
    run = Run("openai-chat").loop(1, id="keep_me")
    rule = {"role": "developer", "content": "Never push."}
    run.finish("Remember 42.")
    kept = [*run.messages[1:3], run.messages[-1], rule]
    run.messages.append(rule)
    run.window.pin("keep_me")
    run.window.pin(reparsed(kept[2]))
    run.finish("Task B.")
    run.loop(10).compact()
    run.loop(10).compact()
    assert [message for message in run.sent() if message in run.messages][:4] == kept


def test_a_changing_system_message_costs_no_new_summary():
    summarizer = Recording()
    run = Run("openai-chat", summarizer=summarizer, parameters={"system": "It is 9:00."})
    run.loop(10).compact()
    run.messages[0] = {"role": "system", "content": "It is 9:01."}
    assert kinds(run.prepare()) == ["prefix_changed"]
    assert run.sent()[0] is run.messages[0] and "Summary number 1" in run.sent()[1]["content"]


def test_chinese_text_meets_the_tail_budget():
    messages = [
        {"role": ("user", "assistant")[n % 2], "content": f"{n}" + "漢字測試龜" * 200}
        for n in range(51)
    ]
    window = ContextWindow("openai-chat", input_limit=50_000, policy=Policy(keep_tail=0.1))
    plan = window.prepare({"model": "gpt-5", "messages": messages})
    tail = window.prepare({"model": "gpt-5", "messages": plan.request["messages"][1:]})
    assert kinds(plan) == ["compacted"] and 3000 < tail.tokens <= 5010


def raises(job):
    raise RuntimeError(job.transcript()[0][1])


def too_slow(job):
    time.sleep(0.06)
    return "Late."


async def never(job):
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    ("summarizer", "error"),
    [
        (lambda job: " \n", "blank"),
        (lambda job: Summary("Half a sen", "max_tokens"), "max_tokens"),
        (lambda job: Summary("Half a sen", "length"), "length"),
        (lambda job: Summary(messages=[{"role": "robot"}]), "malformed"),
        (lambda job: prose(2 * job.tokens), "no smaller"),
        (lambda job: prose(6300), "leaves the window 8"),
        (lambda job: None, "NoneType"),
        (raises, "RuntimeError"),
        (too_slow, "TimeoutError"),
        (never, "TimeoutError"),
    ],
)
def test_a_bad_summary_is_a_failure_and_changes_nothing(summarizer, error):
    timeout = 0.05 if error == "TimeoutError" else 60
    run = full_run(summarizer, policy=replace(Policy.classic(), summary_timeout=timeout))
    plan = run.prepare()
    event = event_of(plan, "compaction_failed")
    assert error in event.last_error and event.fail_streak == 1
    assert run.sent() == run.messages and "failed" in plan.warning


def test_an_unreachable_target_costs_no_call():
    summarizer = Recording()
    run = Run(summarizer=summarizer, input_limit=32_000, parameters={"system": prose(28_000)})
    plan = run.loop(6).prepare()
    assert event_of(plan, "compaction_skipped").reason == "target_unreachable"
    assert (summarizer.jobs, run.window.breaker) == ([], "closed")
    assert "system prompt" in plan.warning


def test_with_nothing_to_summarise_no_call_is_made():
    summarizer = Recording()
    plan = Run(summarizer=summarizer).compact()
    assert (event_of(plan, "compaction_skipped").reason, summarizer.jobs) == (
        "nothing_to_summarise",
        [],
    )


def test_manual_compaction_works_at_low_fill_and_passes_the_focus_on():
    summarizer = Recording()
    run = Run(summarizer=summarizer).loop(4, words=60)
    assert event_of(run.compact("the parser"), "compacted").reason == "manual"
    assert summarizer.jobs[0].focus == "the parser"


def test_a_veto_stops_a_summary():
    run = full_run(Recording(), veto=lambda event: event.kind == "compacted")
    assert (kinds(run.prepare()), run.sent()) == (["vetoed"], run.messages)


def test_a_message_that_arrives_meanwhile_is_kept():
    async def summarizer(job):
        await asyncio.sleep(0)
        request["messages"].append(late)
        return "Summary."

    run = full_run(summarizer)
    request, late = run.agent.request(), {"role": "user", "content": "One more thing."}
    plan = run.checked(asyncio.run(run.window.aprepare(request)))
    assert (kinds(plan), run.sent()[-1]) == (["compacted"], late)


def test_a_stale_plan_is_refused_and_is_no_failure():
    def summarizer(job):
        run.messages[2]["content"][0]["content"] = "Redacted."
        return "A summary of the secret."

    run = full_run(summarizer)
    event = event_of(run.prepare(), "compaction_skipped")
    assert (event.reason, event.fail_streak, run.sent()) == ("stale", 0, run.messages)


def test_concurrent_requests_pay_for_one_summary():
    jobs = []

    async def summarizer(job):
        jobs.append(job)
        await asyncio.sleep(0.01)
        return "Summary."

    async def both():
        return await asyncio.gather(*(run.window.aprepare(run.agent.request()) for _ in "ab"))

    run = full_run(summarizer)
    first, second = map(run.checked, asyncio.run(both()))
    assert (len(jobs), kinds(first)) == (1, ["compacted"])
    assert event_of(second, "compaction_skipped").reason == "in_progress"


def test_an_async_summarizer_in_a_sync_call_inside_a_loop_says_what_to_do():
    async def inside():
        full_run(never).prepare()

    with pytest.raises(InvalidOption, match="aprepare"):
        asyncio.run(inside())


def test_a_restart_keeps_a_summary_and_forgets_an_unfinished_one():
    states = []

    def summarizer(job):
        states.append(reparsed(run.window.state()))
        return "Summary."

    run = full_run(summarizer)
    done = run.prepare()
    run.restart()
    assert (run.prepare().request, len(states)) == (done.request, 1)
    crashed = ContextWindow("anthropic", state=states[0], **run.options)
    assert (crashed.prepare(run.agent.request()).request, len(states)) == (done.request, 2)


def test_a_smaller_model_compacts_at_once_and_a_larger_one_changes_nothing():
    run = Run(model="claude-opus-4-6").loop(10, words=40_000)
    run.agent.parameters["model"] = "claude-haiku-4-5"
    small = run.prepare()
    assert (kinds(small), small.input_limit) == (["compacted"], 200_000)
    run.agent.parameters["model"] = "claude-opus-4-6"
    assert (kinds(run.prepare()), run.sent()) == ([], run.sent(small))


def test_events_reach_the_callback_and_the_log_without_conversation_text(caplog):
    heard = []
    run = full_run(raises, on_event=heard.append, policy=replace(Policy.classic(), variant="b"))
    with caplog.at_level(logging.INFO, "tokenweir"):
        plans = [run.prepare(), run.grow(1.1).prepare()]
    assert heard == [event for plan in plans for event in plan.events]
    assert [record.tokenweir for record in caplog.records] == heard
    assert {event.variant for event in heard} == {"b"}
    told = caplog.text + json.dumps([event.to_dict() for event in heard]) + repr(plans)
    assert "step" not in told and TASK not in told


def test_a_failing_callback_stops_no_request():
    assert kinds(full_run(None, on_event=lambda event: 1 / 0).prepare()) == ["compacted"]
