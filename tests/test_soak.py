from collections import Counter

from tests.support import soak


def test_a_short_soak():
    total = Counter()
    for seed, scenario in enumerate(soak.SCENARIOS):
        tally, footprint = soak.soak(scenario, seed, 150, is_async=seed % 2 == 0, mishaps=0.05)
        soak.assert_sound(tally)
        soak.assert_no_growth(footprint)
        total += tally
    soak.assert_all_went_wrong(total)
