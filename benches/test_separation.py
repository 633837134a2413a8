"""40 users with shared openings and no ids, for 100,000 requests. Run with `-s` for the report."""

from tests.support import crowd
from tests.support.fleet import four_workers

USERS, REQUESTS = 40, 100_000


def run(benchmark, servers):
    tally = benchmark.pedantic(crowd.converse, (servers, USERS, REQUESTS), rounds=1)
    for name, count in sorted(tally.items()):
        print(f"{count:>9,}  {name}")
    assert tally["requests"] == REQUESTS
    crowd.assert_all_happened(tally)


def test_one_worker(benchmark):
    run(benchmark, [crowd.Server(max_windows=1000)])


def test_four_workers_with_redis(benchmark, redis_server):
    with four_workers(redis_server.url, crowd.Server) as workers:
        run(benchmark, workers)
