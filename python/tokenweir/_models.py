"""What we know about each model."""

import re
from functools import lru_cache
from typing import NamedTuple

from tokenweir._errors import UnknownModel

VOCABULARIES = ("o200k_base", "cl100k_base", "claude-v3", "claude-v4.7")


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
    #: An edit to the history invalidates the thinking after it.
    binds_thinking: bool
    #: The provider's cap on the size of a request body.
    max_request_bytes: int | None


@lru_cache(maxsize=256)
def lookup(name: str, format: str | None = None) -> Model:
    """The entry for `name`. An unknown name gets no input limit, and guesses for the rest."""
    if claude := re.search(r"claude-(?:([a-z]+)-)?(\d)(?:[-.](\d)(?!\d))?", name):
        version = (int(claude[2]), int(claude[3] or 0))
        vocabulary = "claude-v4.7" if version >= (4, 7) else "claude-v3"
        limit = 1_000_000 if version >= (4, 6) else 200_000
        binds = version > (5, 0)
        return Model(name, limit, None, vocabulary, True, "", 3, 0.1, 1.25, 2, binds, 32_000_000)
    limits = {"gpt-4o": 128_000, "gpt-4.1": 1_047_576, "gpt-5.6": 922_000, "gpt-6": 922_000}
    limits |= {"gpt-5.4": 922_000, "gpt-5.5": 922_000, "gpt-5": 272_000, "gemini": 1_048_576}
    known = next((limit for prefix, limit in limits.items() if prefix in name), None)
    return Model(name, known, None, "o200k_base", "gpt" in name, "", None, 0.1, 1, 1, False, None)


def vocabulary_of(name: str) -> str:
    """The vocabulary to count with, for a model name or a vocabulary name."""
    if name in VOCABULARIES:
        return name
    model = lookup(name)
    if model.input_limit is None:
        raise UnknownModel(
            f"unknown model {name!r}; pass a known model or one of {', '.join(VOCABULARIES)}"
        )
    return model.vocabulary
