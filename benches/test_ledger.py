"""`Ledger` at small and large sizes, and the memory that a message costs."""

import json
import subprocess
import sys

import pytest

from benches.histories import MODELS, history, step
from tokenweir import Ledger


def ledger_of(length):
    ledger = Ledger("anthropic", MODELS["anthropic"])
    for n in range(length // 2):
        ledger.extend(step("anthropic", f"call_{n}", "Reading.", {"path": "a.py"}, "x y " * 100))
    return ledger


@pytest.mark.benchmark(group="Ledger.append, the same turn")
@pytest.mark.parametrize("length", [100, 100_000])
def test_append(benchmark, length):
    ledger, turn = ledger_of(length), history("anthropic", 3)[0][1:]
    benchmark.pedantic(ledger.extend, (turn,), setup=lambda: ledger.truncate(length), rounds=2000)
    assert len(ledger) == length + len(turn)


@pytest.mark.benchmark(group="selecting among 100,000 results")
def test_eviction_candidates(benchmark):
    assert len(benchmark(ledger_of(200_000).eviction_candidates)) == 100_000 - 5


MEASURE = """
import json, sys, tokenweir
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
messages = [json.loads(line) for line in sys.stdin]
request = {"model": "claude-opus-4-7", "messages": messages}
# The tokenizer's tables and caches are no cost of a message.
warm = tokenweir.Ledger.from_request(request, "anthropic")
before = resident()
if sys.argv[1] == "Ledger":
    kept = tokenweir.Ledger.from_request(request, "anthropic")
else:
    kept = tokenweir.ContextWindow("anthropic", policy=tokenweir.Policy.off())
    for end in range(1000, len(messages) + 1000, 1000):
        kept.prepare({**request, "messages": messages[:end]})
print((resident() - before) // len(messages))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("holder", ["Ledger", "ContextWindow"])
def test_memory_for_each_message(holder):
    lines = "\n".join(map(json.dumps, history("anthropic", 100_000)[0]))
    size = int(
        subprocess.check_output([sys.executable, "-c", MEASURE, holder], input=lines, text=True)
    )
    print(f"\n{holder}: {size} bytes a message")
    assert 0 < size <= 400
