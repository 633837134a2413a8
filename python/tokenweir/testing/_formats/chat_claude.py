"""Claude behind Chat Completions: a gateway hands `cache_control` on, and nothing else caches."""

from tokenweir.testing import _markers
from tokenweir.testing._exchange import Json, Received
from tokenweir.testing._prompt import Prompt


def _parts(message: Json) -> list[Json]:
    content = message.get("content")
    return content if isinstance(content, list) else []


def _mark(prompt: Prompt, at: int, *holders: Json) -> None:
    if lifetime := _markers.lifetime_of(*holders):
        prompt.blocks[at] = prompt.blocks[at]._replace(lifetime=lifetime)


def mark_message(prompt: Prompt, message: Json, start: int) -> None:
    """Of the message that was added last, whose blocks begin at `start`."""
    for at, part in enumerate(_parts(message), start):
        _mark(prompt, at, part)
    calls = message.get("tool_calls") or ()
    for at, call in enumerate(calls, -len(calls)):
        _mark(prompt, at, call)
    # LiteLLM moves a message's own marker to its last block.
    _mark(prompt, -1, {**message, "content": None})


def mark_request(prompt: Prompt) -> None:
    """Checks the markers as a whole, and applies those outside the messages."""
    body, blocks = prompt.body, prompt.blocks
    tools = body.get("tools") or []
    holders = [*tools]
    for message in body["messages"]:
        holders += [*_parts(message), *(message.get("tool_calls") or ())]
        if message.get("cache_control") or isinstance(message.get("content"), str):
            holders.append({**message, "content": None})
    _markers.check(body, holders)
    _mark(prompt, 0, *tools)
    _markers.mark_last(body, blocks)
    # A change of these loses the cached messages, and nothing before them.
    settings = body.get("tool_choice") or "auto", body.get("thinking"), body.get("reasoning")
    for at, block in enumerate(blocks):
        if block.kind != "system":
            blocks[at] = block._replace(content=(settings, block.content))
            break


def usage(received: Received, plain: Json) -> Json:
    """OpenRouter, whose names begin with the maker, adds nothing. LiteLLM adds the lifetimes."""
    if received.model.startswith("anthropic/"):
        return plain
    written, lives = received.cache_write, _markers.writes(received)
    details = {"cache_creation_tokens": written, "cache_creation_token_details": lives}
    return {
        **plain,
        "prompt_tokens_details": plain["prompt_tokens_details"] | details,
        "cache_read_input_tokens": received.cache_read,
        "cache_creation_input_tokens": written,
    }
