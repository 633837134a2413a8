"""A summarised request keeps the rules that its history met, and what was set in it."""

import random
import re
from itertools import pairwise

import pytest

from tests.support.conversations import TASK, Run, kinds, prose, reparsed
from tests.support.summaries import each_format, summary_in, wording
from tokenweir import ContextOverflow, ContextWindow, Policy, count_request
from tokenweir.testing import Reply


def turn_of(message):
    """`user`, `reply`, `call` or `result`; `None` for what a chat template passes over."""
    if message.get("role") in ("system", "developer") or message.get("type") == "reasoning":
        return None
    keys = repr(message).lower().replace("_", "")
    if re.search("toolresult|toolcallid|calloutput|functionresponse", keys):
        return "result"
    if re.search(r"tooluse|toolcalls': \[|functioncall", keys):
        return "call"
    return message["role"].replace("model", "assistant")


def alternates(messages):
    follows = {"user": {"assistant", "call"}, "call": {"result"}, "assistant": {"user"}}
    follows |= {"result": follows["user"], "start": {"user"}}
    turns = ["start", *filter(None, map(turn_of, messages))]
    return all(after in follows[before] for before, after in pairwise(turns))


@each_format
@pytest.mark.parametrize("adopts", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_history_that_alternated_still_alternates(format, adopts, seed):
    chance, run = random.Random(seed), Run(format, policy=Policy(manage_cache=False))
    for turn in range(25):
        run.loop(chance.randrange(4), words=200)
        if chance.random() < 0.5:
            run.finish(f"Request {turn}. {prose(100, turn)}")
        if chance.random() < 0.25:
            run.window.pin(chance.choice(run.messages[-3:]))
        plan = run.compact() if chance.random() < 0.4 else run.prepare()
        assert alternates(run.messages) and alternates(run.sent())
        if adopts:
            run.messages[:] = reparsed(run.sent())
        run.restart()
        assert run.prepare().request == plan.request
    assert run.window.totals.compactions > 2


@each_format
def test_adopting_a_summary_changes_no_later_one(format):
    runs = Run(format), Run(format)
    for turn in range(4):
        for run in runs:
            run.loop(6, arguments={"turn": turn}, words=0)
            run.call(prose(3000), arguments={"turn": turn})
            run.finish(f"Task {turn}.") if turn % 2 else None
            run.call(prose(2000), arguments={"turn": turn})
            run.compact()
        runs[1].messages[:] = runs[1].sent()
        assert summary_in(runs[0].sent()) == summary_in(runs[1].sent())
        assert list(map(turn_of, runs[0].sent())) == list(map(turn_of, runs[1].sent()))


def later_turns(run, count=8):
    for turn in range(count):
        run.reply(Reply(prose(300, (turn, len(run.messages)))))
        run.agent.add_user(f"Next {len(run.messages)}.")
    return run


def compacted_twice(format, messages, model):
    """Each request after a summary; the fake provider knows too few of these items to judge."""
    window = ContextWindow(format)
    key = "input" if format == "openai-responses" else "messages"
    for _ in range(2):
        for n in range(len(messages), len(messages) + 8):
            messages += [{"role": "assistant", "content": prose(300, n)}]
            messages += [{"role": "user", "content": f"Next {n}."}]
        plan = window.compact({"model": model, key: messages})
        assert kinds(plan) == ["compacted"]
        yield plan.request[key]


def test_configuration_updates_stand_in_their_order():
    tool = [{"type": "function", "name": "delete_records"}]
    off, on = ({"type": "configuration_update", "tools": {key: tool}} for key in ("remove", "add"))
    messages = [{"role": "user", "content": TASK}]
    for update in off, on, dict(off):
        messages += [{"role": "assistant", "content": "ok"}, update]
        messages += [{"role": "user", "content": "Go on."}]
    for sent in compacted_twice("openai-responses", messages, "gpt-6.2-sol"):
        assert [item for item in sent if item.get("type") == "configuration_update"] == [on, off]


def test_a_tool_removal_stands_however_long_the_text_beside_it():
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "shell"}}
    setting = {"role": "system", "content": [{"type": "text", "text": prose(9000)}, removal]}
    for sent in compacted_twice("anthropic", [Run().messages[0], setting], "claude-opus-5-5"):
        assert [message["role"] for message in sent[:4]] == ["user", "system", "assistant", "user"]
        assert sent[1] is setting


@pytest.mark.parametrize("format", ["anthropic", "openai-chat", "openai-responses"])
@pytest.mark.parametrize("in_loop", [False, True])
def test_instructions_in_mid_conversation_stand(format, in_loop):
    run, rules = Run(format), []
    for text in "Never touch production.", "Write in French.":
        run.loop(2, thinking="Hm.") if in_loop else later_turns(run, 2)
        rules.append({"role": "system", "content": text})
        run.messages.append(rules[-1])
    for _ in range(2):
        (run.loop(8, thinking="Hm.") if in_loop else later_turns(run)).compact()
        assert [message for message in run.sent() if message.get("role") == "system"] == rules


def test_an_instruction_that_has_expired_does_not_come_back():
    passing = {"role": "system", "content": "Be brief.", "clear_at": "next_user_message"}
    for sent in compacted_twice("anthropic", [Run().messages[0], passing], "claude-opus-5-5"):
        assert "Be brief." not in wording(sent)


@each_format
@pytest.mark.parametrize(
    "cap", [{"input_limit": 4000}, {"policy": Policy(max_request_bytes=12_000)}]
)
def test_the_last_resort_asks_the_veto(format, cap):
    def prepare(veto):
        return ContextWindow(format, veto=veto, **cap).prepare(run.agent.request())

    run, asked = later_turns(Run(format), 12), []
    run.reply(Reply("Yes?"))
    run.agent.add_user(prose(3350) if "input_limit" in cap else "Go on.")
    assert "compacted" in kinds(prepare(lambda event: False))
    with pytest.raises(ContextOverflow, match="veto"):
        prepare(lambda event: asked.append((event.kind, event.reason)) or True)
    assert asked == [("compacted", "overflow")]


@each_format
def test_a_request_that_barely_fits_by_our_count_is_not_risked(format):
    def prepare(fill):
        limit = int(count_request(request, format) / fill) + 1
        return ContextWindow(format, input_limit=limit, summarizer=lambda job: "").prepare(request)

    request = later_turns(Run(format), 12).agent.request()
    assert prepare(0.98).fill > 0.97
    plan = prepare(0.998)
    assert (plan.events[-1].reason, plan.events[-1].profile) == ("overflow", "digest")
    assert plan.fill < 0.82
