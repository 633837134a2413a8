"""The Claude counter, against ctok."""

import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import claude_samples
from tokenweir import count

RECORDED = claude_samples.recorded()

vocabularies = pytest.mark.parametrize("vocabulary", claude_samples.CTOK_VERSIONS)


def disagreements(rows, vocabulary):
    return [text for text, counts in rows if count(text, vocabulary) != counts[vocabulary]]


@vocabularies
def test_counts_equal_the_recorded_ones_with_a_cold_and_a_warm_cache(vocabulary):
    def twice(_):
        return disagreements(RECORDED * 2, vocabulary)

    with ThreadPoolExecutor(4) as new_threads:
        assert list(new_threads.map(twice, range(4))) == [[]] * 4


@vocabularies
def test_counts_equal_ctoks(vocabulary):
    pytest.importorskip("ctok")
    # ctok takes its character classes from the interpreter, and ours are those of Unicode 15.0.
    # Later versions differ only in characters that 3.2 lacks too.
    same_unicode = unicodedata.unidata_version == "15.0.0"
    rows = [
        (text, {vocabulary: claude_samples.ctok_count(text, vocabulary)})
        for text in claude_samples.generate(seed=1, number=4000)
        if same_unicode or all(unicodedata.ucd_3_2_0.category(char) != "Cn" for char in text)
    ]
    assert len(rows) > 1000
    assert disagreements(rows, vocabulary) == []


@vocabularies
def test_only_the_empty_string_is_free(vocabulary):
    assert [count(text, vocabulary) for text in ("", " ", "\n", "\r")] == [0, 1, 1, 1]


@vocabularies
def test_the_frame_absorbs_one_leading_space_and_a_few_trailing_newlines(vocabulary):
    texts = ["the", " the", "the\n\n\n", "  the", "\nthe", "the ", "the" + "\n" * 29]
    assert [count(text, vocabulary) for text in texts] == [1, 1, 1, 2, 3, 2, 2]


@vocabularies
def test_a_lone_surrogate_counts_as_a_replacement_character(vocabulary):
    assert count("a \ud800 b", vocabulary) == count("a \ufffd b", vocabulary)


@vocabularies
@pytest.mark.parametrize("base", ["", "e", "\xe9", "\u1100"])
@pytest.mark.parametrize("mark", "\u0301\u0323\u0344\u0958\u0f73\u1161", ids=ascii)
def test_a_long_pile_of_marks_counts_as_its_normal_form(vocabulary, base, mark):
    text = base + mark * 101
    assert count(text, vocabulary) == count(unicodedata.normalize("NFC", text), vocabulary)


@vocabularies
@given(text=st.sampled_from([text for text, _ in RECORDED[:500]]) | st.text())
def test_a_count_does_not_depend_on_where_the_text_falls(vocabulary, text):
    # Each extra line moves the text by three bytes, through every offset in a scanning window.
    counts = [count("the\n" + "12\n" * lines + "1" + text, vocabulary) for lines in range(64)]
    assert counts == list(range(counts[0], counts[0] + 128, 2))


@vocabularies
def test_counts_stay_right_once_the_cache_overflows(vocabulary):
    letters = str.maketrans("0123456789", "etaoinshrd")
    words = [str(number).translate(letters) for number in range(200_000)]
    words += [f"{word}InALongIdentifier" for word in words[:20_000]]
    apart = sum(count(word, vocabulary) for word in words)
    assert count(" ".join(reversed(words)), vocabulary) == apart


@pytest.mark.parametrize(
    ("char", "per_token"), [(" ", 16), ("\t", 16), ("7", 3), (".", 128), ("\n", 128), ("中", 1)]
)
def test_a_long_repeat_is_spelled_with_the_longest_piece(char, per_token):
    short, long = (count(f"a{char * per_token * pieces}a", "claude-v3") for pieces in (1, 10_001))
    assert long - short == 10_000
