import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.support import soak
from tests.support.agents import Run
from tokenweir import Policy


def test_a_short_soak():
    # It weighs the whole heap, which other tests' threads would disturb.
    program = "from tests.test_soak import short_soak; short_soak()"
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[1], check=True)


def short_soak():
    total = Counter()
    for seed, scenario in enumerate(soak.SCENARIOS):
        tally, footprint = soak.soak(scenario, seed, 150, is_async=seed % 2 == 0, mishaps=0.05)
        soak.assert_sound(tally)
        soak.assert_no_growth(footprint)
        total += tally
    soak.assert_all_went_wrong(total)


def test_thinking_that_the_provider_was_dropping_is_not_subtracted_twice():
    run, checked = Run("anthropic", limit=4500, policy=Policy()), 0
    for _ in range(300):
        was_dropping = run.fake.received and run.fake.received[-1].dropped_thinking
        plan = run.play(1)
        reasons = [event.reason for event in plan.events]
        if was_dropping and reasons == ["pressure", "bound_to_edited_history"]:
            assert plan.tokens >= 0.99 * run.fake.received[-1].tokens
            checked += 1
    assert checked > 3
