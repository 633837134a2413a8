"""Simulated input cost of each clearing rule, with Tier 2 out of reach. Run with `-s`."""

import functools
from itertools import accumulate

import pytest

from tests.support.recorded import DATA, log_paths, needs_data
from tokenweir import Policy
from tokenweir.replay import CostModel, demo_log, read_logs, simulate

NO_LIMIT = 10**8
KEPT = 5
POLICIES = {
    "unmanaged": Policy.off(),
    "classic": Policy.classic(),
    "cache lifetime": Policy(break_even=False),
    # From 100,000 tokens on, whenever a batch takes 20,000 off.
    "batch at 100k": Policy.from_dict(
        {
            "base": "off",
            "pressure_clearing": True,
            "compact_at": 100_000 / NO_LIMIT,
            "compact_target": 80_000 / NO_LIMIT,
        }
    ),
    "every turn": Policy(clear_after_results=1, min_saving=0),
    "default": Policy(),
    "with arguments": Policy(shrink_arguments=True),
}
STATED = CostModel(flat_prices=True)
OTHER_READINGS = {
    "an edit rewrites the system prompt too": CostModel(flat_prices=True, keeps_preamble=False),
    "OpenAI's cache lasts 5 minutes": CostModel(flat_prices=True, unstated_lifetime=300),
    "warm only where the log shows a hit": CostModel(flat_prices=True, recorded_hits=True),
    "each model's own cache prices": CostModel(),
}


def _by_name(paths):
    return {path.name.partition(".")[0]: read_logs(path)[0] for path in paths}


@functools.cache
def main_logs():
    return _by_name(log_paths()) or {"generated": demo_log()}


@functools.cache
def other_logs():
    folder = DATA / "transcripts"
    return _by_name(sorted([*folder.glob("pi-*.jsonl.gz"), *folder.glob("*/subagents/*.gz")]))


def run(log, policy, costs=STATED, **options):
    return simulate(log, POLICIES[policy], input_limit=NO_LIMIT, costs=costs, **options)


def costs_of(logs, policy, costs=STATED):
    return {name: run(log, policy, costs).cost for name, log in logs.items()}


def saving(managed, unmanaged):
    return 1 - sum(managed.values()) / sum(unmanaged.values())


def hindsight(log):
    """The least that any schedule of clearings could cost, by dynamic programming."""
    whole, least = run(log, "unmanaged").requests, run(log, "every turn").requests
    preamble = min((sent.cached for sent in least if sent.events and sent.cached), default=0)
    # The cheapest way to arrive with so many tokens cleared.
    best = {0: 0.0}
    for sent, cleared in zip(whole, least, strict=True):
        write = (sent.cost - 0.1 * sent.cached) / max(sent.tokens - sent.cached, 1) or 1.0
        cheapest, gain = min(best.values()), sent.tokens - cleared.tokens
        if sent.events:  # The host's own compaction took the cleared results away.
            best = {0: cheapest}
        price = 0.1 if sent.cached else write
        best = {gone: cost + sent.cost - gone * price for gone, cost in best.items()}
        kept = min(preamble, sent.cached)
        edited = cheapest + 0.1 * kept + write * (cleared.tokens - kept)
        best[gain] = min(best.get(gain, edited), edited)
    return min(best.values())


def print_table(logs):
    columns = {policy: costs_of(logs, policy) for policy in POLICIES}
    columns["hindsight"] = {name: hindsight(log) for name, log in logs.items()}
    unmanaged = columns.pop("unmanaged")
    print(f"\n{'cost over unmanaged':22}{'unmanaged':>12}", *(f"{name:>14}" for name in columns))
    for name, whole in unmanaged.items():
        ratios = (f"{column[name] / whole:14.3f}" for column in columns.values())
        print(f"{name:22}{whole:12,.0f}", *ratios)
    savings = {name: saving(column, unmanaged) for name, column in columns.items()}
    print(
        f"{'saving':22}{sum(unmanaged.values()):12,.0f}", *map("{:14.1%}".format, savings.values())
    )
    return savings, max(columns["default"][name] / whole for name, whole in unmanaged.items())


@needs_data
def test_the_default_saves_a_quarter_and_no_log_costs_more():
    savings, worst = print_table(main_logs())
    assert savings["hindsight"] > savings["default"] >= 0.24
    assert savings["default"] > savings["batch at 100k"] > savings["classic"] > 0
    assert worst <= 1.02


@needs_data
def test_the_default_holds_on_another_agent_and_on_subagents():
    savings, worst = print_table(other_logs())
    assert savings["default"] >= 0.24
    assert worst <= 1.02


@needs_data
@pytest.mark.parametrize("reading", OTHER_READINGS)
def test_the_default_holds_under_other_cost_models(reading):
    logs, costs = main_logs(), OTHER_READINGS[reading]
    unmanaged, classic, default = (
        costs_of(logs, policy, costs) for policy in ("unmanaged", "classic", "default")
    )
    worst = max(default[name] / unmanaged[name] for name in logs)
    ours, theirs = saving(default, unmanaged), saving(classic, unmanaged)
    print(f"\n{reading}: classic {theirs:.1%}, default {ours:.1%}, worst log {worst:.3f}")
    assert ours > 1.5 * theirs
    assert worst <= 1.02


def test_ending_after_any_request_loses_little():
    ratios = []
    for log in (main_logs() | (other_logs() if DATA else {})).values():
        managed, unmanaged = (
            accumulate(sent.cost for sent in run(log, policy).requests)
            for policy in ("default", "unmanaged")
        )
        ratios += [ours / theirs for ours, theirs in zip(managed, unmanaged, strict=True)]
    above = sum(ratio > 1.02 for ratio in ratios)
    print(f"\n{above} of {len(ratios)} endings cost over 1.02 times; the worst {max(ratios):.3f}")
    assert max(ratios) <= 1.10


def _results(messages):
    """Newest first."""
    for message in reversed(messages):
        if message.get("type", "").endswith("_output"):
            yield message
        elif isinstance(message.get("content"), list):
            yield from (b for b in reversed(message["content"]) if b["type"] == "tool_result")


def test_the_last_five_results_stay_whole_and_no_edit_goes_unbilled():
    for log in main_logs().values():
        key, previous = log.steps[0].history_key, []

        def check(step, plan, key=key, previous=previous):
            sent = plan.request[key]
            pairs = zip(range(KEPT), _results(step.request[key]), _results(sent), strict=False)
            assert all(original == kept for _, original, kept in pairs)
            assert plan.events or sent[: len(previous)] == previous
            previous[:] = sent

        run(log, "default", on_request=check)


@pytest.mark.benchmark(group="simulate every log")
@pytest.mark.parametrize(
    "policy", ["unmanaged", "classic", "batch at 100k", "every turn", "default"]
)
def test_simulation(benchmark, policy):
    logs = main_logs()
    costs = benchmark.pedantic(costs_of, (logs, policy), rounds=3)
    benchmark.extra_info["saving"] = share = saving(costs, costs_of(logs, "unmanaged"))
    assert (share > 0) == (policy not in ("unmanaged", "every turn"))
