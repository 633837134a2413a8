"""The seven guarantees, over generated conversations in every format."""

import copy
import json
import threading

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.conversations import (
    BOUND_CLAUDE,
    UNBOUND_CLAUDE,
    is_cleared,
    kinds,
    prose,
    ref_in,
    reparsed,
    results_in,
)
from tokenweir import ContextWindow, Policy
from tokenweir.testing import Agent, Call, FakeClock, FakeProvider, Reply

LIMIT = 5000
#: The provider counts for itself.
PROVIDERS_LIMIT = LIMIT * 102 // 100
POLICIES = [
    Policy.classic(),
    Policy(min_saving=100, keep_recent=2),
    Policy(min_saving=0, keep_recent=0, clear_after_results=3, shrink_arguments=True),
    Policy(min_saving=100, keep_recent=1, clear_on_server=True),
]
EDITS = {"cleared", "shortened", "compacted", "thinking_removed", "prefix_changed"}

awkward = st.sampled_from(
    ["", "<|endoftext|>", "\ud83d", "😀é中", "\0\r\n", "[cleared: x"]
) | st.text(st.characters(exclude_categories=()), max_size=8)
sizes = st.sampled_from([1, 40, 300, 300, 700, 700, 1500, 7000])
calls = st.lists(st.tuples(sizes, awkward), max_size=3)


def without_markers(value):
    if isinstance(value, dict):
        return {key: without_markers(item) for key, item in value.items() if key != "cache_control"}
    return [without_markers(item) for item in value] if isinstance(value, list) else value


def as_text(text):
    """What survives JSON: a surrogate pair joins."""
    return json.loads(json.dumps(text))


class Conversation(RuleBasedStateMachine):
    """One window gets the caller's own objects. Its twins get the same content in other ways."""

    format: str
    model: str | None
    thinks: bool

    @initialize(policy=st.sampled_from(POLICIES), by_model=st.booleans(), same_ids=st.booleans())
    def start(self, policy, by_model, same_ids):
        self.clock, self.outage, self.same_ids = FakeClock(), False, same_ids
        parameters = {}
        if self.format == "anthropic" and self.thinks:
            parameters["thinking"] = {"type": "adaptive"}
        self.agent = Agent(self.format, self.model, system="Be brief.", **parameters)
        self.key = self.agent.history_key
        self.provider = FakeProvider(self.format, input_limit=PROVIDERS_LIMIT, clock=self.clock)
        self.options = {
            "policy": policy,
            "input_limit": LIMIT,
            "clock": self.clock,
            "summarizer": self.summarise if by_model else None,
        }
        self.window = ContextWindow(self.format, **self.options)
        self.twins = {
            name: self.clone() for name in ("reparsed", "restored", "hopping", "adopting")
        }
        self.adopted, self.adopted_upto = [], 0
        self.last, self.serial, self.threads = None, 0, set(threading.enumerate())
        #: The history's length at each request, with the live request and the unseen results.
        self.points = []
        self.ask()

    def clone(self, window=None):
        state = reparsed((window or self.window).state())
        return ContextWindow(self.format, state=state, **self.options)

    def summarise(self, job):
        if self.outage:
            raise ConnectionError
        return f"Summary {job.key}."

    def fresh(self, words):
        self.serial += 1
        return f"{self.serial} {prose(words, self.serial)}"

    def ask(self):
        self.agent.add_user(f"Task {self.fresh(12)}")
        self.live, self.unseen = self.agent.messages[-1], []

    def plan(self, method="prepare"):
        request = self.agent.request()
        untouched = copy.deepcopy(request)
        plan = getattr(self.window, method)(request)

        self.twins["restored"] = self.clone(self.twins["restored"])
        self.twins["hopping"].restore(reparsed(self.twins["hopping"].state()))
        self.adopted = self.adopted + self.agent.messages[self.adopted_upto :]
        for name, twin in self.twins.items():
            given = {**request, self.key: self.adopted} if name == "adopting" else reparsed(request)
            twin_plan = getattr(twin, method)(given)
            assert without_markers(twin_plan.request) == without_markers(plan.request), name
            assert (twin_plan.tokens, twin_plan.warning) == (plan.tokens, plan.warning), name
            assert twin_plan.events == plan.events, name
        self.adopted, self.adopted_upto = twin_plan.request[self.key], len(self.agent.messages)

        assert request == untouched
        self.check(plan)
        return plan

    def check(self, plan):
        sent, history = plan.request[self.key], self.agent.messages
        own = {id(message) for message in history}
        assert all(id(message) in own for message in sent if message in history)

        assert plan.tokens <= LIMIT
        assert self.provider.check(plan.request) <= PROVIDERS_LIMIT

        bare = without_markers(sent)
        if self.last is not None and not EDITS & set(kinds(plan)):
            assert bare[: len(self.last)] == self.last
        self.last = bare

        assert any(message is self.live for message in sent)
        results, originals = results_in(sent), results_in(history)
        for result, original in zip(reversed(results), reversed(self.unseen), strict=False):
            assert result == original or "[shortened: " in result
        assert len(results) >= len(self.unseen)
        for result in results:
            if result not in originals:
                assert is_cleared(result) or "[shortened: " in result
                for window in self.window, *self.twins.values():
                    original = window.recall(ref_in(result))
                    original = original["output"] if self.format == "gemini" else original
                    assert original in originals
                    assert f"{len(original)} chars" in result
        assert set(threading.enumerate()) <= self.threads

    @rule(outputs=calls, thinking=st.booleans(), long_arguments=st.booleans())
    def step(self, outputs, thinking, long_arguments):
        plan = self.plan()
        self.points.append((len(self.agent.messages), self.live, self.unseen))
        made = [
            Call(
                "shell",
                {"text": self.fresh(200 if long_arguments else 3)},
                f"call_{n}" * self.same_ids,
            )
            for n in range(len(outputs))
        ]
        thought = self.fresh(20) if self.thinks and thinking else None
        self.provider.queue(Reply(self.fresh(5), made, thought))
        reply = self.provider.create(plan.request)
        for window in self.window, *self.twins.values():
            window.record(reply)
        self.agent.add_reply(reply)
        self.clock.advance(10)
        if not outputs:
            return self.ask()
        self.unseen = [as_text(f"{odd} {self.fresh(size)} {odd}") for size, odd in outputs]
        return self.agent.add_results(*self.unseen)

    @rule(outputs=st.lists(calls.filter(bool), min_size=2, max_size=5))
    def loop(self, outputs):
        for batch in outputs:
            self.step(batch, thinking=True, long_arguments=False)

    @rule(minutes=st.sampled_from([6, 61]))
    def pause(self, minutes):
        self.clock.advance(minutes=minutes)

    @rule()
    def retry(self):
        first, second = self.plan(), self.plan()
        if not {"compaction_failed", "compaction_skipped"} & set(kinds(first)):
            assert (second.request, second.tokens) == (first.request, first.tokens)

    @rule()
    def compact(self):
        self.plan("compact")

    @rule()
    def toggle_outage(self):
        self.outage = not self.outage

    def follow_the_original(self):
        """One who adopted our requests has no original history to rewind or edit."""
        self.twins["adopting"], self.adopted, self.adopted_upto = self.clone(), [], 0

    @precondition(lambda self: self.points)
    @rule(back=st.integers(1, 6))
    def rewind(self, back):
        back = min(back, len(self.points))
        length, self.live, self.unseen = self.points[-back]
        del self.points[-back:], self.agent.messages[length:]
        self.follow_the_original()

    # An edit by the caller makes bound thinking invalid before we see it.
    @precondition(lambda self: self.model != BOUND_CLAUDE)
    @rule(choice=st.integers(0, 50))
    def edit_in_place(self, choice):
        asks = [message for message in self.agent.messages if "Task " in str(message)[:60]]
        message = asks[choice % len(asks)]
        holder, key = (message["parts"][0], "text") if "parts" in message else (message, "content")
        holder[key] = f"Task {self.fresh(20)}"
        self.follow_the_original()

    @precondition(lambda self: self.format == "anthropic")
    @rule()
    def move_cache_marker(self):
        lists = [m["content"] for m in self.agent.messages if isinstance(m["content"], list)]
        for blocks in lists:
            blocks[-1].pop("cache_control", None)
        if lists:
            lists[-1][-1]["cache_control"] = {"type": "ephemeral"}
        self.follow_the_original()


@pytest.mark.parametrize(
    ("format", "model", "thinks"),
    [
        ("anthropic", BOUND_CLAUDE, True),
        ("anthropic", UNBOUND_CLAUDE, True),
        ("anthropic", "claude-haiku-4-5", True),
        ("openai-chat", None, False),
        ("openai-responses", None, True),
        ("gemini", None, True),
    ],
)
def test_guarantees_hold(format, model, thinks):
    machine = type("Machine", (Conversation,), {"format": format, "model": model, "thinks": thinks})
    run_state_machine_as_test(machine, settings=settings(max_examples=40, stateful_step_count=20))
