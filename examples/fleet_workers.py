"""Two workers take turns at one conversation, and keep each other's decisions."""

import tempfile

import tokenweir
from tokenweir.stores import SQLiteStore
from tokenweir.testing import Agent, FakeProvider

provider = FakeProvider("anthropic", "A long answer. " * 200, input_limit=8000)
agent = Agent("anthropic")

with tempfile.TemporaryDirectory() as folder:
    stores = [SQLiteStore(f"{folder}/state.db") for _ in range(2)]  # or RedisStore(url)
    workers = [tokenweir.WindowPool(store, input_limit=8000) for store in stores]
    for turn in range(20):
        agent.add_user(f"Question {turn}?")
        call = workers[turn % 2].prepare("anthropic", agent.request(), "ticket-7")
        reply = call.send(provider.create)
        call.record(reply)
        agent.add_reply(reply)
        print(f"worker {turn % 2}: {call.plan.fill:.0%}", *(e.kind for e in call.plan.events))
    for store in stores:
        store.close()
