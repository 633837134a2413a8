"""The blocks of a prompt in the order that the cache sees them: their sizes and breakpoints."""

from typing import Any

from tokenweir.testing._exchange import Json, Refused
from tokenweir.testing._formats.anthropic.rules import as_blocks
from tokenweir.testing._formats.anthropic.signatures import THINKING
from tokenweir.testing._prompt import FILE_TOKENS, Prompt
from tokenweir.testing._wire import bare

_MOST_BREAKPOINTS = 4
_LIFETIMES = {"5m": 300, "1h": 3600}
_MESSAGE, _ARGUMENT, _RESULT, _THOUGHT, _DOCUMENT = 3, 16, 6, 6, 30
_BUILT_IN_TOOL, _BASH_TOOL = 800, 250


def _lifetimes(holder: Json) -> list[int]:
    """Of the breakpoints on a block and inside it."""
    inner = holder.get("content")
    holders = [*(inner if isinstance(inner, list) else ()), holder]
    marks = (each["cache_control"] for each in holders if each.get("cache_control"))
    return [_LIFETIMES[mark.get("ttl") or "5m"] for mark in marks]


def check_breakpoints(body: Json, messages: list[Json]) -> None:
    blocks = [*(body.get("tools") or ()), *as_blocks(body.get("system"))]
    blocks += [block for message in messages for block in message["content"]]
    if any(block.get("type") in THINKING and block.get("cache_control") for block in blocks):
        raise Refused("thinking.cache_control: Extra inputs are not permitted")
    lifetimes = [each for block in blocks for each in _lifetimes(block)]
    automatic, on_last = _lifetimes(body), _lifetimes(blocks[-1])[-1:] if blocks else []
    if automatic and on_last and automatic != on_last:
        raise Refused("cache_control: its ttl differs from that on the last block.")
    lifetimes += [] if on_last else automatic
    if len(lifetimes) > _MOST_BREAKPOINTS:
        raise Refused(f"At most {_MOST_BREAKPOINTS} blocks may have cache_control.")
    if lifetimes != sorted(lifetimes, reverse=True):
        raise Refused("A ttl='1h' cache_control block must not come after a ttl='5m' one.")


def lay_out(prompt: Prompt) -> Prompt:
    """Adds the tools, the system prompt and the messages of `prompt.body`."""

    def add(place: Any, block: Json, tokens: int) -> None:
        prompt.add((place, bare(block)), tokens, max(_lifetimes(block), default=None))

    body, messages = prompt.body, prompt.body["messages"]
    for at, tool in enumerate(body.get("tools") or ()):
        add("tools", tool, _tool_tokens(prompt, tool) + (0 if at else prompt.facts.tool_preamble))
    for block in as_blocks(body.get("system")):
        add("system", block, tokens_of(prompt, block))

    # A change to either of these loses the cached messages, and nothing before them.
    choice = bare(body.get("tool_choice") or {"type": "auto"})
    settings = choice, (body.get("thinking") or {}).get("budget_tokens")
    asks = (at for at, message in enumerate(messages) if _is_ask(message))
    first_kept = 0 if prompt.facts.keeps_reasoning else max(asks, default=0)
    for at, message in enumerate(messages):
        kept = (b for b in message["content"] if at >= first_kept or b["type"] not in THINKING)
        for place, block in enumerate(kept):
            tokens = tokens_of(prompt, block) + (0 if place else _MESSAGE)
            add((message["role"], settings), block, tokens)
    for lifetime in _lifetimes(body) if prompt.blocks else ():
        prompt.blocks[-1] = prompt.blocks[-1]._replace(lifetime=lifetime)
    return prompt


def _is_ask(message: Json) -> bool:
    return message["role"] == "user" and any(b["type"] != "tool_result" for b in message["content"])


def _tool_tokens(prompt: Prompt, tool: Json) -> int:
    if tool.get("defer_loading"):
        return 0
    if "input_schema" not in tool:
        return _BASH_TOOL if tool["type"].startswith("bash") else _BUILT_IN_TOOL
    return 10 + prompt.text({k: tool.get(k) for k in ("name", "description", "input_schema")})


def tokens_of(prompt: Prompt, block: Json) -> int:
    kind, source = block["type"], block.get("source")
    if kind == "text":
        return prompt.text(block["text"])
    if kind == "thinking":
        return _THOUGHT + prompt.text(block["thinking"])
    if kind == "redacted_thinking":
        return _THOUGHT + len(block["data"]) // 8
    if kind == "tool_use":
        fields = block["input"].items()
        arguments = sum(_ARGUMENT + prompt.text(key) + prompt.text(value) for key, value in fields)
        return prompt.facts.call_tokens + prompt.text(block["name"]) + arguments
    if kind in ("tool_result", "search_result", "compaction"):
        return _RESULT + sum(tokens_of(prompt, each) for each in as_blocks(block.get("content")))
    if kind == "image":
        return prompt.image(block["source"].get("data"))
    if not isinstance(source, dict):
        return prompt.text(bare(block))
    if kind != "document":
        return FILE_TOKENS
    if source["type"] in ("text", "content"):
        inner = as_blocks(source.get("data") or source.get("content"))
        return _DOCUMENT + sum(tokens_of(prompt, each) for each in inner)
    return _DOCUMENT + prompt.pdf(source.get("data"))
