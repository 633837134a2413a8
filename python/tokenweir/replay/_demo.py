"""A generated coding session that meets both tiers, the breaker and some misses."""

from itertools import cycle, islice, product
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
            "edit_file": "Replaces a line of a file.",
            "write_file": "Creates a file.",
            "run_tests": "Runs a module's tests.",
        }.items()
    ],
}
_START = 1_790_000_000.0
_NOUNS = ("invoice", "ledger", "refund", "tax", "customer", "price", "coupon", "payment", "rate")
_VERBS = ("load", "round", "apply", "check", "convert", "total", "merge", "format")
_AREAS = ("api", "batch", "export", "import", "legacy")
#: What the user asks, the minutes of pause before that, the tools to use, and how many calls.
_TASKS = (
    ("Find out why some invoices are a cent off.", 0, "read_file read_file search", 45),
    ("Back from lunch. Fix the rounding everywhere.", 75, "read_file edit_file run_tests", 210),
    ("Write the Decimal version of each module.", 12, "write_file", 98),
)
#: An edit is to the file read last, except that these go back by so many files.
_LOOKING_BACK = {4: 9, 9: 5, 17: 22, 24: 3, 31: 8, 38: 16, 45: 6, 52: 30, 58: 11, 66: 50}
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
    agent = _Agent()
    steps: list[Step] = []
    history, time = History.of(), _START
    for task, pause, tools, calls in _TASKS:
        time += pause * 60
        history = history.plus([{"role": "user", "content": task}])
        for tool in [*islice(cycle(tools.split()), calls), None]:
            if tool:
                messages = agent.turn(tool, f"toolu_{len(steps):04}")
            else:
                messages = [{"role": "assistant", "content": "That is done."}]
            line = len(steps) + 1
            steps.append(Step(time, "anthropic", _PARAMETERS, history, None, messages[:1], line))
            history = history.plus(messages)
            time += agent.random.randint(*((40, 70) if tool == "write_file" else (5, 25)))
    note = "A generated session. Its summariser fails three times, and then recovers."
    return Log("demo", "demo", steps, notes=(note,))


class _Agent:
    """Works through a made-up code base, in which every module has lines of its own."""

    def __init__(self) -> None:
        self.random = Random(7)
        self._modules = list(map("_".join, product(_AREAS, _NOUNS, _VERBS)))
        self.random.shuffle(self._modules)
        self._read: list[tuple[str, str]] = []
        self._edits = 0

    def turn(self, tool: str, call_id: str) -> list[Json]:
        module = self._modules.pop()
        arguments = {"path": f"billing/{module}.py"}
        if tool == "read_file":
            result = self._code(module, 20, 70)
            self._read.append((arguments["path"], result))
        elif tool == "edit_file":
            self._edits += 1
            path, code = self._read[-1 - _LOOKING_BACK.get(self._edits, 0)]
            old = self.random.choice([line for line in code.splitlines() if "return" in line])
            arguments, result = {"path": path, "old": old, "new": f"{old}.normalize()"}, "Edited."
        elif tool == "search":
            result = "\n".join(f"billing/{n}.py: {v}({module})" for v, n in self._words(20, 60))
        elif tool == "run_tests":
            result = "\n".join(f"test_{v}_{n} PASSED" for v, n in self._words(30, 90))
        else:
            arguments["content"], result = self._code(module, 40, 65), "Written."
        call = {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}
        answer = {"type": "tool_result", "tool_use_id": call_id, "content": result}
        said = {"type": "text", "text": f"Next, {arguments['path']}."}
        return [
            {"role": "assistant", "content": [said, call]},
            {"role": "user", "content": [answer]},
        ]

    def _words(self, least: int, most: int) -> list[tuple[str, str]]:
        count, choice = self.random.randint(least, most), self.random.choice
        return [(choice(_VERBS), choice(_NOUNS)) for _ in range(count)]

    def _code(self, module: str, least: int, most: int) -> str:
        return "\n".join(
            f"def {verb}({noun}, digits={self.random.randint(0, 4)}):\n"
            f"    return {module}.{verb}({noun}.amount * {noun}.rate, digits)\n"
            for verb, noun in self._words(least, most)
        )
