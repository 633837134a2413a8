"""Four processes serve 200 interleaved conversations through one real Redis."""

import json
import random
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.support.chats import FORMATS, Chat, output
from tests.support.fleet import Server, four_workers

CONVERSATIONS = 200
ROUNDS = 12
IDLE_ROUND = 3


class Client:
    """One conversation. Half of them give an id, and all in a format begin alike."""

    def __init__(self, number):
        self.chat = Chat(FORMATS[number // 2 % 4], f"tenant{number}x")
        self.id = self.chat.name if number % 2 else None
        self.sent, self.kinds = [], []

    def turn(self, server, now):
        chat = self.chat
        while True:
            with suppress(ChildProcessError):
                request, kinds = server.prepare(chat.format, chat.request(), self.id, now)
                break
        # The strict provider raises unless the request is valid and fits.
        reply = chat.provider.create(request)
        with suppress(ChildProcessError):
            server.record(reply)
        self.sent.append(json.dumps(request, sort_keys=True))
        self.kinds.append(kinds)
        chat.answer(reply)
        if chat.turns > IDLE_ROUND:
            chat.size = 2


def converse(servers, before_round=lambda _: None):
    clients, rng = [Client(number) for number in range(CONVERSATIONS)], random.Random(6)

    def serve(server, share, now):
        for client in share:
            client.turn(server, now)

    with ThreadPoolExecutor(len(servers)) as threads:
        for round in range(ROUNDS):
            before_round(round)
            now = 10**9 + round + 4000 * (round >= IDLE_ROUND)
            order = rng.sample(clients, len(clients))
            shares = [order[n :: len(servers)] for n in range(len(servers))]
            list(threads.map(serve, servers, shares, [now] * len(servers)))
    return clients


@pytest.fixture
def workers(redis_server):
    with four_workers(redis_server.url) as workers:
        yield workers


def events(clients):
    return Counter(kind for client in clients for kinds in client.kinds for kind in kinds)


def test_without_faults_a_fleet_sends_what_one_process_does(workers):
    fleet, alone = converse(workers), converse([Server()])
    assert [client.sent for client in fleet] == [client.sent for client in alone]
    for kind in "cleared", "compacted":
        assert events(fleet)[kind] == events(alone)[kind] >= CONVERSATIONS
    assert not events(fleet)["store_unavailable"]


def test_kills_and_restarts_lose_no_committed_decision(workers, redis_server):
    timers = []

    def soon(fault):
        """In the middle of the round, among requests in flight."""
        timers.append(threading.Timer(0.05, fault))
        timers[-1].start()

    def faults(round):
        while timers:
            timers.pop().join()
        if round in (2, 4, 10):
            soon(workers[round % 4].kill)
        if round == 6:
            workers[1].doom()
        if round in (5, 9):
            soon(redis_server.kill)
        if round in (6, 10):
            redis_server.start()

    clients, relied_on = converse(workers, faults), 0
    for client in clients:
        name, gone = client.chat.name, set()
        for turn, (text, kinds) in enumerate(zip(client.sent, client.kinds, strict=True)):
            assert set(re.findall(r"tenant\d+x", text)) <= {name}
            if "store_unavailable" not in kinds:
                left_out = {n for n in range(turn) if output(name, n) not in text}
                assert gone <= left_out
                relied_on += bool(gone)
                gone = left_out
        assert gone
    assert relied_on > CONVERSATIONS * 4
    assert workers[1].deaths == 1 and sum(worker.deaths for worker in workers) == 4
    assert events(clients)["store_unavailable"] and not events(clients)["state_discarded"]
