"""Text for the counting benchmarks: recorded where there is data, and otherwise generated."""

import base64
import functools
import gzip
import itertools
import json
import random
import re
import sysconfig
import uuid
from pathlib import Path
from pydoc_data.topics import topics

from tests.support.recorded import log_paths
from tests.support.tiktoken_oracle import encoding

# The fields of a logged message whose strings the model reads.
_TEXT_FIELDS = {"arguments", "content", "input", "output", "summary", "text", "thinking"}


def _records(path):
    """Every JSON object of a log. A line can hold more than one."""
    decoder = json.JSONDecoder()
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for line in lines:
            while line := line.strip():
                record, end = decoder.raw_decode(line)
                yield record
                line = line[end:]


def _strings(value, in_arguments=False):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, in_arguments)
    elif isinstance(value, dict):
        for key, item in value.items():
            if in_arguments or key in _TEXT_FIELDS:
                yield from _strings(item, in_arguments or key == "input")


def _logged_strings():
    for path in log_paths():
        for record in _records(path):
            if record.get("type") in ("user", "assistant"):
                yield from _strings(record["message"])
            elif record.get("type") == "response_item":
                yield from _strings(record["payload"])


def _generated_strings():
    rng = random.Random(0)
    for kind, size in (("code", 4_000_000), ("json", 500_000), ("logs", 1_000_000)):
        text, start = corpus(kind, size), 0
        while start < len(text):
            end = start + 1 + int(rng.lognormvariate(5.5, 1.7))
            yield text[start:end]
            start = end


@functools.cache
def first_seen_strings():
    """Each distinct string that a model was sent in the logs, in order of first appearance."""
    strings = _logged_strings() if log_paths() else _generated_strings()
    return [text for text in dict.fromkeys(strings) if text]


def _library_sources():
    library = Path(sysconfig.get_path("stdlib"))
    for pattern in ("*.py", "asyncio/*.py", "email/*.py", "logging/*.py", "unittest/*.py"):
        for path in sorted(library.glob(pattern)):
            yield path.read_text(encoding="utf-8")


def _zipf(words, rng):
    """A function that draws `k` words, the earlier ones more often."""
    weights = list(itertools.accumulate(1 / (rank + 3) for rank in range(len(words))))
    return lambda k: rng.choices(words, cum_weights=weights, k=k)


def _vocabulary_words(pattern):
    """The tokens that match, commonest first."""
    tokens = (encoding().decode([rank]) for rank in range(199_998))
    return list(filter(re.compile(pattern).fullmatch, tokens))


def _english(rng):
    return _zipf([word[1:] for word in _vocabulary_words(" [a-z]{3,}")], rng)


def _code(rng):
    return _library_sources()


def _prose(rng):
    """The language reference and the library's docstrings, then sentences of drawn words."""
    yield from topics.values()
    for source in _library_sources():
        for docstring in re.findall(r'"""(.{200,}?)"""', source, re.DOTALL):
            if "def " not in docstring:
                yield " ".join(docstring.split()) + "\n\n"
    words = _english(rng)
    while True:
        yield " ".join(words(rng.randint(5, 25))).capitalize() + rng.choice([". ", ". ", ".\n\n"])


def _json(rng):
    words = _english(rng)
    while True:
        record = {
            "id": str(uuid.UUID(int=rng.getrandbits(128))),
            "created_at": 1_700_000_000 + rng.randrange(10**8),
            "name": "_".join(words(2)),
            "description": " ".join(words(rng.randint(4, 30))),
            "url": "https://example.com/" + "/".join(words(3)),
            "labels": [
                {"name": word, "score": round(rng.random(), 3), "active": rng.random() < 0.5}
                for word in words(rng.randint(0, 4))
            ],
        }
        yield json.dumps(record, indent=rng.choice([None, 2])) + "\n"


def _logs(rng):
    words = _english(rng)
    modules = [".".join(words(2)) for _ in range(40)]
    events = [" ".join(words(rng.randint(3, 8))) for _ in range(300)]
    for tick in itertools.count():
        yield (
            f"2025-03-14T{tick // 3600 % 24:02}:{tick // 60 % 60:02}:{tick % 60:02}"
            f".{rng.randrange(1000):03}Z {rng.choice(['INFO ', 'INFO ', 'DEBUG', 'WARN '])} "
            f"[{rng.choice(modules)}] {rng.choice(events)} path=/{'/'.join(words(2))} "
            f"client=10.0.{rng.randrange(256)}.{rng.randrange(256)} took={rng.randrange(900)}ms\n"
        )


def _chinese(rng):
    words = _zipf(_vocabulary_words("[\u4e00-\u9fff]{1,3}"), rng)
    while True:
        yield "".join(words(rng.randint(3, 12))) + rng.choice(["，", "，", "、", "。", "。\n"])


def _base64(rng):
    while True:
        yield base64.b64encode(rng.randbytes(3000)).decode()


def _hex(rng):
    while True:
        yield rng.randbytes(32).hex() + "\n"


_SOURCES = {
    "code": _code,
    "json": _json,
    "prose": _prose,
    "logs": _logs,
    "chinese": _chinese,
    "base64": _base64,
    "hex": _hex,
}
KINDS = tuple(_SOURCES)


@functools.cache
def corpus(kind, size):
    """About `size` bytes of one of `KINDS`, the same on every run. Code ends near 5 MB."""
    text = bytearray()
    for part in _SOURCES[kind](random.Random(kind)):
        text += part.encode()
        if len(text) >= size:
            break
    return text[:size].decode(errors="ignore")


def documents(kind, document_bytes, total_bytes):
    """The corpus cut into documents of about `document_bytes` each."""
    text = corpus(kind, total_bytes)
    step = document_bytes * len(text) // len(text.encode())
    return [text[start : start + step] for start in range(0, len(text) - step + 1, step)]
