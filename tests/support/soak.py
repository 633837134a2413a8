"""Long conversations through the real SDKs and the fake provider, with everything going wrong."""

import asyncio
import json
from collections import Counter
from typing import NamedTuple

import httpx2

from tests.support.agents import Run, heavy_tokens
from tests.support.heap import bytes_in_use
from tokenweir import ContextWindow, Ledger, Policy
from tokenweir.summarizers import (
    AnthropicCompaction,
    AnthropicThresholdCompaction,
    ModelSummarizer,
    OpenAICompaction,
)
from tokenweir.testing._wire import to_json

FAULTS = ("timeout", 429, 529, "empty")
#: The ledger and the record by which edits in place are noticed, in arrays that grow by doubling.
MOST_BYTES_PER_MESSAGE = 640
_ON_SERVER = Policy(clear_on_server=True)
_NO_CLEARING = Policy.classic()


def _small_model(client):
    return ModelSummarizer(client, "gpt-5-mini", input_limit=2500)


SCENARIOS = [
    ("anthropic", AnthropicCompaction, {"policy": Policy()}),
    ("anthropic", AnthropicCompaction, {"policy": _NO_CLEARING}),
    ("anthropic", AnthropicThresholdCompaction, {"limit": 110_000, "tokenizer": heavy_tokens}),
    ("anthropic", ModelSummarizer, {"policy": _ON_SERVER}),
    ("anthropic", ModelSummarizer, {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
    ("openai-chat", ModelSummarizer, {"policy": Policy()}),
    ("openai-chat", ModelSummarizer, {"policy": _NO_CLEARING}),
    ("openai-responses", OpenAICompaction, {"policy": _NO_CLEARING}),
    ("openai-responses", ModelSummarizer, {"policy": Policy()}),
    ("gemini", _small_model, {"writer_format": "openai-chat", "writer_limit": 2500}),
]


class Interrupted(BaseException):
    """Stands for Ctrl-C."""


class Footprint(NamedTuple):
    messages: int
    #: Bytes: of the window at the end, of one restored then, and of a bare ledger.
    aged: int
    restored: int
    ledger: int


class Soak(Run):
    """One conversation. `mishaps` is the chance of a fault in the agent's own call."""

    def __init__(self, scenario, seed, is_async, mishaps):
        format, summarizer, options = scenario
        super().__init__(format, seed=seed, is_async=is_async, **{"limit": 4500, **options})
        self.tally, self.mishaps = Counter(), mishaps
        # The breaker as it is specified, worked out from outside the window.
        self.failures, self.failed_at, self.outage = 0, 0.0, 0
        self.policy, self.task_handle = self.window_options["policy"], None
        self.client = self.fake.async_client() if is_async else self.fake.client()
        if format == "gemini" and is_async:
            self.sdk, self.client = self.client, self.client.aio

        hooks = {"response": [self._cancel if is_async else self._interrupt]}
        http = httpx2.AsyncClient if is_async else httpx2.Client
        make = self.writer.async_client if is_async else self.writer.client
        self.summarizer = summarizer(
            make(http_client=http(transport=self.writer.transport(), event_hooks=hooks))
        )
        self.window_options |= {"summarizer": self._watched(), "on_event": self._note}
        self.window = ContextWindow(format, **self.window_options)

    def breaker_should_be(self):
        if self.failures < self.policy.max_failures:
            return "closed"
        return "open" if self.clock() - self.failed_at < self.policy.cooldown else "half-open"

    def _watched(self):
        def summarise(job):
            state = self.breaker_should_be()
            self.tally[f"summariser calls while {state}"] += 1
            if not self.outage and self.rng.random() < 0.12:
                self.outage = self.rng.randint(1, 5)
            if self.outage:
                self.outage -= 1
                fault = self.rng.choice(FAULTS)
                self.tally[f"summariser fault {fault}"] += 1
                self.writer.fail(fault)
            return self.summarizer(job)

        summarise.profile = self.summarizer.profile
        return summarise

    def _interrupt(self, _):
        if self.rng.random() < 0.06:
            raise Interrupted

    async def _cancel(self, _):
        if self.rng.random() < 0.06:
            self.task_handle.cancel()
        await asyncio.sleep(0)

    def _note(self, event):
        self.tally[event.kind + (f" by {event.profile}" if event.kind == "compacted" else "")] += 1
        if event.kind == "compaction_failed":
            self.failures, self.failed_at = self.failures + 1, self.clock()
        elif event.kind == "compacted" and event.profile != "digest":
            self.failures = 0

    async def _prepare(self, request):
        while True:
            try:
                if not self.is_async:
                    return self.window.prepare(request)
                self.task_handle = asyncio.ensure_future(self.window.aprepare(request))
                return await self.task_handle
            except (Interrupted, asyncio.CancelledError):
                self.tally["cancellations"] += 1

    async def _call(self, plan):
        """The reply, or `None` after a fault."""
        if self.rng.random() < self.mishaps:
            self.fake.fail(self.rng.choice(FAULTS))
        try:
            reply = self.agent.send(self.client, plan.request)
            reply = await reply if self.is_async else reply
        except Exception:
            if not self.fake.received[-1].fault:
                raise
            reply = None
        received = self.fake.received[-1]
        self.tally["requests"] += 1
        self.tally["lost tasks"] += not self.task_was_sent()
        if reply is not None:
            self.window.record(reply)
        if received.fault:
            self.tally[f"agent fault {received.fault}"] += 1
            return None
        return reply

    def restored(self):
        state = json.loads(json.dumps(self.window.state()))
        return ContextWindow(self.agent.format, **self.window_options, state=state)

    def _restart(self):
        """Only JSON crosses over, as to a new process."""
        self.tally["restarts"] += 1
        self.window = self.restored()
        self.agent.messages = json.loads(to_json(self.agent.messages))

    async def soak(self, requests):
        self.next_request()
        for left in range(requests, 0, -1):
            # The second half is one window's life, so that any growth has time to show.
            if left > requests / 2 and self.rng.random() < self.mishaps:
                self._restart()
            self.clock.advance(self.rng.choices([5, 100, 4000], [85, 14, 1])[0])
            refusals = self.writer.refusals
            plan = await self._prepare(self.agent.request())
            # A summariser falls back after a refusal, which would hide it.
            assert self.writer.refusals == refusals, [r.refusal for r in self.writer.received][-3:]
            assert self.window.breaker == self.breaker_should_be()
            if (reply := await self._call(plan)) is not None:
                self.agent.add_reply(reply)
                self.next_request()
        self.tally["invalid requests"] += self.fake.refusals + self.writer.refusals
        self.tally["summariser requests"] += self.writer.requests

    def footprint(self):
        """What letting go of a window frees, while the caller still holds the history."""
        request = self.agent.request()
        self.window_options |= {"summarizer": None, "on_event": None}
        self.window.summarizer = self.window.on_event = self.task_handle = None
        self.window.prepare(request)
        restored = self.restored()
        restored.prepare(request)
        with_both = bytes_in_use()
        self.window = None
        with_one = bytes_in_use()
        del restored
        with_none = bytes_in_use()
        ledger = Ledger.from_request(request, self.agent.format)
        return Footprint(len(ledger), with_both - with_one, with_one - with_none, ledger.nbytes)


def soak(scenario, seed, requests, *, is_async, mishaps=0.02):
    """The counts of what happened, and the window's memory at the end."""
    run = Soak(scenario, seed, is_async, mishaps)
    asyncio.run(run.soak(requests))
    return run.tally, run.footprint()


def assert_sound(tally):
    assert tally["invalid requests"] == 0
    assert tally["lost tasks"] == 0
    assert tally["summariser calls while open"] == 0


def assert_all_went_wrong(tally):
    """Without these, the soak would prove nothing."""
    faults = [f"{victim} fault {fault}" for victim in ("agent", "summariser") for fault in FAULTS]
    profiles = ["anthropic-on-demand", "anthropic-threshold", "openai-compact", "model", "digest"]
    others = ["cancellations", "restarts", "cleared", "breaker_opened", "breaker_closed"]
    wanted = [*faults, *(f"compacted by {name}" for name in profiles), *others]
    assert [name for name in [*wanted, "summariser calls while half-open"] if not tally[name]] == []


def assert_no_growth(footprint):
    """A window that has served many requests is no larger than a new one on the same history."""
    assert footprint.aged <= 1.05 * footprint.restored + 16_000
    assert footprint.aged <= MOST_BYTES_PER_MESSAGE * footprint.messages + 64_000
