"""From a path to its conversations, whichever program wrote it."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tokenweir._errors import InvalidLog, InvalidOption
from tokenweir.replay import _claude_code, _codex, _pi, _plain
from tokenweir.replay._log import HISTORY_KEYS, Log
from tokenweir.replay._records import Record, decode, parse, read_bytes

_SUFFIXES = (".jsonl", ".ndjson", ".json")


class NoRequests(InvalidLog):
    """The file is sound, and holds no model call that a reader knows."""


def find_logs(folder: str | os.PathLike[str]) -> list[Path]:
    """The JSON and JSON Lines files under `folder`, packed or not."""
    return sorted(
        path
        for path in Path(folder).rglob("*")
        if path.name.lower().removesuffix(".gz").endswith(_SUFFIXES) and path.is_file()
    )


def read_logs(path: str | os.PathLike[str], *, format: str | None = None) -> list[Log]:
    """The conversations in one file: the main one first, then any subagents.

    `format` is for plain requests or messages whose wire format cannot be told from them.

    Raises:
        InvalidLog: The file cannot be read, or holds no model call.
    """
    return parse_logs(read_bytes(Path(path)), str(path), format=format)


def parse_logs(data: bytes | bytearray, name: str, *, format: str | None = None) -> list[Log]:
    """`read_logs` for content that is already in memory."""
    if format is not None and format not in HISTORY_KEYS:
        raise InvalidOption(f"format must be one of {', '.join(HISTORY_KEYS)}: {format!r}")
    values, cut_line = parse(decode(data, name, final=False), name)
    notes = (f"Line {cut_line} is cut off, and was left out.",) if cut_line else ()
    logs = [log for log in _read(list(_flattened(values)), name, format) if log.steps]
    if not logs:
        cut = f"; line {cut_line} is cut off" if cut_line else ""
        raise NoRequests(
            f"{name}: no model call found{cut}. Expected a Claude Code, Codex or pi log, "
            "or JSON requests or messages"
        )
    return [replace(log, notes=log.notes + notes) for log in logs]


def _flattened(records: list[Record]) -> Iterable[Record]:
    for record in records:
        if isinstance(record.value, list):
            yield from (record._replace(value=value) for value in record.value)
        else:
            yield record


def _read(records: list[Record], name: str, format: str | None) -> list[Log]:
    values = [record.value for record in records if isinstance(record.value, dict)]
    for reader in _claude_code, _codex, _pi:
        if any(map(reader.recognises, values)):
            for record in records:
                if not isinstance(record.value, dict):
                    raise record.error("expected a JSON object")
            logs: list[Log] = reader.read(records, name)
            return logs
    return _plain.read(records, name, format) if any(map(_plain.recognises, values)) else []
