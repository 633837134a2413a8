"""Reads a window's edits to a wire message, and helps to make them in a framework's own."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tokenweir.integrations import _wire
from tokenweir.integrations._wire import THINKING, Json

#: A result's new content: text, or texts and the places of the attachments that stay.
NewContent = str | list[str | int]

_ACKNOWLEDGEMENT = "safety_acknowledgement"
#: Gemini refuses the result of a computer action without these.
_COMPUTER_KEYS = ("url", "current_url", _ACKNOWLEDGEMENT)


@dataclass(slots=True)
class Revision:
    """What a window changed in one message."""

    #: By call id.
    results: dict[str, NewContent] = field(default_factory=dict)
    arguments: dict[str, Json] = field(default_factory=dict)
    #: The text that replaces a user's attachment, by its place among the message's blocks.
    media: dict[int, str] = field(default_factory=dict)
    without_thinking: bool = False
    without_citations: bool = False


def read_revision(wire: Json, planned: Json | None) -> Revision | None:
    """An edited copy shares every part that the edit left alone."""
    if planned is None:
        return None
    found = Revision()
    if planned is wire:
        return found
    if wire["role"] == "tool":
        found.results[wire["tool_call_id"]] = _chat_result(wire["content"], planned["content"])
        return found
    for old, new in zip(wire.get("tool_calls", ()), planned.get("tool_calls", ()), strict=True):
        if new is not old:
            found.arguments[new["id"]] = json.loads(new["function"]["arguments"])
    blocks = wire["content"]
    if len(planned["content"]) < len(blocks):
        found.without_thinking = True
        blocks = [block for block in blocks if block["type"] not in THINKING]
    for at, new in enumerate(planned["content"]):
        if new is (old := blocks[at]):
            continue
        if new["type"] == "tool_result":
            found.results[new["tool_use_id"]] = _new_content(old["content"], new["content"])
        elif new["type"] == "tool_use":
            found.arguments[new["id"]] = new["input"]
        elif old["type"] == "text":
            found.without_citations = True
        else:
            found.media[at] = new["text"]
    return found


def _new_content(old: str | list[Json], new: str | list[Json]) -> NewContent:
    if isinstance(new, str):
        return new
    places = {id(block): at for at, block in enumerate(old) if isinstance(block, dict)}
    kept: list[Any] = [
        block["text"] if block["type"] == "text" else places[id(block)] for block in new
    ]
    return kept if len(kept) > 1 else str(kept[0])


def _chat_result(old: str | list[Json], words: str) -> str:
    texts = [old] if isinstance(old, str) else [part.get("text") for part in old]
    has_screenshot = None in texts
    for text in texts:
        if text and text[0] == "{" and (has_screenshot or _ACKNOWLEDGEMENT in text):
            with suppress(ValueError, RecursionError):
                fields = json.loads(text)
                kept = {key: fields[key] for key in _COMPUTER_KEYS if key in fields}
                if _ACKNOWLEDGEMENT in kept or (kept and has_screenshot):
                    return _wire.arguments_text({"output": words, **kept})
    return words


def new_parts(parts: Sequence[Any], new: list[str | int], make: Callable[[str], Any]) -> list[Any]:
    """`parts` has one for each block of the old result, and `make` gives a part for a text."""
    return [make(each) if isinstance(each, str) else parts[each] for each in new]


def new_blocks(old: Any, new: NewContent) -> str | list[Json]:
    """For a result whose parts are dicts. It keeps its cache breakpoint."""
    content = new if isinstance(new, str) else new_parts(old, new, _wire.text)
    if isinstance(old, list) and (marker := _wire.last_breakpoint(old)):
        blocks = [_wire.text(content)] if isinstance(content, str) else content
        return blocks if _wire.last_breakpoint(blocks) else _wire.with_breakpoint(blocks, marker)
    return content


def with_media(
    parts: Sequence[Any],
    revision: Revision,
    make: Callable[[str], Any],
    is_cache_point: Callable[[Any], bool] = lambda _: False,
) -> list[Any]:
    """`parts` with `make(text)` for each dropped attachment. A cache point is no block."""
    revised = list(parts)
    places = [at for at, part in enumerate(parts) if not is_cache_point(part)]
    for block, text in revision.media.items():
        revised[places[block]] = _wire.marked_like(parts[places[block]], make(text))
    return revised
