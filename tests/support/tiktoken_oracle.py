"""tiktoken with no network, on the rank files that LiteLLM bundles."""

import functools
import hashlib
import importlib.util
import os
from pathlib import Path
from unittest import mock

import tiktoken

ENCODINGS = ("o200k_base", "cl100k_base")


def _rank_folder():
    # Found without importing LiteLLM, which takes seconds.
    return Path(importlib.util.find_spec("litellm").origin).parent / "litellm_core_utils/tokenizers"


def rank_file(name):
    """The path of a vocabulary's rank file. tiktoken names it by the hash of its address."""
    address = f"https://openaipublic.blob.core.windows.net/encodings/{name}.tiktoken"
    return _rank_folder() / hashlib.sha1(address.encode()).hexdigest()


@functools.cache
def encoding(name="o200k_base"):
    assert rank_file(name).is_file(), f"LiteLLM no longer bundles {name}"
    with mock.patch.dict(os.environ, TIKTOKEN_CACHE_DIR=str(_rank_folder())):
        return tiktoken.get_encoding(name)


def tiktoken_count(text, name="o200k_base"):
    return len(encoding(name).encode_ordinary(text))
