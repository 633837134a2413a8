"""Recorded requests and logs, found through `TOKENWEIR_DATA`."""

import gzip
import json
import os
from pathlib import Path

import pytest

DATA = Path(os.environ["TOKENWEIR_DATA"]) if os.environ.get("TOKENWEIR_DATA") else None

needs_data = pytest.mark.skipif(DATA is None, reason="TOKENWEIR_DATA is not set")


def request_rows(name):
    with gzip.open(DATA / "requests" / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def log_paths():
    """The Claude Code and Codex logs, without subagents; empty when there is no data."""
    if DATA is None:
        return []
    folder = DATA / "transcripts"
    return sorted([*folder.glob("claude-code-*.jsonl.gz"), *folder.glob("codex-*.jsonl.gz")])
