"""The `stats` command: what the proxy has spent and saved."""

from datetime import date
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import click

from tokenweir import InvalidOption
from tokenweir.cli._stores import open_store, own_store, store_option
from tokenweir.cli._text import complain, console, print_json, table

_NAMES = "day", "model", "credential"
_HEADER = "Requests", "Tokens sent", "Tokens saved", "Cached", "Spent", "Saved"


def _since(ctx: click.Context, param: click.Parameter, text: str | None) -> date | None:
    from tokenweir._books import since_day

    try:
        return None if text is None else since_day(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a date or days, as 2026-12-31 or 7d") from None


@click.command()
@store_option("The proxy's SQLite file or Redis URL. Default: that of `tokenweir run`.")
@click.option(
    "--since", callback=_since, metavar="DAY", help="Such as 2026-12-31, or 7d for a week."
)
@click.option(
    "--by", multiple=True, type=click.Choice(_NAMES), help="The table's rows. Default: all three."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
def stats(store: str | None, since: date | None, by: tuple[str, ...], as_json: bool) -> None:
    """Show the dollars that the proxy spent on input, and saved."""
    from tokenweir._books import report
    from tokenweir.stores import MemoryStore

    place = store or str(own_store())
    exists = "://" in place or Path(place).exists()
    if store and not exists:
        raise InvalidOption(f"{place}: there is no such store")
    opened = open_store(place) if exists else MemoryStore()
    try:
        found = report(opened, since)
    except Exception as error:
        # Its message may quote the URL, and so a password.
        raise InvalidOption(f"--store: it cannot be read ({type(error).__name__})") from None
    if as_json:
        print_json(found)
    elif found["rows"]:
        _show(found, by or _NAMES)
    else:
        click.echo(f"No requests{f' since {since}' if since else ' yet'}.")
    for day in found["damaged_days"]:
        complain(f"the totals of {day} are damaged, and are left out")


def _show(found: dict[str, Any], by: tuple[str, ...]) -> None:
    def names(row: dict[str, Any]) -> list[str]:
        return [row[name] for name in by]

    rows, out = found["rows"], console()
    lines = [[*key, *_cells([*group])] for key, group in groupby(sorted(rows, key=names), names)]
    total = ["Total", *[""] * (len(by) - 1), *_cells(rows)]
    grid = table([*map(str.title, by), *_HEADER], [*lines, total], "l" * len(by))
    grid.rows[-1].style = "bold"
    out.print(grid)
    if unpriced := sum(row["requests"] for row in rows if row["dollars"] is None):
        out.print(f"Requests with no known price or usage, and so no dollars: {unpriced:,}")
    if tokens := found["shadow_tokens_saved"]:
        saved = filter(None, (f"{tokens:,} tokens", _dollars(found["shadow_dollars_saved"])))
        out.print(f"Shadow mode would have saved {' and '.join(saved)}.")


def _cells(rows: list[dict[str, Any]]) -> list[str]:
    def total(name: str) -> Any:
        known = [amount for amount in map(itemgetter(name), rows) if amount is not None]
        return sum(known) if known else None

    billed = total("tokens_billed")
    return [
        *(f"{total(name):,}" for name in ("requests", "tokens_sent", "tokens_saved")),
        f"{total('tokens_cached') / billed:.0%}" if billed else "",
        *(_dollars(total(name)) for name in ("dollars", "dollars_saved")),
    ]


def _dollars(amount: float | None) -> str:
    return "" if amount is None else f"{'-' * (round(amount, 2) < 0)}${abs(amount):,.2f}"
