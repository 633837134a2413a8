"""Small agent conversations for the tests of the pool, the stores and `wrap`."""

import json

from tokenweir import Policy, WindowPool
from tokenweir.testing import Agent, Call, FakeProvider, Reply

FORMATS = ["anthropic", "openai-chat", "openai-responses", "gemini"]
LIMIT = 3000
#: Under this policy a chat is summarised about every ten turns, and nothing is cleared.
SUMMARIES_ONLY = Policy(idle_clearing=False, break_even=False, pressure_clearing=False)


def output(name, turn, size=1):
    return f"{name} output {turn}: " + "all of it is in " * 40 * size


def always_calls(_):
    return Reply(calls=[Call("shell", {"command": "ls"})])


def kinds(plan):
    return [event.kind for event in plan.events]


def reparsed(request):
    return json.loads(json.dumps(request))


class Chat:
    """Every chat opens alike, and gets the same replies. Only its results bear its name."""

    def __init__(self, format="anthropic", name="a", system="Be brief.", **provider):
        self.format, self.name, self.turns, self.size = format, name, 0, 1
        self.provider = FakeProvider(format, always_calls, **{"input_limit": LIMIT, **provider})
        self.agent = Agent(format, system=system)
        self.agent.add_user("Fix the build.")

    def request(self):
        return self.agent.request()

    def answer(self, reply):
        self.agent.add_reply(reply)
        self.agent.add_results(output(self.name, self.turns, self.size))
        self.turns += 1

    def turn(self, pool, conversation=None, change=lambda request: request, **options):
        call = pool.prepare(self.format, change(self.request()), conversation, **options)
        reply = call.send(self.provider.create)
        call.record(reply)
        self.answer(reply)
        return call

    def until(self, kind, pool, conversation=None, **options):
        """The first call whose plan has an event of this kind."""
        for _ in range(40):
            if kind in kinds((call := self.turn(pool, conversation, **options)).plan):
                return call
        raise AssertionError(f"no {kind} event in 40 turns")


class Summaries:
    """A summariser whose every summary is different, and names the chats that it read."""

    def __init__(self):
        self.jobs = []

    def __call__(self, job):
        self.jobs.append(job)
        names = {text.split()[0] for who, text in job.transcript() if who == "tool result"}
        return f"summary-{len(self.jobs)} of {' '.join(sorted(names))}."


def summarising(**options):
    summaries = Summaries()
    pool = WindowPool(input_limit=LIMIT, policy=SUMMARIES_ONLY, summarizer=summaries, **options)
    return pool, summaries


def sent(call):
    return json.dumps(call.plan.request)
