"""A generated coding session that meets both tiers and the breaker."""

from random import Random

from tokenweir._errors import SummaryFailed
from tokenweir._summary import SummaryJob
from tokenweir.replay._log import History, Json, Log, Step

_PARAMETERS = {
    "model": "claude-sonnet-4-5",
    "max_tokens": 8000,
    "cache_control": {"type": "ephemeral"},
    "system": "You are a careful coding agent. Read before you write, and run the tests. " * 150,
    "tools": [
        {
            "name": name,
            "description": purpose,
            "input_schema": {"type": "object", "properties": {"path": {"type": "string"}}},
        }
        for name, purpose in {
            "read_file": "Returns a file.",
            "search": "Finds where a module is used.",
            "write_file": "Replaces a file.",
            "run_tests": "Runs a module's tests.",
        }.items()
    ],
}
_START = 1_790_000_000.0
_NOUNS = ("invoice", "ledger", "refund", "tax", "customer", "price", "coupon", "payment", "rate")
_VERBS = ("load", "round", "apply", "check", "convert", "total", "merge", "format")
#: What the user asks, the minutes of pause before that, the tools to use, and how many calls.
_TASKS = (
    ("Find out why some invoices are a cent off.", 0, ("read_file", "read_file", "search"), 48),
    ("Back from lunch. Check the refund code too.", 75, ("read_file", "run_tests"), 76),
    ("Move every amount from float to Decimal.", 12, ("write_file",), 88),
    ("Review the result, and run all the tests.", 2, ("read_file", "run_tests"), 14),
)
_FAILURES = 3


class DemoSummarizer:
    """Stands in for a model that is overloaded at first. It calls nothing."""

    profile = "demo"

    def __init__(self) -> None:
        self._calls = 0

    def __call__(self, job: SummaryJob) -> str:
        self._calls += 1
        if self._calls <= _FAILURES:
            raise SummaryFailed("529 overloaded")
        return "\n".join(text for speaker, text in job.transcript() if speaker == "user")


def demo_log() -> Log:
    random = Random(7)
    steps: list[Step] = []
    history, time = History.of(), _START
    for task, pause, tools, calls in _TASKS:
        time += pause * 60
        history = history.plus([{"role": "user", "content": task}])
        for turn in range(calls + 1):
            if turn < calls:
                messages = _call(random, tools[turn % len(tools)], f"toolu_{len(steps):04}")
            else:
                messages = [{"role": "assistant", "content": "That is done."}]
            line = len(steps) + 1
            steps.append(Step(time, "anthropic", _PARAMETERS, history, None, messages[:1], line))
            history = history.plus(messages)
            time += random.randint(40, 70) if "write_file" in tools else random.randint(5, 25)
    note = "A generated session. Its summariser fails three times, and then recovers."
    return Log("demo", "demo", steps, notes=(note,))


def _call(random: Random, tool: str, call_id: str) -> list[Json]:
    def names(least: int, most: int) -> list[tuple[str, str]]:
        count = random.randint(least, most)
        return [(random.choice(_VERBS), random.choice(_NOUNS)) for _ in range(count)]

    def code(least: int, most: int) -> str:
        return "\n".join(
            f"def {verb}_{noun}({noun}, digits={random.randint(0, 4)}):\n"
            f"    return {verb}({noun}.amount * {noun}.rate, digits)\n"
            for verb, noun in names(least, most)
        )

    path = f"billing/{random.choice(_NOUNS)}_{random.choice(_VERBS)}.py"
    arguments = {"path": path}
    if tool == "read_file":
        result = code(20, 90)
    elif tool == "search":
        result = "\n".join(f"billing/{noun}.py: {verb}_{noun}(" for verb, noun in names(20, 60))
    elif tool == "run_tests":
        result = "\n".join(f"test_{verb}_{noun} PASSED" for verb, noun in names(30, 90))
    else:
        arguments["content"], result = code(45, 75), f"Wrote {path}."
    call = {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}
    answer = {"type": "tool_result", "tool_use_id": call_id, "content": result}
    return [
        {"role": "assistant", "content": [{"type": "text", "text": f"Next, {path}."}, call]},
        {"role": "user", "content": [answer]},
    ]
