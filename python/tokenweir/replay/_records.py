"""JSON values from a file, each with its line. One loop reads JSON and JSON Lines alike."""

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

from tokenweir._errors import InvalidLog
from tokenweir.replay._log import Json

#: The most that a file may hold once unpacked.
MOST_BYTES = 1 << 30
#: Larger numbers are milliseconds: as seconds they would lie beyond the year 5000.
_MOST_SECONDS = 1e11
_MOST_TOKENS = 1 << 40
#: A file is read in pieces of this size, and the first shows whether it is a log.
HEAD_BYTES = 1 << 23
_TIME_KEYS = ("timestamp", "time", "created", "created_at")
_SPACE = re.compile(r"[\s\ufeff]*")

EXPORT = (
    "Replay reads Claude Code, Codex, Gemini CLI and pi logs, and SWE-agent, mini-swe-agent and "
    "tau-bench runs. From any other agent, export an ATIF trajectory, a HAR capture, or a line "
    'for each call: {"timestamp": ..., "request": ..., "response": ...}'
)

T = TypeVar("T")
Source = Path | BinaryIO


class Record(NamedTuple):
    file: str
    line: int
    value: Any
    #: The way to it, inside the JSON value that begins on that line.
    path: str = ""

    @property
    def place(self) -> str:
        return f"line {self.line}" + (f", {self.path.removeprefix('.')}" if self.path else "")

    def inside(self, step: str | int, value: Any) -> "Record":
        """For `value`, which its own holds under `step`."""
        more = f"[{step}]" if isinstance(step, int) else f".{step[:40]}"
        return Record(self.file, self.line, value, self.path + more)

    def items(self) -> list["Record"]:
        return [self.inside(at, value) for at, value in enumerate(self.value)]

    def error(self, cause: str) -> InvalidLog:
        return InvalidLog(f"{self.file}, {self.place}: {cause}")

    def need(self, holder: Json, key: str, kind: type[T]) -> T:
        value = holder.get(key)
        if not isinstance(value, kind):
            wanted = {dict: "an object", list: "a list"}.get(kind, "text")  # type: ignore[call-overload]
            raise self.error(f'"{key}" is missing or is not {wanted}')
        return value

    def maybe(self, holder: Json, key: str, kind: type[T]) -> T | None:
        return None if holder.get(key) is None else self.need(holder, key, kind)

    def objects(self, holder: Json, key: str) -> list[Json]:
        values = self.need(holder, key, list)
        if not all(isinstance(value, dict) for value in values):
            raise self.error(f'"{key}" holds something that is not an object')
        return values

    def each(self, key: str, *, is_needed: bool = True) -> list["Record"]:
        """The objects that its value lists under `key`."""
        is_absent = not is_needed and self.value.get(key) is None
        return self.inside(key, [] if is_absent else self.objects(self.value, key)).items()

    def usage(self, usage: Json | None, depth: int = 2) -> Json | None:
        """`usage` with its token counts checked, since one that is passed over skews the bill."""
        if not usage:
            return None
        checked = dict(usage)
        for key, value in usage.items():
            if key.endswith(("_tokens", "Tokens", "TokenCount")):
                checked[key] = self.tokens(usage, key)
            elif isinstance(value, dict) and depth:
                checked[key] = self.usage(value, depth - 1)
        return checked

    def tokens(self, usage: Json, key: str) -> int | None:
        value = usage.get(key)
        if value is None:
            return None
        if type(value) not in (int, float) or not 0 <= value < _MOST_TOKENS or value % 1:
            raise self.error(f'"{key}" is {str(value)[:40]!r}, not a whole number')
        return int(value)

    def time(self, holder: Json | None = None, keys: Sequence[str] = _TIME_KEYS) -> float | None:
        """Unix seconds, from ISO 8601 (UTC unless it says otherwise), seconds or milliseconds."""
        holder = self.value if holder is None else holder
        key = next((key for key in keys if holder.get(key) is not None), None)
        if key is None:
            return None
        value = holder[key]
        if type(value) in (int, float) and 0 <= value < _MOST_SECONDS * 1000:
            return float(value if value < _MOST_SECONDS else value / 1000)
        try:
            moment = datetime.fromisoformat(value)
        except (TypeError, ValueError):
            raise self.error(
                f'"{key}" is {str(value)[:40]!r}; write it as ISO 8601 or as Unix seconds'
            ) from None
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def read_bytes(
    source: Source, name: str, check_head: Callable[[bytearray], None] | None = None
) -> bytearray:
    """`check_head` sees the first piece, and may refuse the file before the rest is read."""
    data = bytearray()
    try:
        with _opened(source) as file:
            while chunk := file.read(HEAD_BYTES):
                data += chunk
                if check_head and len(data) == len(chunk):
                    check_head(data)
                if len(data) > MOST_BYTES:
                    raise InvalidLog(f"{name}: it holds more than {MOST_BYTES:,} bytes")
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidLog(f"{name}: {getattr(error, 'strerror', None) or error}") from None
    return data


def _opened(source: Source) -> AbstractContextManager[BinaryIO | gzip.GzipFile]:
    if not isinstance(source, Path):
        return nullcontext(source)
    return gzip.open(source) if source.suffix.lower() == ".gz" else source.open("rb")


def read_text(source: Source, name: str) -> str:
    """A file's text, unpacked if its name ends in `.gz`."""
    return decode(read_bytes(source, name), name)


def decode(data: bytes | bytearray, name: str, *, final: bool = True) -> str:
    """Without `final`, a character that the end cuts in two is left out."""
    try:
        return codecs.getincrementaldecoder("utf-8-sig")().decode(data, final)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidLog(f"{name}, line {line}: not UTF-8 text; save the file as UTF-8") from None


def parse(text: str, name: str) -> tuple[list[Record], int | None]:
    """The values in `text`, and the number of its last line if that was cut off."""
    records: list[Record] = []
    read_value = json.JSONDecoder().raw_decode
    line, start, end = 1, 0, 0
    while True:
        space = _SPACE.match(text, end)
        assert space is not None
        if space.end() == len(text):
            return records, None
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = read_value(text, start)
        except RecursionError:
            raise InvalidLog(f"{name}, line {line}: the JSON is nested too deeply") from None
        except json.JSONDecodeError as error:
            rest = text[start:].rstrip()
            stops_short = not text.endswith("\n") or error.pos >= start + len(rest)
            if records and rest[0] == "{" and "\n" not in rest and stops_short:
                return records, line
            # In JSON Lines a line that stops short is noticed only on the next one.
            place = f"line {line}" if records else f"line {error.lineno}, column {error.colno}"
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise InvalidLog(f"{name}, {place}: not valid JSON ({cause})") from None
        except ValueError:
            raise InvalidLog(f"{name}, line {line}: a number has too many digits") from None
        records.append(Record(name, line, value))
        if len(records) > 1 and not isinstance(value, dict | list):
            raise records[-1].error("expected a JSON object")
