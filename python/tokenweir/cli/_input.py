"""Files named on the command line, where `-` is standard input."""

import sys
from pathlib import Path
from typing import BinaryIO

STDIN = "-"


def source_of(path: str) -> tuple[Path | BinaryIO, str]:
    """What to read, and the name to show."""
    return (sys.stdin.buffer, "standard input") if path == STDIN else (Path(path), path)
