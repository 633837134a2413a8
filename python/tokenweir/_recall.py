"""The tool with which a model fetches what was cleared."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from tokenweir import _core
from tokenweir._checks import Format
from tokenweir._errors import InvalidOption, TokenweirError

NAME = "recall"
DESCRIPTION = (
    "Fetch the original of a tool result that was cleared, shortened or summarised, by the ref in "
    "its marker. Long results come in pages."
)
SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "ref": {"type": "string", "description": "The ref, such as r012345678901234."},
        "offset": {"type": "integer", "description": "The character to start at. Default 0."},
    },
    "required": ["ref"],
}
PAGE_CHARS = 12_000

#: A page of the original with this ref, from this offset on.
ReadPage = Callable[[str, int], str]


def recall_tool(format: Format) -> dict[str, Any]:
    """The definition to add to a request's tools."""
    return _core.tool_definition(format, NAME, DESCRIPTION, SCHEMA)


def page(text: str, offset: int, length: int) -> str:
    # Gemini sends every number as a float.
    if not isinstance(offset, int | float) or not 0 <= offset <= len(text):
        raise InvalidOption(f"offset must be a number from 0 to {len(text)}")
    if not isinstance(length, int) or length < 1:
        raise InvalidOption(f"length must be a whole number above zero: {length!r}")
    start, end = int(offset), int(offset) + length
    if end >= len(text):
        return text[start:]
    return f"{text[start:end]}\n[{len(text) - end} more chars; recall again with offset {end}]"


def look_up(read_page: ReadPage | None, arguments: str | Mapping[str, Any]) -> tuple[str, bool]:
    """A page of an original, or what to tell the model instead; and whether it failed."""
    if read_page is None:
        return "this conversation holds nothing to recall", True
    try:
        given = json.loads(arguments) if isinstance(arguments, str) else arguments
        return read_page(given["ref"], given.get("offset") or 0), False
    except TokenweirError as error:
        return str(error), True
    except (ValueError, TypeError, KeyError, RecursionError):
        return 'give the ref from a marker, as {"ref": "r012345678901234"}', True


def answer(format: str, call: Any, read_page: ReadPage) -> Any | None:
    name, arguments = _core.read_call(format, call) or (None, "")
    if name != NAME:
        return None
    return _core.tool_result(format, call, *look_up(read_page, arguments))
