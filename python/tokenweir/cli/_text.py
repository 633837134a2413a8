"""Words and numbers for the terminal and the page."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

#: Output for a file or a pipe is not squeezed into 80 columns.
_PIPE_WIDTH = 160

T = TypeVar("T")


def inert(text: str) -> str:
    """Spells out control characters, so that no text can steer a terminal or reorder a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def complain(message: str) -> None:
    print(f"tokenweir: {inert(message)}", file=sys.stderr)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value))


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    if minutes < 120:
        return f"{minutes} min"
    return f"{minutes / 60:.1f} h" if minutes < 48 * 60 else f"{minutes / 1440:.1f} days"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def console() -> "Console":
    from rich.console import Console

    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    return Console(markup=False, emoji=False, highlight=False, width=width)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str = "") -> "Table":
    """`align` has `l` or `r` for each column; by default all but the first go right."""
    from rich import box
    from rich.table import Table

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title, side in zip(header, (align or "l").ljust(len(header), "r"), strict=True):
        grid.add_column(inert(title), justify="left" if side == "l" else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(inert, row))
    return grid


def with_progress(items: Sequence[T], label: str) -> Iterable[T]:
    """Shows a bar while `items` are gone through, if standard error is a terminal."""
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, label, console=Console(stderr=True), transient=True)
