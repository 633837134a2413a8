"""Files named on the command line, where `-` is standard input."""

import sys
from pathlib import Path

from tokenweir.replay._records import read_bytes, read_stream

STDIN = "-"


def read_input(path: str) -> tuple[str, bytearray]:
    """The name to show, and the content."""
    if path == STDIN:
        return "standard input", read_stream(sys.stdin.buffer, "standard input")
    return path, read_bytes(Path(path))
