"""Derives the constants in rust/core/src/counting/families.json from recorded requests and logs.

    TOKENWEIR_DATA=... python -m scripts.fit_framing

A count is linear in the constants, so this is a regression: it minimises the sum of relative
errors, which a few odd recordings cannot sway. Held-out conversations take no part. A constant
that the recordings do not settle keeps its value.
"""

import json
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array, eye_array, hstack

from benches import accuracy_rows as recorded
from scripts.refresh_models import CLOSED
from tokenweir import _core
from tokenweir._model_names import canonical
from tokenweir._models import lookup
from tokenweir.replay import Step

Json = dict[str, Any]

ROOT = Path(__file__).parent.parent
TABLE = ROOT / "rust/core/src/counting/families.json"
#: The cost of moving a constant by one token, against errors as shares of a request.
INERTIA = 2e-4
#: A long conversation multiplies these, so short recordings must show more to move them.
REPEATED = ("message", "assistant", "merge", "tool", "call", "calls", "key", "result", "reasoning")
REPEATED_INERTIA = 2e-2
#: Constants that correct others may be negative, and reasoning is never free.
CORRECTIONS = ("merge", "prefill", "shared_system", "system_message", "parallel")
CORRECTIONS_FOR_TOOLS = ("any_tool", "named_tool", "schema_with_tools")
LEAST = dict.fromkeys(CORRECTIONS + CORRECTIONS_FOR_TOOLS, -np.inf)
LEAST |= {"tools": -10, "hidden_reasoning": 10}
#: Constants that are not fitted. Anthropic publishes the first, and chat templates show the
#: second. The last stand in for open models that have no recordings.
SETTLED = (
    r"/claude-(4\.8|opus-5|sonnet-5)/tools",
    r"/(deepseek|gemma|glm|llama-\d|mistral|qwen)/(message|merge)",
    r"/chat-template/.*",
)
#: A step that is off by this much held something that its log omits, such as a reminder.
UNLOGGED = 60
#: A logged step counts for no more than a request of this size.
STEP_SCALE = 1000
#: Hosts of one open model add different prompts, and the briefest must not outvote the rest.
OPEN_SCALE = 300


class Observation(NamedTuple):
    """The provider billed `tokens` for `request`, less what it would for `base`."""

    conversation: str
    format: str
    tokens: int
    request: Json
    base: Json | None = None


def is_open(model: str) -> bool:
    return lookup(model).family != "" and not re.match(CLOSED, canonical(model))


def from_requests() -> Iterator[Observation]:
    """Scored rows, and those whose only hidden content is the definition of a server tool."""
    for group in recorded.GROUPS:
        for row in recorded.rows_of(group):
            # A gateway rewrites requests, so a maker's constants come from its own service.
            if group == "openai-compatible" and not is_open(row["model"]):
                continue
            first_pass = "usage_at_start" in row and len(row["request"]["messages"]) == 1
            if recorded.is_scored(row) or first_pass:
                tokens = row["input_tokens"]
                yield Observation(row["conversation"], row["format"], tokens, row["request"])


def from_logs() -> Iterator[Observation]:
    for name, log in recorded.recorded_logs().items():
        for before, after in pairwise(log):
            if added := recorded.added_messages(before, after):
                size = recorded.prompt_tokens(after) - recorded.prompt_tokens(before)
                yield from from_step(name, before, added, size)


def from_step(name: str, before: Step, added: list[Json], size: int) -> Iterator[Observation]:
    """A turn of a tool loop. Only these tell the frame of a call from that of its result."""

    def observed(tokens: int, messages: list[Json], base: list[Json]) -> Observation:
        key = "messages" if before.format == "anthropic" else "input"
        request, without = ({**before.parameters, key: each} for each in (messages, base))
        return Observation(name, before.format, tokens, request, without)

    usage, user = before.usage or {}, {"role": "user", "content": ""}
    if before.format == "openai-responses":
        if added[-1].get("type", "").endswith("_output"):
            visible = [item for item in added if item.get("type") != "reasoning"]
            hidden = usage["reasoning_output_tokens"]
            yield observed(size - hidden, [user, *visible], [user])
    elif len(added) == 2 and added[1]["content"][-1]["type"] == "tool_result":
        yield observed(size, [user, *added], [user])
        if any(block["type"] == "thinking" for block in added[0]["content"]):
            # The output count covers the reply, which leaves the message of results.
            yield observed(size - usage["output_tokens"], added[1:], [])


def measure(requests: list[tuple[str, Json]]) -> list[Json]:
    """Each request's count under the present table, and its slope in every constant."""

    def case(format: str, request: Json) -> str:
        model = lookup(_core.model_name(format, request), format)
        known = {"family": model.family, "vocabulary": model.vocabulary}
        return json.dumps({"format": format, "request": request, **known})

    command = "cargo run -q --profile quick -p tokenweir-core --example framing_slopes"
    cases = "\n".join(case(*each) for each in requests)
    output = subprocess.check_output(command.split(), input=cases, text=True, cwd=ROOT)
    return [json.loads(line) for line in output.splitlines()]


def equations(observations: list[Observation]) -> tuple[list[Counter[str]], list[int]]:
    """For each observation, its slopes and by how much the present table falls short."""
    requests = [(o.format, each) for o in observations for each in (o.request, o.base) if each]
    measured = iter(measure(requests))
    slopes, errors = [], []
    for observation in observations:
        found = next(measured)
        base = next(measured) if observation.base else {"tokens": 0, "slopes": {}}
        slopes.append(Counter(found["slopes"]))
        slopes[-1].subtract(base["slopes"])
        errors.append(observation.tokens - found["tokens"] + base["tokens"])
    return slopes, errors


def best_moves(
    slopes: list[list[float]],
    errors: list[int],
    weights: list[float],
    inertia: list[float],
    room_down: list[float],
) -> NDArray[np.float64]:
    """Whole-number moves that minimise the weighted absolute errors, as a linear programme."""
    rows, constants = len(errors), len(room_down)
    matrix, slack = csr_array(slopes), eye_array(rows)
    # The variables: moves up, moves down, errors above, errors below.
    solution = milp(
        inertia * 2 + weights * 2,
        constraints=LinearConstraint(hstack([matrix, -matrix, slack, -slack]), errors, errors),
        integrality=[1] * 2 * constants + [0] * 2 * rows,
        bounds=Bounds(0, [np.inf] * constants + room_down + [np.inf] * 2 * rows),
    )
    return np.round(solution.x[:constants] - solution.x[constants : 2 * constants])


def least_size(observation: Observation) -> int:
    if observation.base:
        return STEP_SCALE
    return OPEN_SCALE if is_open(_core.model_name(observation.format, observation.request)) else 1


def main() -> None:
    everything = [*from_requests(), *from_logs()]
    observations = [o for o in everything if not recorded.is_held_out(o.conversation)]
    found = zip(observations, *equations(observations), strict=True)
    seen = [(o, slope, error) for o, slope, error in found if not o.base or abs(error) < UNLOGGED]
    observations, slopes, errors = map(list, zip(*seen, strict=True))
    table = json.loads(TABLE.read_text(encoding="utf-8"))
    paths = sorted(p for p in set().union(*slopes) if not re.fullmatch("|".join(SETTLED), p))
    places = []
    for path in paths:
        _, *parents, key = path.split("/")
        places.append((reduce(dict.__getitem__, parents, table), key))
    # A long recording of one test counts for no more than a few short ones.
    lengths = Counter(o.conversation for o in observations)
    sizes = [max(o.tokens, least_size(o)) for o in observations]
    moves = best_moves(
        [[found[path] for path in paths] for found in slopes],
        errors,
        [
            1 / size / lengths[o.conversation] ** 0.5
            for o, size in zip(observations, sizes, strict=True)
        ],
        [REPEATED_INERTIA if key in REPEATED else INERTIA for _, key in places],
        [holder[key] - LEAST.get(key, 0) for holder, key in places],
    )
    for path, (holder, key), move in zip(paths, places, moves, strict=True):
        if move:
            print(f"{path}: {holder[key]} -> {holder[key] + int(move)}")
            holder[key] += int(move)
    TABLE.write_text(json.dumps(table, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
