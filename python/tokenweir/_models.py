"""What we know about each model: limits and prices from `models.tsv`, the rest from its name."""

import os
import re
from functools import cache, lru_cache
from typing import NamedTuple

from tokenweir._errors import UnknownModel

VOCABULARIES = ("o200k_base", "cl100k_base", "claude-v3", "claude-v4.7", "gemini-estimate")

_Version = tuple[int, int]

_LONGEST_NAME = 256
_NEWEST = (99, 0)
#: Models that refuse a request whose input and requested output do not fit the window together.
_SHARED_WINDOW = r"(chat)?gpt-[34]|o\d|claude-sonnet-3-7|claude-\w+-4($|-1\b|-\d\d|-v)"

# Framing families, which are rows of rust/core/src/counting/framing.json. The first match wins.
_CLAUDE = (
    ((5, 0), "sonnet", "claude-sonnet-5"),
    ((5, 0), "opus", "claude-opus-5"),
    ((4, 8), "", "claude-4.8"),
    ((4, 7), "", "claude-4.7"),
    ((4, 6), "", "claude-4.6"),
    ((4, 5), "opus", "claude-4.6"),
    ((4, 5), "", "claude-4.5"),
    ((3, 7), "", "claude-4"),
    ((3, 5), "sonnet", "claude-3.5-sonnet"),
    ((3, 0), "opus", "claude-3-opus"),
    ((0, 0), "", "claude-3.5-haiku"),
)
_GEMINI = (
    ((3, 5), "", "gemini-3.5"),
    ((3, 0), "pro", "gemini-3-pro"),
    ((3, 0), "", "gemini-3"),
    ((2, 5), "", "gemini-2.5"),
    ((0, 0), "", "gemini-2"),
)
_OPENAI = (
    (r"gpt-4o-mini", "gpt-4o-mini"),
    (r"gpt-4-1-mini", "gpt-4.1-mini"),
    (r"gpt-4-1-nano", "gpt-4.1-nano"),
    (r"(chat)?gpt-([34]|audio|realtime)|computer-use", "gpt-4o"),
    (r"(o4|codex)-mini", "o4-mini"),
    (r"o\d\b|gpt-oss", "o3"),
    (r"gpt-5-mini", "gpt-5-mini"),
    (r"gpt-5-nano", "gpt-5-nano"),
    (r"gpt-5-[23]\b", "gpt-5.2"),
    (r"gpt-5-4\b", "gpt-5.4"),
    (r"gpt-5-5\b", "gpt-5.5"),
    (r"gpt-5\b(?!-[6-9]\b)", "gpt-5"),
    (r"gpt-([5-9]|\d\d|chat|daybreak)", "gpt-5.6"),
)


class Model(NamedTuple):
    name: str
    #: The most input that the model takes; `None` for a model that the table lacks.
    input_limit: int | None
    #: The window that input and requested output must fit together, if the provider demands that.
    shared_window: int | None
    #: The vocabulary to count with.
    vocabulary: str
    #: False if `vocabulary` only stands in for the real one, so a ratio is learnt from usage.
    exact: bool
    #: Selects the framing constants.
    family: str
    #: Dollars a million uncached input tokens, if known.
    input_price: float | None
    #: Cache prices as multiples of the input price: read, write, write for an hour or more.
    cache_read: float
    cache_write: float
    cache_write_long: float
    #: Pairs of tokens and a multiple, rising. All of a longer prompt costs that much more.
    price_tiers: tuple[tuple[int, float], ...]
    #: After an edit to the history, the provider refuses the thinking that follows it.
    binds_thinking: bool
    #: After an edit, the provider accepts the reasoning that follows it, and silently drops it.
    drops_reasoning: bool
    #: The provider's cap on the size of a request body.
    max_request_bytes: int | None

    def price_multiple(self, tokens: int) -> float:
        """What each input price is multiplied by, in a prompt of this size."""
        return next((times for above, times in self.price_tiers[::-1] if tokens > above), 1.0)


@lru_cache(maxsize=256)
def lookup(name: str, format: str | None = None) -> Model:
    """The entry for `name`. An unknown name gets no input limit, and guesses for the rest."""
    key = canonical(name)
    model = _by_name(name, key) or _by_format(name, format)
    row = _table().get(key) or _table().get(undated(key))
    if row is None:
        return model._replace(exact=False)
    limit = 1_000_000 if name.endswith("[1m]") else int(row[0])
    price, read, write, write_long = map(float, row[1:5])
    tiers = (tier.split(":") for tier in row[5:])
    return model._replace(
        input_limit=limit,
        shared_window=limit if re.match(_SHARED_WINDOW, key) else None,
        input_price=price or None,
        cache_read=read,
        cache_write=write,
        cache_write_long=write_long,
        price_tiers=tuple((int(above), float(times)) for above, times in tiers),
    )


def vocabulary_of(name: str) -> str:
    """The vocabulary to count with, for a model name or a vocabulary name."""
    if name in VOCABULARIES:
        return name
    model = lookup(name)
    if not model.family:
        raise UnknownModel(
            f"no vocabulary is known for {name!r}; name an Anthropic, OpenAI or Gemini model, "
            f"or one of {', '.join(VOCABULARIES)}"
        )
    return model.vocabulary


def canonical(name: str) -> str:
    """One spelling for the names that providers, clouds and gateways give to a model."""
    name = name[-_LONGEST_NAME:].lower().rpartition("/")[2]
    # Frameworks put `provider:` in front, fine-tuning `ft:`, and Bedrock a region and a vendor.
    name = re.sub(r"^([a-z_-]+:(?=[a-z]))?(([a-z-]+\.)?(anthropic|openai|google)\.)?", "", name)
    name = re.split(r"[@:\[]", name)[0].replace(".", "-")
    name = re.sub(r"^gpt-35", "gpt-3-5", name)
    name = re.sub(r"^gpt-4-(\d{4}|vision)-preview", "gpt-4-turbo", name)
    name = re.sub(r"^claude-(\d(?:-\d)?)-(opus|sonnet|haiku)", r"claude-\2-\1", name)
    return re.sub(r"^(claude-[a-z]+-\d)-0\b", r"\1", name)


def undated(key: str) -> str:
    """A canonical name without its date, revision or release stage."""
    return re.sub(r"(-(\d{3,}|v\d|latest|preview|exp|fast)(-\d\d)*)+$", "", key)


@cache
def _table() -> dict[str, list[str]]:
    with open(os.path.join(os.path.dirname(__file__), "models.tsv"), encoding="utf-8") as lines:
        return {name: row for name, *row in map(str.split, lines) if name != "#"}


def _by_name(name: str, key: str) -> Model | None:
    """What the name alone tells. A name with no version is taken for the newest."""
    numbers = re.match(r"\D*(\d{1,2})(?:-(\d)\b)?", key)
    version = (int(numbers[1]), int(numbers[2] or 0)) if numbers else _NEWEST
    if key.startswith("claude"):
        return _claude(name, key, version)
    if key.startswith("gemini"):
        return _gemini(name, _family(_GEMINI, key, version))
    family = next((family for start, family in _OPENAI if re.match(start, key)), None)
    if family is None:
        return None
    vocabulary = "cl100k_base" if re.match(r"gpt-3|gpt-4($|-(?![15]\b))", key) else "o200k_base"
    # No vocabulary is published for gpt-6 and later.
    return _plain(name, family)._replace(
        vocabulary=vocabulary,
        exact=version < (6, 0),
        drops_reasoning=family == "gpt-5.6" and version >= (6, 2),
    )


def _by_format(name: str, format: str | None) -> Model:
    if format == "anthropic":
        return _claude(name, "", _NEWEST)._replace(family="", vocabulary="claude-v3")
    return (_gemini if format == "gemini" else _plain)(name, "")._replace(exact=False)


def _family(rules: tuple[tuple[_Version, str, str], ...], key: str, version: _Version) -> str:
    return next(family for since, line, family in rules if version >= since and line in key)


def _claude(name: str, key: str, version: _Version) -> Model:
    family = _family(_CLAUDE, key, version)
    on_bedrock, on_vertex = "anthropic." in name, "@" in name
    return _plain(name, family)._replace(
        vocabulary="claude-v4.7" if version >= (4, 7) else "claude-v3",
        cache_write=1.25,
        cache_write_long=2.0,
        binds_thinking=version > (5, 0),
        max_request_bytes=(20 if on_bedrock else 30 if on_vertex else 32) * 1_000_000,
    )


def _gemini(name: str, family: str) -> Model:
    return _plain(name, family)._replace(vocabulary="gemini-estimate", exact=False)


def _plain(name: str, family: str) -> Model:
    return Model(
        name=name,
        input_limit=None,
        shared_window=None,
        vocabulary="o200k_base",
        exact=True,
        family=family,
        input_price=None,
        cache_read=0.1,
        cache_write=1.0,
        cache_write_long=1.0,
        price_tiers=(),
        binds_thinking=False,
        drops_reasoning=False,
        max_request_bytes=None,
    )
