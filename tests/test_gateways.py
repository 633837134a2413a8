"""Gateways that place markers of their own, which usage hides behind ours."""

import json
from itertools import accumulate

import pytest

from tests.support.bill_hosts import ADDING_GATEWAYS, behind
from tests.support.bill_runs import report, run, with_gateways_markers
from tests.support.conversations import prose
from tokenweir import ContextWindow, WindowPool
from tokenweir.testing import Agent, Call, FakeClock, FakeProvider, Reply

#: Rarer hosts: a marker short of the end, a preamble that we left uncached, a rewind.
HARD = [100, 162, 168, 219, 220, 256, 265, 320, 356, 611, 632]
PRICE = 3e-6


@pytest.mark.parametrize("gateway", ["add", "add to the system prompt"])
@pytest.mark.parametrize("seed", [*range(45), *HARD])
def test_the_bill_is_at_no_point_higher(gateway, seed):
    host = behind(gateway, seed)
    plain, managed = run(host, is_managed=False), run(host, is_managed=True)
    for unmanaged, paid in zip(accumulate(plain.costs()), accumulate(managed.costs()), strict=True):
        assert paid <= 1.03 * unmanaged + managed.first_surcharges, report(plain, managed)


class Route:
    """A provider behind a gateway, and a twin of it that gets each request unmanaged."""

    def __init__(self, gateway):
        self.gateway, self.clock, self.marked, self.saved = gateway, FakeClock(), [], 0
        reply = Reply(calls=[Call("shell", {"command": "make"})])
        self.fakes = [FakeProvider("anthropic", reply, clock=self.clock) for _ in range(2)]

    def send(self, request, managed):
        self.marked.append("cache_control" in json.dumps(managed["messages"]))
        for fake, each, sign in zip(self.fakes, (request, managed), (1, -1), strict=True):
            reply = fake.create(with_gateways_markers(each, self.gateway))
            got = fake.received[-1]
            surcharge = 0.25 * got.cache_write + 0.75 * got.cache_write_long
            self.saved += sign * PRICE * (got.tokens - 0.9 * got.cache_read + surcharge)
        return reply

    def work(self, window, agent, pauses):
        for pause in pauses:
            self.clock.advance(pause)
            request = agent.request()
            window.record(reply := self.send(request, window.prepare(request).request))
            agent.add_reply(reply)
            agent.add_results(prose(50, len(agent.messages)))


def new_agent(seed=0, **parameters):
    system = [{"type": "text", "text": prose(3000)}]
    agent = Agent("anthropic", "claude-sonnet-4-5", **{"system": system, **parameters})
    agent.add_user(prose(2000, seed))
    return agent


@pytest.mark.parametrize("gateway", [*ADDING_GATEWAYS, "pass"])
def test_one_unmarked_request_comes_before_the_hour_and_corrects_the_saving(gateway):
    route, agent = Route(gateway), new_agent()
    window = ContextWindow("anthropic", clock=route.clock)
    route.work(window, agent, [5] * 8)
    assert all(route.marked) and window.totals.dollars_saved > 0.05

    route.work(window, agent, [900, 5])
    window = ContextWindow("anthropic", clock=route.clock, state=window.state())
    route.work(window, agent, [900, 5, 900, 5])
    is_ours = gateway in ("pass", "add to the system prompt")
    assert route.marked[8:] == [False, *[is_ours] * 5]
    assert window.totals.dollars_saved == pytest.approx(route.saved, abs=0.002)
    after_pause = route.fakes[1].received[-2]
    assert (after_pause.cache_read > 0) == (gateway in ("pass", "add for an hour"))


@pytest.mark.parametrize("gateway", ["add", "pass"])
def test_a_pool_asks_once_for_its_route_when_that_hardly_counts(gateway):
    route = Route(gateway)
    pool = WindowPool(clock=route.clock)
    for seed in range(30):
        agent = new_agent(seed)
        for _ in range(8):
            call = pool.prepare("anthropic", request := agent.request(), str(seed))
            call.record(reply := route.send(request, call.plan.request))
            agent.add_reply(reply)
            agent.add_results(prose(50, len(agent.messages)))
    probe = route.marked.index(False)
    assert probe > 100 and set(route.marked[probe + 1 :]) == {gateway == "pass"}
    assert (call.window.totals.dollars_saved == 0) == (gateway == "add")


def test_a_request_that_had_no_marker_anyway_shows_the_gateway_for_nothing():
    route, agent = Route("add"), new_agent(tools=[])
    window = ContextWindow("anthropic", clock=route.clock)
    route.work(window, agent, [5] * 4)
    assert not any(route.marked) and window.totals.dollars_saved == 0


@pytest.mark.parametrize("opening", [(0, 0), (5000, None), (5000, 0)])
def test_a_stream_may_give_its_figures_only_at_the_end(opening):
    route, agent = Route("add"), new_agent(tools=[])
    window = ContextWindow("anthropic", clock=route.clock)
    for _ in range(4):
        reply = route.send(request := agent.request(), window.prepare(request).request)
        usage = dict(zip(("input_tokens", "cache_read_input_tokens"), opening, strict=True))
        window.record({"type": "message_start", "message": {"usage": usage}})
        window.record({"type": "message_delta", "usage": reply["usage"]})
        agent.add_reply(reply)
        agent.add_results("Done.")
    assert not any(route.marked) and window.totals.dollars_saved == 0


def test_a_system_prompt_that_several_passes_read_is_no_sign_of_a_gateway():
    own = [{"type": "text", "text": prose(9000), "cache_control": {"type": "ephemeral"}}]
    window, agent = ContextWindow("anthropic"), new_agent(system=own, tools=[])
    window.prepare(agent.request())
    usage = {"input_tokens": 6500, "server_tool_use": {"web_search_requests": 2}}
    usage |= {"cache_creation_input_tokens": 9000, "cache_read_input_tokens": 18_000}
    window.record({"usage": usage})
    agent.add_reply({"role": "assistant", "content": [{"type": "text", "text": "Found it."}]})
    agent.add_user("And then?")
    assert window.prepare(agent.request()).cache_seconds == 300


def test_with_no_usage_nothing_is_asked():
    clock, agent = FakeClock(), new_agent()
    window, fake = ContextWindow("anthropic", clock=clock), FakeProvider("anthropic")
    for pause in [5] * 8 + [900] * 3:
        clock.advance(pause)
        plan = window.prepare(agent.request())
        assert plan.cache_seconds == (300 if pause == 5 else 3600)
        agent.add_reply(fake.create(plan.request))
        agent.add_user("And then?")


def test_traffic_with_markers_of_its_own_says_nothing_of_the_rest():
    route = Route("add")
    pool = WindowPool(clock=route.clock)
    own = [{"type": "text", "text": prose(3000, 1), "cache_control": {"type": "ephemeral"}}]
    agents = [new_agent(tools=[]), new_agent(1, system=own, tools=[])]
    for _ in range(20):
        for id, agent in enumerate(agents):
            call = pool.prepare("anthropic", request := agent.request(), str(id))
            call.record(reply := route.send(request, call.plan.request))
            agent.add_reply(reply)
            agent.add_results(prose(600, len(agent.messages)))
    assert not any(route.marked[::2]) and all(route.marked[-11::2])
