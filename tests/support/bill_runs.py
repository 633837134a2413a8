"""Runs a host against a new fake provider, with or without tokenweir, and adds up the bill.

`python -m tests.support.bill_runs SEED` prints one host's requests.
"""

import json
import sys
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

import tokenweir
from tests.support.bill_hosts import ADDING_GATEWAYS, Host, host_of
from tests.support.bill_requests import request_of
from tests.support.bill_traffic import BILLING_LINE
from tokenweir.testing import Agent, FakeClock, FakeProvider, Received


class Run(NamedTuple):
    host: Host
    #: For each of the host's requests, the provider's record of the last attempt.
    received: list[Received]
    #: And what tokenweir did about it.
    notes: list[str]
    totals: Any

    def costs(self):
        route = self.host.route
        for got in self.received:
            tokens = _uncached(got) + route.read * got.cache_read + got.cache_write
            yield 0 if got.fault else tokens * route.price / 1e6 + self._surcharge(got)

    @property
    def bill(self):
        return sum(self.costs())

    @property
    def first_surcharges(self):
        return sum(map(self._surcharge, [got for got in self.received if got.cache_write][:3]))

    def _surcharge(self, got):
        route, long = self.host.route, got.cache_write_long
        tokens = (route.write - 1) * (got.cache_write - long) + (route.write_long - 1) * long
        return tokens * route.price / 1e6


def _uncached(got):
    return got.tokens - got.cache_read - got.cache_write


def run(host, *, is_managed):
    clock, events = FakeClock(), []
    # Each request repeats most texts of the one before.
    count = cache(lambda text: tokenweir.count(text, host.route.vocabulary))
    markers = "pass" if host.gateway in ADDING_GATEWAYS else host.gateway
    fake = FakeProvider(host.route.format, markers=markers, tokenizer=count, clock=clock, keep=1)
    if is_managed:
        manager, send = _managed(host, fake, clock=clock, on_event=lambda e: events.append(e.kind))
    else:
        manager, send = None, lambda request, _: _create(host, fake, request)
    start, received, notes = clock.now, [], []
    for second, conversation, step in host.requests:
        clock.now, refusals = start + second, fake.refusals
        fake.fail(529) if step.fails else fake.queue(step.reply)
        try:
            send(request_of(host, step), conversation if host.gives_ids else None)
        except Exception as error:
            if not (step.fails and fake.received[-1].fault):
                error.add_note(f"{host}; request {len(received)}; managed: {is_managed}")
                raise
        received.append(fake.received[-1])
        notes.append(" ".join(["refused"] * (fake.refusals - refusals) + events))
        events.clear()
    return Run(host, received, notes, getattr(manager, "totals", None))


def _create(host, fake, request):
    if host.route.format == "anthropic" and host.entry != "wrap" and "system" in request:
        kept = [block for block in request["system"] if not block["text"].startswith(BILLING_LINE)]
        request = {**request, "system": kept}
    return fake.create(with_gateways_markers(request, host.gateway))


def with_gateways_markers(request, gateway):
    """As LiteLLM's automatic caching does, it stands down for a request that has any marker."""
    if gateway not in ADDING_GATEWAYS or '"cache_control"' in json.dumps(request):
        return request
    marker = {"cache_control": {"type": "ephemeral", "ttl": "1h" if "hour" in gateway else "5m"}}
    if system := request.get("system"):
        request = {**request, "system": [*system[:-1], system[-1] | marker]}
    return request if "system" in gateway else request | marker


class _Sums:
    """A pool's totals, as its telemetry is told them."""

    totals = tokenweir.Totals()

    def event(self, event):
        pass

    def measure(self, added, variant, plan):
        self.totals += added


def _managed(host, fake, **options):
    """What holds the totals, and a function that sends a request and records its usage."""
    format, create = host.route.format, partial(_create, host, fake)
    if host.entry == "window":
        window = tokenweir.ContextWindow(format, **options)
        return window, lambda request, _: window.record(create(window.prepare(request).request))
    sums = _Sums()
    pool = tokenweir.WindowPool(telemetry=sums, **options)

    def by_pool(request, id):
        call = pool.prepare(format, request, id)
        call.record(call.send(create))

    if host.entry == "pool":
        return sums, by_pool
    client, agent = tokenweir.wrap(fake.client(), pool=pool), Agent(format)

    def by_wrap(request, id):
        with tokenweir.Conversation(id) if id else nullcontext():
            agent.send(client, request)

    return sums, by_wrap


def report(plain, managed):
    """The host, both bills, and a row for each request. `L` marks a write that is long-lived."""

    def figures(got, cost):
        if got.fault:
            return f"{'(529)':>31}"
        written = f"{got.cache_write}{'L' if got.cache_write_long else ' '}"
        return f"{got.cache_read:>7}{written:>8}{_uncached(got):>8}{cost:>8.4f}"

    host, head = plain.host, f"{'read':>7}{'written':>8}{'uncached':>9}{'$':>7}"
    lines = [
        str(host),
        f"alone: python -m tests.support.bill_runs {host.seed}",
        f"unmanaged ${plain.bill:.4f}, managed ${managed.bill:.4f}, {managed.totals}",
        f"{'':>15} |{'unmanaged':^31} |{'managed':^31}",
        f"{'#':>3}{'id':>5}{'pause':>7} |{head} |{head}",
    ]
    sides = (map(figures, each.received, each.costs()) for each in (plain, managed))
    before = 0
    for at, row in enumerate(zip(host.requests, *sides, managed.notes, strict=True)):
        (second, id, _), left, right, note = row
        lines.append(f"{at:>3}{id:>5}{second - before:>7} |{left} |{right} {note}".rstrip())
        before = second
    return "\n".join(lines)


if __name__ == "__main__":
    chosen = host_of(int(sys.argv[1]))
    print(report(run(chosen, is_managed=False), run(chosen, is_managed=True)))
