"""From paths to their conversations, whichever program wrote them, with each call once."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from tokenweir._checks import Format
from tokenweir._errors import InvalidLog, InvalidOption, InvalidRequest
from tokenweir.replay import _atif, _claude_code, _codex, _gemini_cli, _pi
from tokenweir.replay._joining import join, without_copies
from tokenweir.replay._log import FORMATS, Log
from tokenweir.replay._plain import Entry, PlainReader
from tokenweir.replay._records import EXPORT, HEAD_BYTES, Record, Source, decode, parse, read_bytes

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".traj", ".har")
#: Every log has one of these near its start.
_LOG_WORDS = re.compile(rb'"(role|parts|input|message|payload|sessionId|startedDateTime)"')
#: A smaller file is parsed whatever it holds, which tells more about what is wrong with it.
_SMALL_BYTES = 1 << 18


class NoRequests(InvalidLog):
    """The file holds no model call that a reader knows."""

    def __init__(self, name: str, detail: str = "") -> None:
        super().__init__(f"{name}: no model call found{detail}. {EXPORT}")


def find_logs(folder: str | os.PathLike[str]) -> list[Path]:
    """The JSON, JSON Lines, trajectory and HAR files under `folder`, packed or not."""
    paths = (
        path
        for path in Path(folder).rglob("*")
        if path.name.lower().removesuffix(".gz").endswith(_SUFFIXES) and path.is_file()
    )
    # A subagent's file may copy calls from its session's, which lies further up.
    return sorted(paths, key=lambda path: (len(path.parts), path))


def read_logs(path: str | os.PathLike[str], *, format: Format | None = None) -> list[Log]:
    """The conversations in a file or folder. Of one file, the main one comes before subagents.

    `format` is for plain requests or messages whose wire format cannot be told from them.

    Raises:
        InvalidLog: A file cannot be read, or there is no model call.
    """
    reader, logs = LogReader(format), []
    if not Path(path).is_dir():
        return reader.read(Path(path)) + reader.finish()
    for file in find_logs(path):
        try:
            logs += reader.read(file)
        except NoRequests:
            continue
    if not (logs := logs + reader.finish()):
        raise NoRequests(str(path))
    return logs


def parse_logs(data: bytes | bytearray, name: str, *, format: Format | None = None) -> list[Log]:
    """`read_logs` for a file's content that is already in memory."""
    reader = LogReader(format)
    return reader.parse(data, name) + reader.finish()


class LogReader:
    """Reads files one by one. A call that several of them hold is given once."""

    def __init__(self, format: Format | None = None) -> None:
        if format is not None and format not in FORMATS:
            raise InvalidOption(f"format must be one of {', '.join(FORMATS)}: {format!r}")
        #: How many calls were left out as copies.
        self.copies = 0
        self._plain = PlainReader(format)
        self._seen: set[object] = set()
        self._waiting: list[Entry] = []

    def read(self, source: Source, name: str | None = None) -> list[Log]:
        """The conversations that are whole. Requests wait for `finish`: a later file may go on.

        Raises:
            NoRequests: The file holds no model call.
            InvalidLog: It cannot be read.
        """
        name = name or str(source)
        return self.parse(read_bytes(source, name, lambda head: _check_head(head, name)), name)

    def parse(self, data: bytes | bytearray, name: str) -> list[Log]:
        """`read` for content that is already in memory."""
        _check_head(data[:HEAD_BYTES], name)
        values, cut_line = parse(decode(data, name, final=False), name)
        # A file that is one list stands for its items.
        is_list = len(values) == 1 and isinstance(values[0].value, list)
        records = values[0].items() if is_list else values
        notes = [f"Line {cut_line} is cut off, and was left out."] if cut_line else []
        logs = _native_logs(records, name)
        entries: list[Entry] = []
        if logs is None:
            entries, unused = self._plain.read(records)
            if unused:
                notes.append(
                    f"Records with no answered request were left out: {len(unused):,}, "
                    f"the first at {unused[0].place}."
                )
            is_whole = all(entry.is_run for entry in entries)
            logs = join(entries) if is_whole else []
            entries = [] if is_whole else entries
        if not (entries or any(log.steps or log.inherited for log in logs)):
            raise NoRequests(name, f"; line {cut_line} is cut off" if cut_line else "")
        if entries:
            entries[-1].notes = tuple(notes)
            self._waiting += entries
        return list(self._new_calls(replace(log, notes=(*log.notes, *notes)) for log in logs))

    def finish(self) -> list[Log]:
        """The conversations that were waiting."""
        entries, self._waiting = self._waiting, []
        distinct = without_copies(entries)
        self.copies += len(entries) - len(distinct)
        return list(self._new_calls(join(distinct)))

    def _new_calls(self, logs: Iterable[Log]) -> Iterator[Log]:
        for log in logs:
            # Mocks and redacted logs reuse ids, so a copy must also have the same size.
            keys = [
                (step.id, step.reported and step.reported.prompt) if step.id else None
                for step in log
            ]
            steps = [step for step, key in zip(log, keys, strict=True) if key not in self._seen]
            self._seen.update(filter(None, keys))
            inherited = log.inherited + len(log.steps) - len(steps)
            self.copies += inherited
            if steps:
                yield replace(log, steps=steps, inherited=inherited)


def _check_head(head: bytes | bytearray, name: str) -> None:
    if len(head) > _SMALL_BYTES and not _LOG_WORDS.search(head):
        decode(head, name, final=False)
        raise NoRequests(name)


def _native_logs(records: list[Record], name: str) -> list[Log] | None:
    values = [record.value for record in records if isinstance(record.value, dict)]
    for reader in _atif, _claude_code, _codex, _pi, _gemini_cli:
        if any(map(reader.recognises, values)):
            for record in records:
                if not isinstance(record.value, dict):
                    raise record.error("expected a JSON object")
            try:
                logs: list[Log] = reader.read(records, name)
            except InvalidRequest as error:
                raise InvalidLog(f"{name}: {error}") from None
            return logs
    return None
