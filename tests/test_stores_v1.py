"""What version 0.1 wrote to SQLite and Redis opens with the same request sent."""

import gzip
import json

import pytest

from tests.support.chats import kinds
from tests.support.stores_v1 import PATH, pool_on

WRITTEN = json.loads(gzip.decompress(PATH.read_bytes()))
CASES = WRITTEN["cases"]


@pytest.mark.parametrize("turns", [[0, 1], [1, 1]], ids=["a retry", "the next turn"])
def test_the_same_request_is_sent(store_holding, turns):
    old_store = store_holding(WRITTEN)
    for case in CASES:
        # The second worker reads what the first has written back.
        for turn in turns:
            call = pool_on(old_store).prepare(case["format"], case["requests"][turn], case["id"])
            assert call.plan.request == case["sent"][turn], (case["format"], case["host"])
            assert set(kinds(call.plan)) <= {"prefix_changed"}
        assert call.window.totals.requests == 10 or (case["host"], case["id"]) == (
            "adds a note",
            None,
        )
        assert call.state()["decisions"]["pins"]["calls"]
