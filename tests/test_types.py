"""The types that mirror a list elsewhere stay in step with it."""

import inspect
from typing import get_args

from tokenweir import ContextWindow, Format, WindowPool, _core
from tokenweir.pool import PoolOptions


def test_format_names_every_format():
    assert set(get_args(Format)) == set(_core.formats())


def test_pool_options_names_every_option():
    taken = {
        name for kind in (ContextWindow, WindowPool) for name in inspect.signature(kind).parameters
    }
    assert PoolOptions.__optional_keys__ == taken - {"format", "state", "options"}
