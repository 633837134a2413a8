"""Times every public entry point, in each format, at three sizes: `python -m benches.table`.

Arguments choose the rows whose names contain one of them.
"""

import gc
import statistics
import sys
import tempfile
import time
from pathlib import Path

import conftest  # noqa: F401  It keeps the frameworks off the network.
from benches.entry_points import ROWS, Bench
from benches.histories import MODELS
from tests.support.recorded import log_paths
from tests.support.redis_server import RedisServer
from tokenweir import ContextWindow
from tokenweir.replay import read_logs

LENGTHS = (10, 1000, 100_000)
MOST_ROUNDS, FEWEST_ROUNDS, SECONDS = 300, 3, 1.5


def sample(row, bench):
    """Seconds for each call. A row yields its calls, and does untimed work between them."""
    times, deadline = [], None
    while True:
        # A new history now and then keeps its length near the one named.
        for _, call in zip(range(max(5, bench.length // 20)), row(bench), strict=False):
            if deadline is None:
                gc.collect()
                deadline = time.monotonic() + SECONDS
            began = time.perf_counter()
            answer = call()
            times.append(time.perf_counter() - began)
            assert answer, row
            # A plan is the last to hold a parsed request, which is the caller's to free.
            del answer
            is_late = len(times) >= FEWEST_ROUNDS and time.monotonic() > deadline
            if is_late or len(times) == MOST_ROUNDS:
                return times
        if not times:
            return times


def figures(times):
    def milliseconds(seconds):
        return f"{seconds * 1000:,.0f}" if seconds >= 0.01 else f"{seconds * 1000:.2g}"

    if not times:
        return ""
    p99 = sorted(times)[int(0.99 * len(times))]
    return f"{milliseconds(statistics.median(times))} / {milliseconds(p99)}"


def recorded_requests():
    """`prepare` plus `record` under the default policy, for every request of the logs."""
    times, now = [], 0.0
    for path in log_paths():
        log = read_logs(path)[0]
        window = ContextWindow(log.format, clock=lambda: now)  # noqa: B023
        for step in log:
            request, now = step.request, step.time
            began = time.perf_counter()
            window.prepare(request)
            window.record(step.reported)
            times.append(time.perf_counter() - began)
    return times


def main(wanted):
    if times := recorded_requests():
        print(f"prepare + record on {len(times):,} recorded requests: {figures(times)} ms\n")
    rows = {name: row for name, row in ROWS.items() if any(part in name for part in wanted or [""])}
    print("| Entry point | Format | " + " | ".join(f"{length:,}" for length in LENGTHS) + " |")
    print("|---" * (2 + len(LENGTHS)) + "|")
    with tempfile.TemporaryDirectory() as folder:
        redis = RedisServer(folder).start()
        try:
            for name, row in rows.items():
                for format in MODELS:
                    benches = (Bench(format, length, Path(folder), redis.url) for length in LENGTHS)
                    cells = [figures(sample(row, bench)) for bench in benches]
                    if any(cells):
                        print(f"| {name} | {format} | {' | '.join(cells)} |", flush=True)
                        name = ""
        finally:
            redis.kill()


if __name__ == "__main__":
    main(sys.argv[1:])
