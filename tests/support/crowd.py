"""Many users without ids, who share openings, closings, replies and call ids.

Whatever is private to a conversation bears its name, and the summariser repeats every name that it
is shown. So anything that crosses over can be seen.
"""

import json
import random
import re
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import fields

from tokenweir import Policy, UnknownRef, WindowPool
from tokenweir.testing import Agent, Call, FakeClock, FakeProvider, ProviderError, Reply

LIMIT, SMALL_LIMIT = 3000, 2400
FORMATS = ["anthropic", "openai-chat", "openai-responses", "gemini"]
OPENINGS = ["greeting", "menu", "examples", "job"]
SYSTEMS = ["shared", "personal", "changing"]
HABITS = ["plain", "adopts", "adds a note", "keeps state", "sends bytes"]
#: What only some users meet, and must not rub off on the others.
QUIRKS = [None, "pins", "breaks the summariser", "has a small limit", "gives a focus"]
POLICY = Policy.from_dict({"base": "classic", "keepRecent": 1})

_NAME = re.compile(r"user\d+x\d+x")
_FILLER = "all of it is in " * 30


def names_in(value):
    return set(_NAME.findall(value if isinstance(value, str) else repr(value)))


def summarise(job):
    seen = repr([getattr(job, each.name) for each in fields(job)])
    if "poison" in seen:
        raise RuntimeError
    return f"So far: {' '.join(sorted(names_in(seen)))}."


class Server:
    """A worker. It holds on to each user's last few calls and their windows."""

    def __init__(self, store=None, **options):
        self._clock, self._calls = FakeClock(), {}
        options |= {"policy": POLICY, "clock": self._clock, "summarizer": summarise}
        self._pool = WindowPool(store, store_timeout=20, input_limit=LIMIT, **options)

    def prepare(self, user, format, request, now, focus, options):
        self._clock.now = now
        if focus:
            call = self._pool.compact(format, request, focus=focus, **options)
        elif isinstance(request, bytes):
            call = self._pool.prepare_json(format, request, **options)
        else:
            call = self._pool.prepare(format, request, **options)
        self._calls.setdefault(user, deque(maxlen=3)).append((call, call.window))
        return self._planned(call)

    def _planned(self, call):
        plan = call.plan
        request = dict(plan.request)
        if isinstance(plan.outgoing, bytes):
            request = {**json.loads(plan.body), "extra_headers": dict(plan.headers)}
        return request, plan.input_limit, plan.events

    def recover(self, user, error):
        call, _ = self._calls[user][-1]
        call.recover(error)
        return self._planned(call)

    def record(self, user, reply, pin, wants_state):
        call, window = self._calls[user][-1]
        call.record(reply)
        if pin:
            window.pin(pin)
        return call.state() if wants_state else None

    def look(self, user, refs):
        """All that the oldest held window shows."""
        _, window = self._calls[user][0]
        state, recalled = window.state(), []
        for ref in refs:
            with suppress(UnknownRef):
                recalled.append(window.recall_page(ref))
        return [state, window.handoff(), recalled], window.breaker, state["decisions"]["pins"]

    def drop(self, user):
        self._calls.pop(user, None)


class User:
    """One conversation. `ask` and `answer` are apart, so that others' requests come between."""

    def __init__(self, name, format, opening, system, habit, quirk):
        # The ones with a quirk are unlike anyone else from their third turn on.
        opening = (
            {"examples": "greeting", "job": "menu"}.get(opening, opening) if quirk else opening
        )
        self.name, self.format, self.opening = name, format, opening
        self.system, self.habit, self.quirk = system, habit, quirk
        # The provider counts a little differently from us.
        limit = SMALL_LIMIT if quirk == "has a small limit" else LIMIT * 21 // 20
        self.provider, self.agent = FakeProvider(format, input_limit=limit, keep=1), Agent(format)
        self.turn, self.state, self.pinned, self.server, self.sent = 0, None, None, None, None
        self.past, self.refs, self.tally = [], [], Counter()
        for n in range(9 if opening == "examples" else 0):
            self.agent.add_user(f"Example {n}: {_FILLER * 2}")
            self.agent.add_reply(FakeProvider(format, "Noted.").create(self.agent.request()))
        self.agent.add_user(f"I am {name}." if opening == "examples" else "Hi.")

    def request(self):
        system = {"shared": "", "personal": self.name, "changing": f"{self.name} at {self.turn}"}
        thinking = {"thinking": {"type": "adaptive"}} if self._thinks else {}
        agent = Agent(self.format, system=f"Support. {system[self.system]}", **thinking)
        self._head = len(agent.messages)
        agent.messages += self.agent.messages
        if self.habit == "adds a note":
            agent.add_user(f"Reminder {self.turn} for {self.name}.")
        request = agent.request()
        as_bytes = self.habit == "sends bytes" and self.format != "gemini"
        return json.dumps(request).encode() if as_bytes else request

    @property
    def _thinks(self):
        # Claude's thinking is bound to the prompt, so a host that changes that cannot keep it.
        is_steady = self.system != "changing" and self.habit != "adds a note"
        # Scripted turns have none.
        return self.format == "anthropic" and is_steady and self.opening in ("greeting", "examples")

    def check(self, shown):
        assert names_in(shown) <= {self.name}, f"{self.name} was shown {names_in(shown)}"

    def ask(self, server, now):
        wants_summary = self.quirk == "gives a focus" and self.turn % 7 == 6
        request, focus = self.request(), wants_summary and self.name
        request = json.loads(request) if focus and isinstance(request, bytes) else request
        options = {"state": self.state} if self.state else {}
        self.server = server
        self._take(*server.prepare(self.name, self.format, request, now, focus, options))
        self.tally["requests"] += 1

    def _take(self, request, limit, events):
        self.check(request)
        assert limit == LIMIT or self.quirk == "has a small limit"
        assert self.pinned is None or self.pinned in repr(request)
        self.sent = request
        self.tally.update(event.kind for event in events)
        self.refs = [*self.refs, *(ref for event in events for ref in event.refs)][-3:]

    def next_reply(self):
        calls = [Call("shell", {"command": "ls"}, f"call_{self.turn}")] if self.turn % 4 else []
        # A model never thinks the same twice, not even after a rewind.
        thinking = f"Thought {self.provider.requests} on {self.name}."
        return Reply("Noted.", calls, thinking if self._thinks else None)

    def take_reply(self, reply):
        """Adds the reply, and what follows it. Returns the text of that."""
        turn = self.turn
        is_shared = self.opening == "job" or (self.opening == "menu" and turn < 2)
        text = f"{'Step' if is_shared else self.name} {turn}: {_FILLER}"
        text += "poison" * (self.quirk == "breaks the summariser" and not is_shared)
        self.calls = self.agent.add_reply(reply)
        if self.calls:
            self.agent.add_results(text)
        else:
            self.agent.add_user("Thanks." if turn % 8 else text + _FILLER * 3 * (turn > 0))
        self.turn += 1
        return text

    def begin_elsewhere(self):
        """The first turn goes past these workers, as before a restart."""
        request = self.request()
        request = json.loads(request) if isinstance(request, bytes) else request
        self.take_reply(FakeProvider(self.format, self.next_reply()).create(request))

    def answer(self):
        """The strict provider raises unless the request is valid and fits."""
        self.provider.queue(self.next_reply())
        while True:
            try:
                reply = self.provider.create(self.sent)
                break
            except ProviderError as error:
                assert self.quirk == "has a small limit", error
                self._take(*self.server.recover(self.name, error))
                assert self.tally["limit_learned"], error

        self.past.append((self.turn, list(self.agent.messages), self.state))
        if self.habit == "adopts":
            self.agent.messages = self.sent[self.agent.history_key][self._head :]
        text, self.sent = self.take_reply(reply), None
        pin = self.calls[0].id if self.quirk == "pins" and self.turn == 4 else None
        self.pinned = text if pin else self.pinned
        self.state = self.server.record(self.name, reply, pin, self.habit == "keeps state")

    def look(self, refs):
        """Reads a window that it has held since an earlier request, and tries others' refs."""
        shown, breaker, pins = self.server.look(self.name, [*refs, *self.refs])
        self.check(shown)
        assert breaker == "closed" or self.quirk == "breaks the summariser"
        assert not any(pins.values()) or self.quirk == "pins"
        self.tally["recalled"] += len(shown[2])

    def rewind(self, turns):
        if len(self.past) >= turns:
            self.turn, self.agent.messages, self.state = self.past[-turns]
            self.pinned = self.pinned if self.turn > 3 else None
            del self.past[-turns:]
            self.tally["rewinds"] += 1


def converse(servers, users, requests, seed=0):
    """Each round deals the users out to the servers anew. Returns the sum of what happened."""
    rng, total, numbers = random.Random(seed), Counter(), iter(range(requests + users))

    def new_user(seat):
        traits = map(rng.choice, (OPENINGS, SYSTEMS, HABITS, [*QUIRKS, *[None] * 5]))
        user = User(f"user{seat}x{next(numbers)}x", FORMATS[seat % len(FORMATS)], *traits)
        # A breaker takes a long conversation to open.
        user.turns_wanted = 40 if user.quirk == "breaks the summariser" else rng.randint(2, 40)
        if rng.random() < 0.3:
            user.begin_elsewhere()
        return user

    def serve(server, share, now, refs, dice):
        for user in share:
            user.ask(server, now)
        for user in dice.sample(share, len(share)):
            user.answer()
            if dice.random() < 0.1:
                user.look(refs)
            if dice.random() < 0.02:
                user.rewind(dice.randint(1, 4))

    crowd, now = [new_user(seat) for seat in range(users)], 10**9
    with ThreadPoolExecutor(len(servers)) as threads:
        for lap in range(requests // users):
            now += 4000 if lap % 20 == 8 else 5
            order = rng.sample(crowd, users)
            refs = [ref for user in order[:8] for ref in user.refs]
            rounds = [
                threads.submit(serve, server, order[n :: len(servers)], now, refs, dice)
                for n, server in enumerate(servers)
                for dice in [random.Random(rng.random())]
            ]
            for each in rounds:
                each.result()
            for seat, user in enumerate(crowd):
                if user.turn >= user.turns_wanted:
                    total += user.tally + Counter(conversations=1)
                    crowd[seat] = new_user(seat)
                    for server in servers:
                        server.drop(user.name)
    return sum((user.tally for user in crowd), total)


def assert_all_happened(tally):
    kinds = ["cleared", "compacted", "breaker_opened", "limit_learned", "recalled", "rewinds"]
    assert all(tally[kind] for kind in kinds), tally
    assert not tally["store_unavailable"] and not tally["state_discarded"], tally
