"""Files named on the command line, where `-` is standard input."""

import sys
from pathlib import Path

from tokenweir.replay._records import Source, read_bytes

STDIN = "-"


def source_of(path: str) -> tuple[Source, str]:
    """What to read, and the name to show."""
    return (sys.stdin.buffer, "standard input") if path == STDIN else (Path(path), path)


def read_input(path: str) -> tuple[str, bytearray]:
    source, name = source_of(path)
    return name, read_bytes(source, name)
