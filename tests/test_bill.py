"""Never a higher bill, and true totals, by the fake provider's account of generated hosts.

`TOKENWEIR_HOSTS=1000` runs more of them. `-k host-17-` runs one.
"""

import os

import pytest

from tests.support import bill_hosts, bill_traffic
from tests.support.bill_hosts import host_of
from tests.support.bill_runs import report, run

USUAL = 200
#: Rarer hosts, whose unmanaged bill does not follow from the usage alone.
HARD = [211, 380, 445, 451, 452, 525, 667, 691, 774, 787, 1120]
SEEDS = sorted({*range(int(os.environ.get("TOKENWEIR_HOSTS", USUAL))), *HARD})


def can_be_marked(host):
    """OpenAI takes a breakpoint only in a message: not on the tools, nor on `instructions`."""
    outside = {"shared_tools"}
    outside |= {"shared_system_prompt"} if host.route.format == "openai-responses" else set()
    return "gpt" not in host.route.model or not outside & {kind for kind, _ in host.kinds}


def faults_of(plain, managed):
    most = 1.03 * plain.bill + managed.first_surcharges
    if managed.bill > most:
        yield f"bound: the bill is ${managed.bill:.4f}, and may be ${most:.4f}"
    if plain.host.shares_a_prefix and can_be_marked(plain.host) and managed.bill >= plain.bill / 2:
        yield f"sharing: the bill is {managed.bill / plain.bill:.0%} of the unmanaged one"
    for name, true, margin in (
        ("dollars", managed.bill, 0.01 * managed.bill),
        ("dollars_saved", plain.bill - managed.bill, 0.02 * plain.bill),
    ):
        said = getattr(managed.totals, name, None)
        if said is None or not abs(said - true) <= margin:
            yield f"{name}: the totals say {said}, and it is {true:.4f} ± {margin:.4f}"


def check(host):
    plain, managed = run(host, is_managed=False), run(host, is_managed=True)
    if faults := list(faults_of(plain, managed)):
        pytest.fail("\n".join([*faults, report(plain, managed)]), pytrace=False)


@pytest.mark.parametrize("seed", SEEDS, ids="host-{}-".format)
def test_the_bill_is_never_higher_and_the_totals_are_true(seed):
    check(host_of(seed))


@pytest.mark.parametrize(
    ("seed", "route", "marks"),
    [(131, 3, ("system", "last, briefly")), (277, 3, ("last reply",)), (220, 9, ("system",))]
    + [(seed, 0, ("last reply",)) for seed in (441, 740)]
    + [(seed, 4, ("system",)) for seed in (158, 478, 628)],
)
def test_that_holds_for_rarer_places_of_the_hosts_own_markers(seed, route, marks):
    changes = {"gateway": "pass", "marks": marks, "marks_an_hour": "last, briefly" in marks}
    check(host_of(seed)._replace(route=bill_hosts.ROUTES[route], **changes))


def test_the_usual_hosts_have_every_habit():
    hosts = [host_of(seed) for seed in range(USUAL)]
    kinds, rhythms = zip(*(each for host in hosts for each in host.kinds), strict=True)
    assert {*kinds} == {kind.__name__ for kind in bill_traffic.KINDS}
    assert {*rhythms} == {*bill_hosts.RHYTHMS}
    assert {host.route for host in hosts} == {*bill_hosts.ROUTES}
    assert {host.gateway for host in hosts} == {*bill_hosts.GATEWAYS}
    assert {host.marks for host in hosts} == {*bill_hosts.MARKS}
    assert len({(host.entry, host.gives_ids) for host in hosts}) == 5
    for habit in "marks_an_hour", "retries", "shares_a_prefix":
        assert sum(getattr(host, habit) for host in hosts) >= 5
