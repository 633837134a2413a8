"""`manage_cache`: breakpoints for a Claude conversation that has none."""

import json

import pytest

from tests.support.conversations import prose, reparsed
from tokenweir import ContextWindow, Policy
from tokenweir.testing import Agent, Call, FakeClock, FakeProvider, Reply

MODELS = {
    "anthropic": "claude-opus-4-6",
    "bedrock-converse": "us.anthropic.claude-opus-4-6-v1",
}
each_route = pytest.mark.parametrize("format", MODELS)
MARKER, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}


def breakpoints(request):
    text = json.dumps(request)
    return text.count('"cache_control"') + text.count('"cachePoint"')


class Loop:
    def __init__(self, format="anthropic", model=None, policy=None, **parameters):
        self.clock = FakeClock()
        self.agent = Agent(format, model or MODELS[format], **parameters)
        self.provider = FakeProvider(format, clock=self.clock)
        self.window = ContextWindow(format, clock=self.clock, policy=policy or Policy())
        self.agent.add_user(prose(5000))

    def step(self, pause=10, calls=1, adopt=False, words=300):
        given = self.agent.request()
        untouched = reparsed(given)
        self.plan = self.window.prepare(given)
        self.provider.queue(Reply(calls=[Call("shell", {"n": n}) for n in range(calls)]))
        reply = self.provider.create(self.plan.request)
        self.window.record(reply)
        assert given == untouched
        if adopt:
            self.agent.messages = list(self.plan.request["messages"])
        self.agent.add_reply(reply)
        self.agent.add_results(*(prose(words, (self.clock(), n)) for n in range(calls)))
        self.clock.advance(pause)
        return self.provider.received[-1]

    def read_share(self, **options):
        """The share of the last prompt that the next one reads from the cache."""
        before = self.step(**options).tokens
        return self.step().cache_read / before


@each_route
@pytest.mark.parametrize("adopts", [lambda n: False, lambda n: True, lambda n: n == 3])
def test_each_request_reads_the_last_from_the_cache(format, adopts):
    loop, before = Loop(format), 0
    for n in range(12):
        got = loop.step(adopt=adopts(n))
        assert got.cache_read >= before * 0.98 and breakpoints(loop.plan.request) == 1
        assert loop.plan.events == ()
        before = got.tokens


def with_long_system_prompt(format, **options):
    loop, rules = (
        Loop(format, MODELS.get(format, "anthropic/claude-opus-4.6"), **options),
        prose(6000, 1),
    )
    if format == "openai-chat":
        loop.agent.messages[:-1] = [{"role": "system", "content": rules}]
    else:
        loop.agent.parameters["system"] = rules if format == "anthropic" else [{"text": rules}]
    return loop


@pytest.mark.parametrize("format", [*MODELS, "openai-chat"])
@pytest.mark.parametrize("adopt", [False, True])
def test_the_system_prompt_stays_cached_for_the_next_conversation(format, adopt):
    first, second = with_long_system_prompt(format), with_long_system_prompt(format)
    for _ in range(4):
        first.step(pause=100, adopt=adopt)
        assert breakpoints(first.plan.request) == 2 and first.plan.events == ()
    second.provider = first.provider
    second.agent.messages.pop()
    second.agent.add_user("Another task.")
    assert second.step().cache_read > 5000


@each_route
@pytest.mark.parametrize("key", ["system", "tools"])
@pytest.mark.parametrize("adopts", [lambda n: True, lambda n: n == 0])
@pytest.mark.parametrize("pause", [10, 900, 5000])
def test_a_request_that_is_adopted_whole_is_marked_and_billed_alike(format, key, adopts, pause):
    runs = []
    for is_adopter in False, True:
        tools = [f"tool_{n}" for n in range(250)] if key == "tools" else None
        loop = Loop(format, tools=tools) if tools else with_long_system_prompt(format)
        usages = []
        for n in range(10):
            got = loop.step(pause, adopt=is_adopter and adopts(n))
            usages.append((got.cache_read, got.cache_write, got.cache_write_long))
            assert (n or breakpoints(loop.plan.request) == 2) and loop.plan.events == ()
            if is_adopter and adopts(n):
                loop.agent.parameters |= {
                    k: v for k, v in loop.plan.request.items() if k != "messages"
                }
        runs.append((usages, loop.window.totals.dollars_saved))
    assert runs[0] == runs[1]


@each_route
def test_a_caller_who_begins_to_mark_the_system_prompt_keeps_that(format):
    loop = with_long_system_prompt(format)
    loop.step()
    loop.agent.parameters["system"] = own = loop.plan.request["system"]
    for _ in range(4):
        loop.step(pause=900)
        assert loop.plan.request["system"] is own


@pytest.mark.parametrize("format", [*MODELS, "openai-chat"])
def test_the_system_prompt_gives_up_its_slot_to_the_stubs(format):
    policy = Policy.from_dict({"base": "classic", "manage_cache": True, "clear_after_results": 6})
    loop, reads = with_long_system_prompt(format, policy=policy), []
    for _ in range(6):
        got = loop.step(calls=25, words=100)
        reads += [got.cache_read] * bool(loop.plan.events)
    assert breakpoints(loop.plan.request) == 4
    assert len(reads) == 4 and reads[0] > 5000 and reads == sorted(set(reads))


@each_route
def test_a_large_batch_of_calls_does_not_lose_the_cache(format):
    assert Loop(format).read_share(calls=25, words=5) > 0.98


def test_a_note_that_the_next_request_drops_does_not_lose_the_cache():
    loop = Loop()
    for n in range(5):
        loop.agent.messages.append({"role": "user", "content": f"It is {n} o'clock."})
        at = len(loop.agent.messages) - 1
        got = loop.step()
        del loop.agent.messages[at]
    assert got.cache_read > got.tokens * 0.8


@each_route
def test_a_pause_brings_the_hour_and_a_long_busy_spell_ends_it(format):
    loop = Loop(format, policy=Policy(idle_clearing=False, break_even=False))
    assert loop.read_share(pause=900) == 0
    assert loop.read_share(pause=900) > 0.98 and '"1h"' in json.dumps(loop.plan.request)
    for _ in range(12):
        loop.step(words=3000)
    assert '"1h"' not in json.dumps(loop.plan.request)


@pytest.mark.parametrize(
    ("model", "system"),
    [
        ("us.anthropic.claude-sonnet-4-20250514-v1:0", "Be brief."),
        ("claude-opus-4-6", [{"type": "text", "text": "Be brief.", "cache_control": MARKER}]),
    ],
)
def test_the_hour_is_not_asked_for_where_it_would_be_refused(model, system):
    loop = Loop(model=model)
    loop.agent.parameters["system"] = system
    for _ in range(2):
        loop.step(pause=900)
    assert "ttl" not in json.dumps(loop.plan.request) and loop.read_share() > 0.98


def test_writing_stops_while_nothing_can_be_read():
    loop = Loop()
    for n in range(5):
        loop.agent.parameters["system"] = f"It is {n} o'clock."
        loop.step()
    assert breakpoints(loop.plan.request) == 0
    assert loop.read_share() > 0.98


@pytest.mark.parametrize(
    "loop",
    [
        lambda: Loop(cache_control=HOUR),
        lambda: Loop(policy=Policy.classic()),
        lambda: Loop(policy=Policy.off()),
        lambda: Loop("openai-chat", "gpt-5"),
        lambda: Loop(model="deepseek-chat"),
        lambda: Loop("bedrock-converse", "anthropic.claude-3-haiku-20240307-v1:0"),
    ],
)
def test_a_request_that_needs_none_is_left_alone(loop):
    loop = loop()
    loop.step()
    request = loop.agent.request()
    assert loop.window.prepare(request).request == request


def test_a_lone_question_is_not_written_to_the_cache():
    request = {"model": "claude-opus-4-6", "messages": [{"role": "user", "content": prose(5000)}]}
    assert ContextWindow("anthropic").prepare(request).request == request


def test_claude_behind_a_chat_gateway_gets_one_on_a_text_part():
    loop = Loop("openai-chat", "anthropic/claude-opus-4.6")
    for _ in range(2):
        loop.step()
    (part,) = loop.plan.request["messages"][-1]["content"]
    assert part["cache_control"] == MARKER and breakpoints(loop.plan.request) == 1


@pytest.mark.parametrize("own", range(5))
@pytest.mark.parametrize("adopt", [False, True])
def test_the_stubs_stay_cached_through_the_next_batch_where_a_slot_is_free(own, adopt):
    policy = Policy.from_dict({"base": "classic", "manage_cache": True, "clear_after_results": 6})
    blocks = [{"type": "text", "text": f"Rule {n}.", "cache_control": HOUR} for n in range(own - 1)]
    loop = Loop(policy=policy, **({"cache_control": HOUR} if own else {}))
    loop.agent.parameters["system"] = blocks or "Be brief."
    reads = []
    for _ in range(26):
        got = loop.step(adopt=adopt)
        assert own <= breakpoints(loop.plan.request) <= 4
        assert loop.plan.request["system"] == loop.agent.parameters["system"]
        reads += [got.cache_read] * bool(loop.plan.events)
    assert len(reads) == 3 and (min(reads[1:]) > 5000) == (own < 4)


@each_route
def test_bytes_get_the_same_breakpoints(format):
    loop, window = Loop(format), ContextWindow(format)
    for _ in range(3):
        plan = window.prepare_json(json.dumps(loop.agent.request()).encode())
        loop.step()
        assert plan.request == loop.plan.request


def test_a_users_few_words_stay_the_same_object():
    loop = Loop()
    loop.agent.add_reply(loop.provider.create(loop.window.prepare(loop.agent.request()).request))
    loop.agent.add_user("Go on.")
    assert loop.step().cache_read > 5000
    assert loop.plan.request["messages"][2] is loop.agent.messages[2]


def test_with_no_slot_free_none_is_placed_or_believed_in():
    loop = Loop()
    rule = {"type": "text", "text": "A rule.", "cache_control": MARKER}
    loop.agent.parameters["system"] = [rule] * 4
    loop.step()
    assert (breakpoints(loop.plan.request), loop.plan.cache_seconds) == (4, None)


def test_a_retry_has_the_same_breakpoints():
    loop = Loop()
    loop.step(calls=25, words=5)
    first, second = (loop.window.prepare(loop.agent.request()).request for _ in range(2))
    assert first == second and breakpoints(first) == 2


def test_a_caller_who_begins_to_place_their_own_keeps_them_all():
    loop = Loop()
    for _ in range(3):
        loop.step()
    for message in loop.agent.messages[-3::2]:
        message["content"][-1]["cache_control"] = MARKER
    loop.step()
    assert all(
        a is b for a, b in zip(loop.plan.request["messages"], loop.agent.messages, strict=False)
    )
