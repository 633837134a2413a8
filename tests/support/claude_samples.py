"""Generated text that reaches every rule of the Claude counter, and ctok's counts of it.

`python -m tests.support.claude_samples` records the counts again. It needs ctok and Python 3.12.
"""

import gzip
import json
import random
from pathlib import Path

RECORDED = Path(__file__).with_suffix(".json.gz")

# Each vocabulary's version in ctok, and the tokens of its message frame.
CTOK_VERSIONS = {"claude-v3": ("3.0", 7), "claude-v4.7": ("4.7", 11)}

WORDS = "the The THE THEY getValue HTTPServer x I tokenizers café Москва ΟΔΟΣ के น้ำ である 中文 한글"
FRAGMENTS = [
    [" "],
    [" ", "  ", "\n", "\n\n", "\t", "\r\n"],
    WORDS.split(),
    ["'", "'s", "'t", "'d", "'m", "'ll", "'re", "'ve", "'S", "'l", "’s"],
    [*"!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~", "==", "=>", "});", "://", "```"],
    ["1", "42", "2024", "1234567"],
    [*"—»«•°…→（）：。、〒─═█✓×“”‘’„\u200b\u200d\ufeff\ufffd\ufdd0\ufdd1\ufdd3\u0378😀📓𝟙𐐀"],
    [*"٣۴१२０１²½①〇\ufe0f\ufe00\U000e0100"],
    [*"AÉΣİıẞßϴǅᾈℳⅧⅷↀᛮⒶⓐȺ\u1c89\u1c8a\u0897\ua7cbヲ"],
    [*"\u0301\u0323\u0338\u0344\u0345\u05b0\u0711\u0730\u093c\u094d\u0958\u0bcd\u0f73\u212b"],
    [*"\u1100\u1161\u11a8\uf900\U0002f800\U0001d15e\u0e32\u0e4d", "\u0e4d\u0e32"],
    [*"\0\x01\x0b\x1b\x7f\x85\xa0\u1680\u2000\u2003\u2028\u202f\u3000\ue000"],
]


def ctok_count(text, vocabulary):
    from ctok import token_count

    version, frame = CTOK_VERSIONS[vocabulary]
    return token_count(text, version) - frame if text else 0


def generate(seed, number):
    rng = random.Random(seed)

    def fragment(groups):
        if rng.random() < 0.03:
            return chr(rng.choice([rng.randrange(0xD800), rng.randrange(0xE000, 0x10000)]))
        repeats = rng.choice([2, 3, 4, 16, 17, 33, 70]) if rng.random() < 0.05 else 1
        return rng.choice(rng.choice(groups)) * repeats

    def text():
        # A few groups at a time, so that rare characters meet each other.
        groups = [FRAGMENTS[0], *rng.sample(FRAGMENTS, rng.randint(1, 5))]
        return "".join(fragment(groups) for _ in range(rng.choice([1, 2, 3, 5, 10, 30, 80])))

    return [text() for _ in range(number)]


def long_repeats():
    """Runs past the length at which the counter stops tiling every character."""
    cases = [(".", 16_777), ("\n", 17_001), ("-", 4_999), ("·", 1_501), ("a", 701), ("😀", 301)]
    return [f"x {char * length}{after}" for char, length in cases for after in ("", " y", "q")]


def recorded():
    """Rows of a text and its count in each vocabulary."""
    return json.loads(gzip.decompress(RECORDED.read_bytes()))


if __name__ == "__main__":
    rows = [
        [text, {name: ctok_count(text, name) for name in CTOK_VERSIONS}]
        for text in generate(seed=0, number=1500) + long_repeats()
    ]
    RECORDED.write_bytes(gzip.compress(json.dumps(rows).encode(), mtime=0))
