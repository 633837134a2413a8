"""Turns a Hugging Face tokenizer into a plain counting function."""

from collections.abc import Callable
from copy import deepcopy
from functools import lru_cache
from typing import Any, Protocol

from tokenweir._checks import Tokenizer


class HuggingFaceTokenizer(Protocol):
    """A tokenizer of the `tokenizers` or the `transformers` package."""

    @property
    def encode(self) -> Callable[..., Any]: ...


AnyTokenizer = Tokenizer | HuggingFaceTokenizer


def plain_tokenizer(tokenizer: Any) -> Tokenizer | None:
    """Anything but a Hugging Face tokenizer is left for the core to check."""
    if hasattr(tokenizer, "no_truncation"):
        whole = _unbounded(tokenizer) if tokenizer.truncation or tokenizer.padding else tokenizer
        return _counter(whole)
    if hasattr(tokenizer, "convert_tokens_to_ids"):
        # It would warn of text that is longer than its model takes.
        return _counter(tokenizer, verbose=False)
    return tokenizer  # type: ignore[no-any-return]


def _counter(tokenizer: HuggingFaceTokenizer, **options: bool) -> Callable[[str], int]:
    def count(text: str) -> int:
        # They refuse a lone surrogate.
        valid = text.encode(errors="replace").decode()
        return len(tokenizer.encode(valid, add_special_tokens=False, **options))

    return count


@lru_cache(maxsize=8)
def _unbounded(tokenizer: Any) -> Any:
    """A copy that neither truncates nor pads. Copying is slow, and a pool makes many windows."""
    copy = deepcopy(tokenizer)
    copy.no_truncation()
    copy.no_padding()
    return copy
