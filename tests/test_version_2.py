"""What version 0.2 saved and stored opens whole. Its stubs take the new wording once."""

import gzip
import json

import pytest

from tests.support.conversations import is_cleared, kinds, ref_in, reparsed, results_in
from tests.support.media import png
from tests.support.version_2 import CLEARS, PATH, SUMMARY, options, pool_on
from tokenweir import ContextWindow, Policy
from tokenweir.testing import Agent, Call, FakeProvider, ProviderError, Reply

WRITTEN = json.loads(gzip.decompress(PATH.read_bytes()))
STATES, STORES = WRITTEN["states"], WRITTEN["stores"]
REWORDED = "prefix_changed", "stubs_reworded"


def history(format, request):
    return request[Agent(format).history_key]


def less_wording(value):
    """Each stub is its ref."""
    if isinstance(value, dict):
        return {key: less_wording(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(less_wording, value))
    return ref_in(value) if is_cleared(value) else value


def reasons(plan):
    return [(event.kind, event.reason) for event in plan.events]


def agent_at(case):
    """An agent whose next request is the case's."""
    agent = Agent(case["format"])
    agent.parameters = reparsed(case["request"])
    agent.messages = agent.parameters.pop(agent.history_key)
    return agent


def go_on(agent, plan, step):
    reply = Reply("On.", [Call("shell", {"command": f"ls d{step}"}, f"later_{step}")])
    agent.add_reply(FakeProvider(agent.format, reply).create(plan.request))
    agent.add_results("\n".join(f"{step}:{n} plum [ok]" for n in range(60)))


def opened(case, state):
    return ContextWindow(case["format"], state=state, **options(case["policy"]), **case["options"])


@pytest.mark.parametrize("name", [name for name in STATES if name != "shadow"])
def test_a_state_opens_whole(name):
    case, agent = STATES[name], agent_at(STATES[name])
    assert case["state"]["version"] == 2
    window = opened(case, case["state"])
    assert window.totals.requests == case["state"]["totals"]["requests"]
    plan = window.prepare(agent.request())
    sent, old = (history(agent.format, each) for each in (plan.request, case["sent"]))
    FakeProvider(agent.format).check(plan.request)
    assert plan.input_limit == case["input_limit"]
    assert (SUMMARY in json.dumps(sent)) is ("summary" in name)
    assert less_wording(results_in(sent)) == less_wording(results_in(old))
    assert results_in(sent) != results_in(old)
    assert reasons(plan)[0] == REWORDED
    if "thinking" in name:
        assert kinds(plan)[1:] == ["thinking_removed"]
    else:
        assert (less_wording(sent), len(plan.events)) == (less_wording(old), 1)

    agent.add_reply(FakeProvider(agent.format, "Counted.").create(plan.request))
    agent.add_user("Thanks.")
    for each in opened(case, reparsed(window.state())), window:
        plan = each.prepare(agent.request())
        FakeProvider(agent.format).check(plan.request)
        assert (plan.events, history(agent.format, plan.request)[: len(sent)]) == ((), sent)


@pytest.mark.parametrize(
    ("name", "limit"),
    [("byte limit", {"max_request_bytes": 24_000}), ("media limit", {"max_images": 4})],
)
def test_a_learnt_cap_still_holds(name, limit):
    case, agent = STATES[name], agent_at(STATES[name])
    window, provider = opened(case, case["state"]), FakeProvider("anthropic", **limit)
    for step in range(12):
        go_on(agent, window.prepare(agent.request()), step)
        agent.add_user("See.", png(40, 40, step))
    unaware = opened(case, None).prepare(agent.request())
    with pytest.raises(ProviderError):
        provider.check(unaware.request)
    assert provider.check(window.prepare(agent.request()).request)


def test_a_shadow_still_knows_what_it_would_have_cleared():
    case = STATES["shadow"]
    window = opened(case, case["state"])
    saved = window.totals.tokens_saved
    plan = window.prepare(case["request"])
    assert (plan.request, plan.events) == (case["request"], ())
    assert window.totals.clearings == 1 and window.totals.tokens_saved > saved + 1000


def test_a_store_opens_whole(store_holding):
    old_store = store_holding(STORES)
    for case in STORES["cases"]:
        agent, format, id = agent_at(case), case["format"], case["id"]
        plan = pool_on(old_store).prepare(format, agent.request(), id).plan
        assert less_wording(plan.request) == less_wording(case["sent"]), (format, id)
        assert SUMMARY in json.dumps(plan.request) and reasons(plan) == [REWORDED]
        sent = history(format, plan.request)
        # Each new pool reads what the one before has written back.
        for step in range(8):
            go_on(agent, plan, step)
            plan = pool_on(old_store).prepare(format, agent.request(), id).plan
            assert (plan.events, history(format, plan.request)[: len(sent)]) == ((), sent)
        go_on(agent, plan, "last")
        plan = pool_on(old_store).prepare(format, agent.request(), id, policy=Policy(**CLEARS)).plan
        pinned, later = results_in(history(format, plan.request))[len(results_in(sent)) - 1 :][:2]
        assert not is_cleared(pinned) and is_cleared(later), (format, id)
