"""Derives the constants in rust/core/src/framing.json from recorded requests.

    TOKENWEIR_DATA=... python -m scripts.fit_framing

A count is linear in the constants, so this is a regression: it minimises the sum of relative
errors, which a few odd recordings cannot sway. Held-out conversations take no part. A constant
that the recordings do not settle keeps its value.
"""

import json
import subprocess
from collections import Counter
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array, eye_array, hstack
from tokenweir._models import lookup

from benches.accuracy_rows import FORMATS, is_held_out, is_scored, rows_of

ROOT = Path(__file__).parent.parent
TABLE = ROOT / "rust/core/src/framing.json"
#: The cost of moving a constant by one token, against errors as shares of a request.
INERTIA = 2e-4
#: Constants that correct others may be negative, and reasoning is never free.
LEAST = {"hidden_reasoning": 10} | dict.fromkeys(
    (
        "merge",
        "prefill",
        "shared_system",
        "system_message",
        "parallel",
        "tools",
        "any_tool",
        "named_tool",
        "schema_with_tools",
    ),
    -np.inf,
)
#: Anthropic publishes these, and too few recordings of these models exist to tell them apart.
PUBLISHED = {f"/claude-{family}/tools" for family in ("4.8", "opus-5", "sonnet-5")}


def is_usable(row: dict[str, Any]) -> bool:
    """Scored rows, and those whose only hidden content is the definition of a server tool."""
    first_pass = "usage_at_start" in row and len(row["request"]["messages"]) == 1
    return not is_held_out(row["conversation"]) and (is_scored(row) or first_pass)


def measure(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each request's count under the present table, and its slope in every constant."""

    def case(row: dict[str, Any]) -> str:
        model = lookup(row["model"], row["format"])
        known = {"family": model.family, "vocabulary": model.vocabulary}
        return json.dumps({"format": row["format"], "request": row["request"], **known})

    command = "cargo run -q --profile quick -p tokenweir-core --example framing_slopes"
    cases = "\n".join(map(case, rows))
    output = subprocess.check_output(command.split(), input=cases, text=True, cwd=ROOT)
    return [json.loads(line) for line in output.splitlines()]


def best_moves(
    slopes: NDArray[np.float64],
    errors: NDArray[np.float64],
    weights: NDArray[np.float64],
    room_down: list[float],
) -> NDArray[np.float64]:
    """Whole-number moves that minimise the weighted absolute errors, as a linear programme."""
    rows, constants = slopes.shape
    matrix, slack = csr_array(slopes), eye_array(rows)
    # The variables: moves up, moves down, errors above, errors below.
    solution = milp(
        np.concatenate([np.full(2 * constants, INERTIA), weights, weights]),
        constraints=LinearConstraint(hstack([matrix, -matrix, slack, -slack]), errors, errors),
        integrality=[1] * 2 * constants + [0] * 2 * rows,
        bounds=Bounds(0, [np.inf] * constants + room_down + [np.inf] * 2 * rows),
    )
    return np.round(solution.x[:constants] - solution.x[constants : 2 * constants])


def main() -> None:
    rows = [row for format in FORMATS for row in rows_of(format) if is_usable(row)]
    measured = measure(rows)
    table = json.loads(TABLE.read_text(encoding="utf-8"))
    paths = sorted({path for found in measured for path in found["slopes"]} - PUBLISHED)
    places = []
    for path in paths:
        _, *parents, key = path.split("/")
        places.append((reduce(dict.__getitem__, parents, table), key))
    billed = np.array([row["input_tokens"] for row in rows], dtype=float)
    # A long recording of one test counts for no more than a few short ones.
    lengths = Counter(row["conversation"] for row in rows)
    moves = best_moves(
        np.array([[found["slopes"].get(path, 0) for path in paths] for found in measured]),
        billed - [found["tokens"] for found in measured],
        1 / billed / [lengths[row["conversation"]] ** 0.5 for row in rows],
        [holder[key] - LEAST.get(key, 0) for holder, key in places],
    )
    for path, (holder, key), move in zip(paths, places, moves, strict=True):
        if move:
            print(f"{path}: {holder[key]} -> {holder[key] + int(move)}")
            holder[key] += int(move)
    TABLE.write_text(json.dumps(table, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
