"""`count` against tiktoken."""

import base64
import os
import random
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benches.corpus import KINDS, corpus, first_seen_strings
from tests.support.recorded import needs_data
from tests.support.tiktoken_oracle import ENCODINGS, encoding, tiktoken_count
from tokenweir import _models, count
from tokenweir._errors import InvalidOption, UnknownModel

each_encoding = pytest.mark.parametrize("name", ENCODINGS)

# Something of every class that the patterns tell apart, in each width of UTF-8.
ATOMS = [
    *"aelrstvAELRST019 \t\n\r\x0b\x00\x1c'/.{-",
    *"éÉſǅʰ中国のก𐐀𐐨𠀀\u0301\u0e31\U000e0100²٣３𝟘\x85\xa0\u2028\u3000·→。😀\ufffd",
    *["\ud83d", "\ude00", "'s", "'ll", "'RE", "the", "    ", "\r\n", "<|endoftext|>"],
]


def assert_same_counts(texts, name):
    wrong = [text for text in texts if count(text, name) != tiktoken_count(text, name)]
    assert wrong == []


@each_encoding
@settings(max_examples=300)
@given(text=st.text(st.characters()) | st.lists(st.sampled_from(ATOMS), max_size=90).map("".join))
def test_any_text(name, text):
    assert count(text, name) == tiktoken_count(text, name)


@each_encoding
def test_mixtures_of_a_few_classes(name):
    rng = random.Random(0)
    mixtures = (
        rng.choices(rng.sample(ATOMS, rng.randint(2, 7)), k=rng.randint(1, 120))
        for _ in range(10_000)
    )
    assert_same_counts(map("".join, mixtures), name)


@each_encoding
def test_every_code_point(name):
    # Planes 4 to 13 are unassigned, and 15 and 16 are private: a sample stands for them.
    points = [*range(0x32400), *range(0xE0000, 0xE0200), *range(0x32400, 0x110000, 251), 0x10FFFF]
    probes = ["a{0}Bc {0}'s1{0}23.\n{0}".format(chr(point)) for point in points]
    assert_same_counts(("".join(probes[at : at + 16]) for at in range(0, len(probes), 16)), name)


@each_encoding
def test_every_token(name):
    tokens = [token.decode(errors="ignore") for token in encoding(name).token_byte_values()]
    assert_same_counts(tokens, name)


@each_encoding
@pytest.mark.parametrize("kind", KINDS)
def test_corpora(name, kind):
    assert_same_counts([corpus(kind, 150_000)], name)


@needs_data
@each_encoding
def test_recorded_logs(name):
    assert_same_counts(first_seen_strings(), name)


@each_encoding
def test_special_tokens_are_plain_text(name):
    text = "".join(sorted(encoding(name).special_tokens_set))
    assert count(text, name) == tiktoken_count(text, name) > len(encoding(name).special_tokens_set)


@each_encoding
@pytest.mark.parametrize("widest", ["", "😀"])
def test_surrogates_join_or_become_replacement_characters(name, widest):
    for before in range(40):
        text = "x" * before + "{}" + " word" * 8 + widest
        for surrogates, meaning in [
            ("\ud83d", "\ufffd"),
            ("\ude00\ud83d", "\ufffd\ufffd"),
            ("\ud83d\ud83d\ude00", "\ufffd😀"),
            ("\ud83d\U0001de00", "\ufffd\U0001de00"),
        ]:
            expected = tiktoken_count(text.format(meaning), name)
            assert count(text.format(surrogates), name) == expected


@each_encoding
def test_long_runs(name):
    rng = random.Random(0)
    runs = [atom * length for atom in ATOMS for length in (63, 64, 65, 129, 257, 1025, 9000)]
    for alphabet in ["ACGT", "ab", " \t", " \n", "-=*", "中国人", "абв", "0123456789"]:
        runs.append("".join(rng.choices(alphabet, k=20_000)))
        runs.append("".join(rng.choice(alphabet) * rng.randint(1, 200) for _ in range(100)))
    assert_same_counts(runs, name)


@each_encoding
def test_a_run_too_long_for_tiktoken(name):
    # Spaces merge into the longest token, of 128.
    assert tiktoken_count(" " * 128 * 50, name) == 50
    assert count(" " * 128 * 50_000, name) == 50_000


def test_more_distinct_text_than_the_caches_hold():
    rng = random.Random(0)
    short = base64.b64encode(rng.randbytes(600_000)).decode()
    long = " ".join("".join(rng.choices("etaoin", k=40)) for _ in range(10_000))
    assert_same_counts([short, long, short, long], "o200k_base")


def test_counting_leaves_no_utf8_copy_in_the_string():
    text = "naïve → " * 1000
    size = sys.getsizeof(text)
    count(text, "o200k_base")
    assert sys.getsizeof(text) == size


def test_many_threads_agree():
    texts = [corpus(kind, 150_000) for kind in KINDS]
    expected = [tiktoken_count(text) for text in texts]
    with ThreadPoolExecutor(40) as threads:
        assert (
            list(threads.map(lambda text: count(text, "o200k_base"), texts * 20)) == expected * 20
        )


def test_only_large_texts_let_other_threads_run():
    small, large = corpus("base64", 20_000), corpus("base64", 150_000)
    asked, answered = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: asked.wait() and answered.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(60)
    thread.start()
    try:
        asked.set()
        for _ in range(200):
            count(small, "o200k_base")
        assert not answered.is_set() or sysconfig.get_config_var("Py_GIL_DISABLED")
        assert any(count(large, "o200k_base") and answered.is_set() for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_the_first_count_fits_a_small_stack():
    script = (
        "import threading, tokenweir; threading.stack_size(128 * 1024); "
        "threading.Thread(target=lambda: print(tokenweir.count(' ' * 1280, 'o200k_base'))).start()"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "10\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_count_can_count():
    text = corpus("base64", 150_000)
    expected = tiktoken_count(text)
    stop = threading.Event()

    def keep_counting():
        while not stop.is_set():
            count(text, "o200k_base")

    thread = threading.Thread(target=keep_counting)
    thread.start()
    try:
        for _ in range(5):
            if (child := os.fork()) == 0:
                os._exit(count(text, "o200k_base") != expected)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        thread.join()


def test_counting_imports_no_other_tokenizer():
    script = "import sys, tokenweir; print(tokenweir.count('a b', 'gpt-4o'), *sys.modules)"
    tokens, *modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert tokens == "2"
    assert not {"tiktoken", "numpy"} & set(modules)


def test_a_model_name_is_resolved_once(monkeypatch):
    asked = []
    monkeypatch.setattr(_models, "vocabulary_of", lambda name: asked.append(name) or "cl100k_base")
    text = "お誕生日おめでとう"
    assert tiktoken_count(text, "cl100k_base") != tiktoken_count(text, "o200k_base")
    for model in ["resolved-once"] * 3:
        assert count(text, model=model) == tiktoken_count(text, "cl100k_base")
    assert asked == ["resolved-once"]

    for number in range(100):
        count(text, f"resolved-{number}")
    count(text, "resolved-once")
    assert asked.count("resolved-once") == 2


@pytest.mark.parametrize("model", ["no-such-model", "", "\ud800"])
def test_an_unknown_model_is_refused(model):
    with pytest.raises(UnknownModel):
        count("text", model)


@pytest.mark.parametrize(
    ("text", "model", "message"),
    [
        (b"text", "o200k_base", "text must be a str, not bytes"),
        (None, "o200k_base", "text must be a str, not NoneType"),
        ("text", 4, "model must be a str, not int"),
    ],
)
def test_arguments_must_be_strings(text, model, message):
    with pytest.raises(InvalidOption, match=message):
        count(text, model)


def test_a_str_subclass_counts_as_its_text():
    class Text(str):
        pass

    assert count(Text("naïve words"), Text("o200k_base")) == tiktoken_count("naïve words")
