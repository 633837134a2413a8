"""The store that a command names."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tokenweir import InvalidOption

if TYPE_CHECKING:
    from tokenweir.stores import Store


def store_option(help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        "--store", envvar="TOKENWEIR_STORE", show_envvar=True, metavar="FILE|URL", help=help
    )


def own_store() -> Path:
    """The user's own, for `run` and `stats`."""
    from platformdirs import user_data_path

    return user_data_path("tokenweir", appauthor=False) / "state.db"


def open_store(place: str) -> "Store":
    from tokenweir.stores import RedisStore, SQLiteStore

    if "://" in place:
        try:
            return RedisStore(place)
        except ModuleNotFoundError:
            raise InvalidOption("a Redis store needs the extra `redis`") from None
    store = SQLiteStore(place)
    try:
        store.read([])
    except Exception as error:
        raise InvalidOption(f"{place}: it cannot be used as a SQLite store ({error})") from None
    return store
