"""Write rust/claude/data from the `ctok` package and Python's Unicode database.

    uv run --no-project --python 3.12 --with ctok==1.3.0 scripts/claude_vocabulary.py

The Python version matters: it fixes the Unicode version of the character table.
"""

import gzip
import json
import re
import unicodedata
from importlib.resources import files
from itertools import groupby
from pathlib import Path

import regex

DATA = Path(__file__).resolve().parent.parent / "rust" / "claude" / "data"

# Bytes that UTF-8 never uses. The markers are those of rust/claude/src/format.rs.
MARKERS = {"bow": b"\xf8", "eow": b"\xf9", "shift": b"\xfa", "caps": b"\xfb"}
SEPARATOR = b"\xff"

# Where Claude departs from the Unicode categories, as ctok's author measured it.
IDEOGRAPHS = regex.compile(
    r"[\u3005\u3006\u3031-\u3035\u303b\u303c\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7a3\uf900-\ufaff]"
)
HONORARY_LETTERS = regex.compile(
    r"[\u16ee-\u16f0\u1c89\u1c8a\u2160-\u2188\u24b6-\u24e9\ua6e6-\ua6ef\ua7cb]"
)
UNMARKED_PUNCTUATION = regex.compile(r"[\u3001-\u303f]")
ARABIC_DIGITS = regex.compile(r"[\u0660-\u0669\u06f0-\u06f9]")
NEWER_CAPITALS = "\u1c89\ua7cb"
NEWER_SMALL_LETTERS = "\u1c8a"
CASELESS_CAPITALS = "\u0130\u03f4"

# What the counter takes for granted: no piece spans two runs, a contraction apart.
WITHIN_ONE_RUN = re.compile(
    rb"[0-9]{1,3}| {1,16}|\t{1,16}|\n+|'(?:[stdm]|ll|re|ve)\xf9?|[\xfa\xfb]"
    rb"|(?:[\xfa\xfb]?\xf8)?(?:[A-Za-z\x80-\xf4]*|[!-/:-@\[-`{-~\x80-\xf4]*)\xf9?"
)


def piece_bytes(name: str) -> bytes:
    """Decode ctok's notation, in which markers and raw bytes stand in angle brackets."""
    parts = re.split("⟨(.+?)⟩", name)
    return b"".join(
        (MARKERS.get(part) or bytes([int(part, 16)])) if index % 2 else part.encode()
        for index, part in enumerate(parts)
    )


def pieces(family: str) -> list[bytes]:
    groups = json.loads((files("ctok") / "data" / f"pieces_{family}.json").read_bytes())["tokens"]
    found = {bytes.fromhex(prefix) for prefix in groups.pop("bytes_fallback")}
    found |= {piece_bytes(name) for group in groups.values() for name in group}
    found |= {piece_bytes(name) + MARKERS["eow"] for name in groups["contractions"]}
    if spanning := [piece for piece in found if not WITHIN_ONE_RUN.fullmatch(piece)]:
        raise SystemExit(f"{family} has pieces that the counter would miss: {spanning[:10]}")
    return sorted(found)


def composing_characters() -> set[str]:
    """Characters that NFC may join to the one before: second halves, and Hangul jamo."""
    found = {chr(point) for point in (*range(0x1161, 0x1176), *range(0x11A8, 0x11C3))}
    for char in map(chr, range(0x10000)):
        halves = unicodedata.decomposition(char).split()
        if len(halves) == 2 and halves[0][0] != "<" and unicodedata.is_normalized("NFC", char):
            found.add(chr(int(halves[1], 16)))
    return found


def traits(char: str, composing: set[str]) -> list[str]:
    """The names of the character's traits, which rust/claude/src/format.rs describes."""
    category = unicodedata.category(char)
    mark = regex.match(r"\p{M}", char)
    word = (
        HONORARY_LETTERS.match(char)
        or (mark and regex.match(r"\p{Alphabetic}", char))
        or (category[0] == "L" and not IDEOGRAPHS.match(char))
    )
    symbol = category[0] in "PS" or category in ("Cf", "Cn")
    lowers = char.lower() != char and char not in CASELESS_CAPITALS
    has = {
        "word": word,
        "marked": (symbol and not UNMARKED_PUNCTUATION.match(char))
        or (mark and not word)
        or ARABIC_DIGITS.match(char),
        "upper": word and ((lowers and char.isupper()) or char in NEWER_CAPITALS),
        "title": word and lowers and not char.isupper(),
        "neutral": word
        and category[0] not in "LM"
        and not (lowers or char.islower() or char in NEWER_CAPITALS + NEWER_SMALL_LETTERS),
        "decimal": category == "Nd" and not char.isascii() and not ARABIC_DIGITS.match(char),
        "numeral": category == "No",
        "unstable": char in composing
        or unicodedata.combining(char)
        or not unicodedata.is_normalized("NFC", char),
    }
    return [name for name, present in has.items() if present]


def character_ranges() -> bytes:
    """One line for each stretch of the basic plane: its length, then its traits."""
    composing = composing_characters()
    stretches = groupby(traits(chr(point), composing) for point in range(0x10000))
    lines = (" ".join([str(len(list(points))), *names]) for names, points in stretches)
    return "\n".join(lines).encode()


def main() -> None:
    if unicodedata.unidata_version != "15.0.0":
        raise SystemExit("Run this with Python 3.12, which has Unicode 15.0.")
    contents = {family: SEPARATOR.join(pieces(family)) for family in ("v3", "v4_7")}
    for name, content in {**contents, "characters": character_ranges()}.items():
        (DATA / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    main()
