"""How a framework's messages are shown to a window, and how the window's edits are read back.

An adapter describes a message with Anthropic's content blocks. Claude gets those as they are, and
any other model gets them as Chat messages.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from tokenweir._checks import Format
from tokenweir._errors import InvalidOption
from tokenweir._model_names import canonical

Json = dict[str, Any]
#: A role and its blocks. It becomes one wire message, so a tool result is a turn of its own.
Turn = tuple[Literal["system", "user", "assistant"], list[Json]]

ANTHROPIC: Format = "anthropic"
CHAT: Format = "openai-chat"
THINKING = ("thinking", "redacted_thinking")
#: Anthropic's parameters that bear on the count, the cache or the edits.
SETTINGS = ("thinking", "cache_control", "context_management", "mcp_servers")
_PLACES = ("url", "image_url", "file_data", "file_url")


@lru_cache(maxsize=256)
def format_for(model: str) -> Format:
    return ANTHROPIC if canonical(model).startswith("claude") else CHAT


def bare_name(model: str) -> str:
    """Without LiteLLM's prefix, for a summariser that goes straight to the provider."""
    return model.removeprefix("anthropic/").removeprefix("openai/")


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def data(value: Any) -> Json:
    """Something that is only counted, as its JSON. A summary quotes it as nobody's words."""
    words = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return {"type": "data", "text": words}


def thinking(words: str | None, signature: str | None) -> Json:
    return {"type": "thinking", "thinking": words or "", "signature": signature or ""}


def call(id: str, name: str, arguments: Any) -> Json:
    """`arguments` is a dict or JSON text."""
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def _parsed(block: Json) -> Json:
    """Anthropic takes a call's arguments only as a dict, whatever a model made of them."""
    if block["type"] != "tool_use" or isinstance(arguments := block["input"], dict):
        return block
    with suppress(ValueError, TypeError, RecursionError):
        arguments = json.loads(arguments)
    return {**block, "input": arguments if isinstance(arguments, dict) else {"input": arguments}}


def result(id: str, content: str | list[Json], is_error: bool = False) -> Json:
    return {"type": "tool_result", "tool_use_id": id, "content": content, "is_error": is_error}


def media(is_image: bool, *, url: str = "", base64: str = "", mime: str = "") -> Json:
    """With neither `url` nor `base64`, it is a file that the provider holds."""
    if url.startswith("data:"):
        header, _, base64 = url.partition(",")
        mime = header.removeprefix("data:").partition(";")[0]
    if base64:
        source = {"type": "base64", "media_type": mime, "data": base64}
    else:
        source = {"type": "url", "url": url} if url else {"type": "file", "file_id": "remote"}
    return {"type": "image" if is_image else "document", "source": source}


def tool(format: str, name: str, description: str | None, schema: Any) -> Json:
    named = {"name": name, "description": description or ""}
    if format == ANTHROPIC:
        return {**named, "input_schema": schema}
    return {"type": "function", "function": {**named, "parameters": schema}}


def any_tool(format: str, given: Json) -> Json:
    """A definition in OpenAI's or Anthropic's spelling. A provider's own tool stays as it is."""
    body = given.get("function") or given
    schema = body.get("parameters", body.get("input_schema"))
    if given.get("defer_loading") or (schema is None and body is given):
        return given if format == ANTHROPIC else {"type": given.get("type", "deferred")}
    return tool(format, body["name"], body.get("description"), schema or {"type": "object"})


def message(format: str, turn: Turn) -> Json:
    role, blocks = turn
    if format == ANTHROPIC:
        return {"role": role, "content": list(map(_parsed, blocks))}
    if role == "assistant":
        return _chat_reply(blocks)
    if len(blocks) == 1 and blocks[0]["type"] == "tool_result":
        content = blocks[0].get("content", "")
        content = content if isinstance(content, str) else list(map(_chat_part, content))
        return {"role": "tool", "tool_call_id": blocks[0]["tool_use_id"], "content": content}
    return {"role": role, "content": list(map(_chat_part, blocks))}


def _chat_reply(blocks: list[Json]) -> Json:
    reply: Json = {"role": "assistant", "content": []}
    for block in blocks:
        if block["type"] == "tool_use":
            function = {"name": block["name"], "arguments": arguments_text(block["input"])}
            entry = {"id": block["id"], "type": "function", "function": function}
            reply.setdefault("tool_calls", []).append(entry)
        elif block["type"] not in THINKING:
            reply["content"].append(_chat_part(block))
        elif block.get("thinking"):
            reply["reasoning_content"] = reply.get("reasoning_content", "") + block["thinking"]
    reply["content"] = reply["content"] or ""
    return reply


def _chat_part(block: Json) -> Json:
    if block["type"] not in ("image", "document"):
        return block if block["type"] in ("text", "data") else data(block)
    source = block["source"]
    inline = "data" in source and f"data:{source.get('media_type')};base64,{source['data']}"
    if block["type"] == "image":
        return {"type": "image_url", "image_url": {"url": inline or source.get("url", "remote")}}
    return {"type": "file", "file": {"file_data": inline} if inline else {"file_id": "remote"}}


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode


def arguments_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else _encode(arguments)


def usage(
    format: str,
    prompt: int,
    output: int,
    *,
    cache_read: int = 0,
    cache_write: int = 0,
    cache_write_1h: int = 0,
    reasoning: int | None = None,
    server_tools: bool = False,
) -> Json | None:
    """`prompt` includes what was cached, and `cache_write` includes `cache_write_1h`."""
    if not prompt:
        return None
    if format != ANTHROPIC:
        return {
            "prompt_tokens": prompt,
            "completion_tokens": output,
            "prompt_tokens_details": {"cached_tokens": cache_read},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        }
    return {
        "input_tokens": prompt - cache_read - cache_write,
        "output_tokens": output,
        "cache_read_input_tokens": cache_read,
        "cache_creation_input_tokens": cache_write,
        "cache_creation": {"ephemeral_1h_input_tokens": cache_write_1h},
        "output_tokens_details": {"thinking_tokens": reasoning or None},
        # With server tools the figures are sums over several prompts.
        "server_tool_use": {"requests": int(server_tools)},
    }


@dataclass(slots=True)
class Revision:
    """What a window changed in one turn."""

    #: By call id.
    results: dict[str, str] = field(default_factory=dict)
    arguments: dict[str, Json] = field(default_factory=dict)
    #: The text that replaces a user's attachment, by its place among the turn's blocks.
    media: dict[int, str] = field(default_factory=dict)
    without_thinking: bool = False


def revision(wire: Json, sent: Json) -> Revision:
    """An edited copy shares every part that the edit left alone."""
    found = Revision()
    if wire["role"] == "tool":
        if sent is not wire:
            found.results[wire["tool_call_id"]] = _words(sent["content"])
        return found
    for _, entry in _replaced(wire.get("tool_calls", ()), sent.get("tool_calls", ())):
        found.arguments[entry["id"]] = json.loads(entry["function"]["arguments"])
    blocks = wire["content"]
    if len(sent["content"]) < len(blocks):
        found.without_thinking = True
        blocks = [block for block in blocks if block["type"] not in THINKING]
    for at, block in _replaced(blocks, sent["content"]):
        if block["type"] == "tool_result":
            found.results[block["tool_use_id"]] = _words(block["content"])
        elif block["type"] == "tool_use":
            found.arguments[block["id"]] = block["input"]
        else:
            found.media[at] = block["text"]
    return found


def _replaced(old: Sequence[Json], new: Sequence[Json]) -> Iterable[tuple[int, Json]]:
    return ((at, each) for at, each in enumerate(new) if each is not old[at])


def _words(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else content[0]["text"]


def summary_text(sent: Json) -> str:
    content = sent.get("content")
    if not isinstance(content, str):
        raise InvalidOption("an adapter needs a summarizer whose summary is text")
    return content


def in_place_of(content: Any, words: str) -> str | list[Json]:
    """`words` as a result's content, with the cache marker that `content` had."""
    blocks: list[Any] = content if isinstance(content, list) else []
    for block in reversed(blocks):
        if isinstance(block, dict) and block.get("cache_control"):
            return [{**text(words), "cache_control": block["cache_control"]}]
    return words


def chat_block(part: Json) -> Json:
    """A part of a Chat or Responses message."""
    kind = part["type"]
    if kind in ("text", "input_text", "output_text"):
        return text(part["text"])
    if kind not in ("image_url", "input_image", "file", "input_file"):
        return part if kind in (*THINKING, "image", "document") else data(part)
    body = part.get(kind, part)
    url = body if isinstance(body, str) else next(filter(None, map(body.get, _PLACES)), "")
    return media("image" in kind, url=url)


def chat_blocks(content: str | list[Json] | None) -> list[Json]:
    if isinstance(content, str | None):
        return [text(content)] if content else []
    return [text(part) if isinstance(part, str) else chat_block(part) for part in content]


def with_media(parts: Sequence[Any], revision: Revision, make: Callable[[str], Any]) -> list[Any]:
    """`parts`, one for each block of the turn, with `make(text)` for each dropped attachment."""
    texts = revision.media
    return [make(texts[at]) if at in texts else part for at, part in enumerate(parts)]
