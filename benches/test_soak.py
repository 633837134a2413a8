"""100,000 requests through the real SDKs and the fake provider. Run with `-s` for the report."""

import logging
from collections import Counter

from tests.support import soak
from tests.support.heap import bytes_in_use

REQUESTS = 100_000
ROUNDS = 4
#: Room for bounded caches that are still filling: under 15 bytes for each later request.
MOST_GROWTH = 1_000_000


def run():
    total, footprints, in_use = Counter(), [], []
    each = REQUESTS // ROUNDS // len(soak.SCENARIOS)
    for lap in range(ROUNDS):
        for at, scenario in enumerate(soak.SCENARIOS):
            seed, is_async = 100 * lap + at, (lap + at) % 2 == 0
            try:
                tally, footprint = soak.soak(scenario, seed, each, is_async=is_async)
                soak.assert_sound(tally)
            except Exception as error:
                # One run should show every conversation that fails.
                total["failed conversations"] += 1
                print(scenario[0], f"seed {seed} FAILED: {error!r}", flush=True)
                continue
            print(scenario[0], f"seed {seed}:", footprint, flush=True)
            total.update(tally)
            footprints.append(footprint)
        in_use.append(bytes_in_use())
    return total, footprints, in_use


def test_soak(benchmark, monkeypatch):
    # pytest would keep every warning, which would pass for a leak.
    monkeypatch.setattr(logging.getLogger("tokenweir"), "propagate", False)
    total, footprints, in_use = benchmark.pedantic(run, rounds=1)
    for name, count in sorted(total.items()):
        print(f"{count:>9,}  {name}")
    messages, *sizes = map(sum, zip(*footprints, strict=True))
    print("bytes a message, aged window / restored / ledger:", [size // messages for size in sizes])
    print("bytes in use after each round, over the first:", [n - in_use[0] for n in in_use])

    assert total["failed conversations"] == 0
    assert total["requests"] == REQUESTS
    soak.assert_all_went_wrong(total)
    for footprint in footprints:
        soak.assert_no_growth(footprint)
    assert in_use[-1] - in_use[0] < MOST_GROWTH
