"""The Claude counter: its speed beside `o200k_base`, and its agreement with ctok."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from benches.corpus import first_seen_strings
from tests.support.claude_samples import CTOK_VERSIONS, ctok_count
from tokenweir import count

VOCABULARIES = ["o200k_base", *CTOK_VERSIONS]

_worker_strings = []


def _receive(strings):
    _worker_strings.extend(strings)


def _total(vocabulary, strings=_worker_strings):
    return sum([count(text, vocabulary) for text in strings])


def _time_with_cold_caches(benchmark, vocabulary, strings):
    """Each round counts the strings once, in a process that has counted nothing."""

    def start():
        worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        worker.submit(_receive, strings).result()
        return (worker,), {}

    total = benchmark.pedantic(
        lambda worker: worker.submit(_total, vocabulary).result(),
        setup=start,
        teardown=ProcessPoolExecutor.shutdown,
        rounds=5,
    )
    assert total == _total(vocabulary, strings)
    benchmark.extra_info["strings"] = len(strings)
    benchmark.extra_info["bytes"] = sum(len(text.encode(errors="replace")) for text in strings)


@pytest.mark.benchmark(group="claude: first-seen strings")
@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_first_seen_strings(benchmark, vocabulary):
    _time_with_cold_caches(benchmark, vocabulary, first_seen_strings())


@pytest.mark.benchmark(group="claude: 100,000 strings of 60 characters")
@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_short_strings(benchmark, vocabulary):
    text = "\n".join(first_seen_strings())
    starts = range(0, len(text) - 60, (len(text) - 60) // 100_000)[:100_000]
    _time_with_cold_caches(benchmark, vocabulary, [text[start : start + 60] for start in starts])


@pytest.mark.benchmark(group="claude: 1 MB of one character")
@pytest.mark.parametrize("char", " \n\0a1.É─中😀\u0301\u0344\u0f73", ids=ascii)
def test_one_repeated_character(benchmark, char):
    text = char * (1_000_000 // len(char.encode()))
    tokens = benchmark.pedantic(count, (text, "claude-v3"), rounds=5)
    assert tokens == pytest.approx(10 * count(text[: len(text) // 10], "claude-v3"), rel=0.01)


@pytest.mark.parametrize("vocabulary", CTOK_VERSIONS)
def test_agreement_with_ctok(benchmark, vocabulary):
    """The time is ctok's."""
    pytest.importorskip("ctok")
    strings = first_seen_strings()
    benchmark.group = "claude: first-seen strings"
    expected = benchmark.pedantic(
        lambda: [ctok_count(text, vocabulary) for text in strings], rounds=1
    )
    equal = sum(count(text, vocabulary) == n for text, n in zip(strings, expected, strict=True))
    benchmark.extra_info.update(equal=equal, strings=len(strings))
    print(f"{vocabulary}: equal to ctok on {equal:,} of {len(strings):,} strings")
    assert equal >= 0.999 * len(strings)
