"""Simulated net saving and misses of each policy, with Tier 2 out of reach. Run with `-s`."""

import functools
from itertools import accumulate
from typing import NamedTuple

import pytest

from tests.support.recorded import DATA, log_paths, needs_data
from tokenweir import Policy
from tokenweir.replay import CostModel, demo_log, read_logs, simulate

NO_LIMIT = 10**8
KEPT = 5
POLICIES = {
    "unmanaged": Policy.off(),
    "classic": Policy.classic(),
    "thrift 0": Policy(thrift=0),
    "thrift 0.25": Policy(thrift=0.25),
    "default": Policy(),
    "thrift 0.75": Policy(thrift=0.75),
    "thrift 1": Policy(thrift=1),
    "no working set": Policy(working_set=False),
    "with arguments": Policy(shrink_arguments=True),
}
STATED = CostModel(flat_prices=True)
OTHER_READINGS = {
    "an edit rewrites the system prompt too": CostModel(flat_prices=True, keeps_preamble=False),
    "OpenAI's cache lasts 5 minutes": CostModel(flat_prices=True, unstated_lifetime=300),
    "warm only where the log shows a hit": CostModel(flat_prices=True, recorded_hits=True),
    "each model's own cache prices": CostModel(),
}


class Figures(NamedTuple):
    saving: float
    misses: float
    worst: float

    def __str__(self):
        return f"net saving {self.saving:6.1%}, misses {self.misses:.2%}, worst {self.worst:.3f}"


@functools.cache
def main_logs():
    return [read_logs(path)[0] for path in log_paths()] or [demo_log()]


@functools.cache
def other_logs():
    folder = DATA / "transcripts"
    paths = sorted([*folder.glob("pi-*.jsonl.gz"), *folder.glob("*/subagents/*.gz")])
    return [read_logs(path)[0] for path in paths]


def run(log, policy, costs=STATED, **options):
    return simulate(log, POLICIES[policy], input_limit=NO_LIMIT, costs=costs, **options)


def measure(logs, policy, costs=STATED):
    managed = [run(log, policy, costs, fetch_again=True) for log in logs]
    unmanaged = [run(log, "unmanaged", costs).cost for log in logs]
    return Figures(
        1 - sum(outcome.cost for outcome in managed) / sum(unmanaged),
        sum(outcome.misses for outcome in managed) / sum(len(log.steps) for log in logs),
        max(outcome.cost / whole for outcome, whole in zip(managed, unmanaged, strict=True)),
    )


def table(logs):
    rows = {policy: measure(logs, policy) for policy in POLICIES}
    print("", *(f"{policy:16}{figures}" for policy, figures in rows.items()), sep="\n")
    return rows


@needs_data
def test_the_default_saves_more_than_classic_with_half_its_misses():
    rows = table(main_logs())
    default, classic = rows["default"], rows["classic"]
    assert default.saving > classic.saving and default.misses < min(classic.misses / 2, 0.0075)
    assert default.worst <= 1.03
    assert rows["thrift 0"].saving < default.saving < rows["thrift 1"].saving
    assert rows["thrift 0"].misses < default.misses < rows["thrift 1"].misses


@needs_data
def test_the_default_holds_on_another_agent_and_on_subagents():
    rows = table(other_logs())
    assert rows["default"].saving >= 0.12 and rows["default"].worst <= 1.03
    assert rows["default"].misses < rows["no working set"].misses / 2


@needs_data
@pytest.mark.parametrize("reading", OTHER_READINGS)
def test_the_default_holds_under_other_cost_models(reading):
    default = measure(main_logs(), "default", OTHER_READINGS[reading])
    print(f"\n{reading}: {default}")
    assert default.saving >= 0.10 and default.worst <= 1.03


def test_ending_after_any_request_loses_little():
    ratios = []
    for log in main_logs() + (other_logs() if DATA else []):
        managed, unmanaged = (
            accumulate(sent.cost for sent in run(log, policy).requests)
            for policy in ("default", "unmanaged")
        )
        ratios += [ours / theirs for ours, theirs in zip(managed, unmanaged, strict=True)]
    above = sum(ratio > 1.03 for ratio in ratios)
    print(f"\n{above} of {len(ratios)} endings cost over 1.03 times; the worst {max(ratios):.3f}")
    assert max(ratios) <= 1.07


def _results(messages):
    """Newest first."""
    for message in reversed(messages):
        if message.get("type", "").endswith("_output"):
            yield message
        elif isinstance(message.get("content"), list):
            yield from (b for b in reversed(message["content"]) if b["type"] == "tool_result")


def test_the_last_five_results_stay_whole_and_no_edit_goes_unbilled():
    for log in main_logs():
        key, previous = log.steps[0].history_key, []

        def check(step, plan, key=key, previous=previous):
            sent = plan.request[key]
            pairs = zip(range(KEPT), _results(step.request[key]), _results(sent), strict=False)
            assert all(original == kept for _, original, kept in pairs)
            assert plan.events or sent[: len(previous)] == previous
            previous[:] = sent

        # Breakpoints move on every request, and are no edits.
        simulate(log, Policy(manage_cache=False), input_limit=NO_LIMIT, on_request=check)


@pytest.mark.benchmark(group="simulate every log")
@pytest.mark.parametrize("policy", ["unmanaged", "classic", "default"])
def test_simulation(benchmark, policy):
    figures = benchmark.pedantic(measure, (main_logs(), policy), rounds=3)
    benchmark.extra_info.update(figures._asdict())
    assert (figures.saving > 0) == (policy != "unmanaged")
