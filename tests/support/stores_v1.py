"""Writes stores_v1.json.gz: what version 0.1 left in real stores, and what it would send next.

Run it with that version and its own `tests` on the path.
"""

import gzip
import json
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tests.support.chats import FORMATS, LIMIT, Chat, kinds, reparsed
from tests.support.redis_server import RedisServer
from tokenweir import Policy, WindowPool
from tokenweir.stores import RedisStore, SQLiteStore

PATH = Path(__file__).with_suffix(".json.gz")
NOW = 1_700_000_000
HOSTS = [(format, host) for format in FORMATS for host in ("plain", "adopts")]
HOSTS += [("openai-chat", "adds a note")]


def pool_on(store):
    policy = replace(Policy.classic(), keep_recent=1)
    options = {"input_limit": LIMIT, "store_timeout": 20, "clock": lambda: NOW}
    return WindowPool(store, policy=policy, summarizer=lambda job: "A summary.", **options)


def converse(pool, format, host, id):
    """Goes on until there is a summary, a cleared result behind it, and a pin."""
    chat = Chat(format, f"{host} {id}", system=f"Serve {host} {id}.")

    def request():
        body = reparsed(chat.request())
        if host == "adds a note":
            body["messages"].append({"role": "user", "content": f"Note {chat.turns}."})
        return body

    for step in range(8):
        last = request()
        call = (pool.compact if step == 4 else pool.prepare)(format, last, id)
        if step == 5:
            call.window.pin("call_5")
        call.record(reply := chat.provider.create(call.plan.request))
        if host == "adopts":
            chat.agent.messages = list(call.plan.request[chat.agent.history_key])
        chat.answer(reply)
    last = request()
    policy = replace(Policy.classic(), keep_recent=1, clear_after_results=1, min_saving=0)
    call = pool.prepare(format, last, id, policy=policy)
    assert "cleared" in kinds(call.plan) and "A summary." in json.dumps(call.plan.request)
    call.record(reply := chat.provider.create(call.plan.request))
    if host == "adopts":
        chat.agent.messages = list(call.plan.request[chat.agent.history_key])
    chat.answer(reply)
    return {"format": format, "host": host, "id": id, "requests": [last, request()]}


def main():
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(folder).start()
        for store in SQLiteStore(f"{folder}/s.db"), RedisStore(server.url):
            cases = [
                converse(pool_on(store), format, host, id)
                for format, host in HOSTS
                for id in (host, None)
            ]
        with closing(sqlite3.connect(f"{folder}/s.db")) as database:
            dump = "\n".join(database.iterdump())
        values = {
            key.decode(): server.client.get(key).decode() for key in server.client.scan_iter()
        }
        for case in cases:
            case["sent"] = []
            for request in case["requests"]:
                server.client.flushall()
                server.client.mset(values)
                call = pool_on(store).prepare(case["format"], request, case["id"])
                assert not call.plan.events or case["host"] == "adds a note"
                case["sent"].append(call.plan.request)
        server.kill()
    text = json.dumps({"sqlite": dump, "redis": values, "cases": cases})
    PATH.write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
