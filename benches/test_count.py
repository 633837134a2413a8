"""`count` beside the fastest tokenizers, on text that each process sees for the first time."""

import functools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benches.corpus import KINDS, corpus, documents, first_seen_strings
from tests.support.tiktoken_oracle import rank_file, tiktoken_count
from tokenweir import count

each_library = pytest.mark.parametrize("library", ["tokenweir", "fastokens", "gigatoken"])

# The bytes of one document, and of all that a process counts.
SIZES = {"50 B": (50, 1_000_000), "2 KB": (2_000, 2_000_000), "1 MB": (1_000_000, 2_000_000)}


class ChildClock:
    """Advances by the time that child processes report, which leaves out their start-up."""

    seconds = 0.0

    @classmethod
    def now(cls):
        return cls.seconds

    @classmethod
    def run(cls, *arguments, stdin=""):
        output = subprocess.check_output([sys.executable, *arguments], input=stdin, text=True)
        result, seconds = json.loads(output)
        cls.seconds += seconds
        return result


timed_by_child = pytest.mark.benchmark(timer=ChildClock.now)


@functools.lru_cache(maxsize=1)
def expected_tokens(texts):
    return sum(map(tiktoken_count, texts))


def count_in_fresh_processes(benchmark, library, texts, rounds):
    script = Path(__file__).with_name("counting_process.py")
    arguments = (script, library, rank_file("o200k_base"))
    tokens = benchmark.pedantic(
        ChildClock.run, arguments, {"stdin": json.dumps(texts)}, rounds=rounds
    )
    assert tokens == expected_tokens(tuple(texts))
    benchmark.extra_info.update(strings=len(texts), bytes=sum(len(text.encode()) for text in texts))


@timed_by_child
@each_library
def test_first_seen_strings(benchmark, library):
    benchmark.group = "count: first-seen strings"
    count_in_fresh_processes(benchmark, library, first_seen_strings(), rounds=7)


@timed_by_child
@each_library
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("kind", KINDS)
def test_corpus(benchmark, kind, size, library):
    benchmark.group = f"count: {kind}, {size}"
    count_in_fresh_processes(benchmark, library, documents(kind, *SIZES[size]), rounds=3)


@pytest.mark.benchmark(group="count: 1 MB of one character")
@pytest.mark.parametrize("character", "aA0 \n\t=/'\0é\u0301٣中─\u3000😀", ids=ascii)
def test_repeated_character(benchmark, character):
    repeats = 1_000_000 // len(character.encode())
    tokens = benchmark.pedantic(count, (character * repeats, "o200k_base"), rounds=5)
    # tiktoken fails on runs this long. The count grows evenly, so a tenth of the run predicts it.
    assert tokens == pytest.approx(10 * tiktoken_count(character * (repeats // 10)), abs=20)


@pytest.mark.benchmark(group="count: 64 texts of 1 MB on threads")
@pytest.mark.parametrize("threads", [1, 2])
def test_threads(benchmark, threads):
    texts = [corpus(kind, 1_000_000) for kind in ("code", "json", "prose", "logs")]
    with ThreadPoolExecutor(threads) as pool:
        tokens = benchmark.pedantic(
            lambda: sum(pool.map(count, texts * 16, ["o200k_base"] * 64)), rounds=7, warmup_rounds=1
        )
    assert tokens == 16 * expected_tokens(tuple(texts))


START_UP = r"""
import time
start = time.perf_counter()
import tokenweir
tokens = tokenweir.count("Hello, wonderful world!", "gpt-4o")
seconds = time.perf_counter() - start

import json, re
peak = re.search(r"VmHWM:\s+(\d+)", open("/proc/self/status").read())
print(json.dumps([[tokens, int(peak[1]) / 1024], seconds]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@timed_by_child
def test_import_and_first_count(benchmark):
    benchmark.group = "count: import and first count"
    tokens, megabytes = benchmark.pedantic(ChildClock.run, ("-c", START_UP), rounds=7)
    assert tokens == tiktoken_count("Hello, wonderful world!")
    assert megabytes < 40
    benchmark.extra_info["process_megabytes"] = round(megabytes, 1)
