"""One request through `wrap` or through a pool and its store, ready to be timed.

Each function returns a callable that takes a request's keyword arguments, records usage, and
returns the prompt's tokens. Append a turn to the history between calls.
"""

from functools import cached_property
from types import SimpleNamespace

import httpx2

from benches.histories import NO_LIMIT, request, usage, user
from tokenweir import Policy, WindowPool, wrap
from tokenweir.stores import MemoryStore, RedisStore, SQLiteStore
from tokenweir.testing import Agent, FakeProvider

SDK_FORMATS = ["anthropic", "openai-chat", "openai-responses"]
STORES = ["default", "memory", "sqlite", "redis"]
#: The default policy with all its surveying, but no batch is ever large enough to clear.
OPTIONS = {
    "policy": Policy(min_saving=NO_LIMIT, max_request_bytes=NO_LIMIT),
    "input_limit": NO_LIMIT,
}


def _reply(format):
    return FakeProvider(format).create(request(format, [user(format, "Hello.")]))


def bare_sdk(format, manage=lambda client: client):
    """The real SDK over a transport that answers at once. It returns the body's bytes."""
    sizes, reply = [], {**_reply(format), "usage": None}

    def answer(sent):
        sizes[:] = [len(sent.content)]
        return httpx2.Response(200, json=reply)

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    client, agent = manage(FakeProvider(format).client(http_client=http)), Agent(format)
    return lambda body: agent.send(client, body) and sizes[0]


def wrapped_sdk(format):
    return bare_sdk(format, lambda client: wrap(client, **OPTIONS))


def through_wrap(format, conversation=None, **options):
    """Only what `wrap` adds: the SDK's own work is replaced by a ready reply."""
    agent, real, last = Agent(format), FakeProvider(format).client(), SimpleNamespace()
    reply = agent.send(real, request(format, [user(format, "Hello.")]))

    def on_plan(plan):
        last.tokens = plan.tokens
        vars(reply.usage).update(usage(format, plan.tokens))

    def resource(_=None):
        return SimpleNamespace(create=lambda **_: reply)

    class Instant(type(real)):
        chat = cached_property(lambda _: SimpleNamespace(completions=resource()))
        responses = cached_property(resource)

        def post(self, *_, **__):
            return reply

    client = Instant(api_key="fake", base_url=real.base_url, http_client=real._client)
    client = wrap(client, conversation=conversation, on_plan=on_plan, **(options or OPTIONS))
    return lambda body: agent.send(client, body) and last.tokens


def through_store(format, store, conversation="c", *, folder=None, redis_url=None, **options):
    """`store` is one of `STORES`. SQLite needs `folder`, and Redis `redis_url`."""
    make = {
        "default": lambda: None,
        "memory": MemoryStore,
        "sqlite": lambda: SQLiteStore(f"{folder}/state.db"),
        "redis": lambda: RedisStore(redis_url),
    }
    pool = WindowPool(make[store](), store_timeout=20, **(options or OPTIONS))

    def send(body):
        call = pool.prepare(format, body, conversation)
        call.record(usage(format, call.plan.tokens))
        assert options or not call.plan.events
        return call.plan.tokens

    return send
