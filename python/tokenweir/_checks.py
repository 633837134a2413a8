"""Checks on arguments."""

import math
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Literal

from tokenweir import _core
from tokenweir._errors import InvalidOption, InvalidRequest
from tokenweir._policy import seconds

Format = Literal["anthropic", "openai-chat", "openai-responses", "gemini", "bedrock-converse"]
#: A vocabulary name, or any function from text to its number of tokens.
Tokenizer = str | Callable[[str], int]
#: Every input limit is below this.
LIMIT_BOUND = 2**40
BodyLike = bytes | bytearray | memoryview
#: A request as the core takes it.
Request = dict[str, Any] | _core.Body


def as_request(request: Mapping[str, Any]) -> dict[str, Any]:
    if type(request) is dict:
        return request
    if not isinstance(request, Mapping):
        raise InvalidRequest("request", f"must be a dict, not {type(request).__name__}")
    return dict(request)


def read_body(
    reader: _core.BodyReader, format: str, body: BodyLike, model: str | None
) -> _core.Body:
    if not isinstance(body, bytes | bytearray | memoryview):
        raise InvalidRequest("body", f"must be bytes, not {type(body).__name__}")
    require(isinstance(format, str), "format", "text", format)
    require(model is None or isinstance(model, str), "model", "text", model)
    return reader.read(format, bytes(body), model)


def checked_limit(limit: int | None) -> int | None:
    if limit is not None and (type(limit) is not int or not 0 < limit < LIMIT_BOUND):
        raise InvalidOption(f"input_limit must be a whole number above zero: {limit!r}")
    return limit


def require(holds: bool, name: str, wanted: str, value: object) -> None:
    if not holds:
        raise InvalidOption(f"{name} must be {wanted}, not {type(value).__name__}")


def checked_duration(name: str, duration: float | timedelta) -> float:
    value = seconds(duration)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise InvalidOption(f"{name} must be a timedelta or seconds, above zero: {duration!r}")
    return value


def checked_size(name: str, size: int) -> int:
    if type(size) is not int or size < 1:
        raise InvalidOption(f"{name} must be a whole number above zero: {size!r}")
    return size
