"""Reads a provider's refusal of a request as too large, and learns from it."""

import re
from typing import NamedTuple

from tokenweir._conversation import Conversation
from tokenweir._errors import ContextOverflow

MOST_TRIES = 3
#: With no figure to go by, the limit is taken to be this share of what was refused.
_BLIND_STEP = 0.9
_BYTES_STEP = 0.8
_LONGEST_TEXT = 4000

_TOO_LONG = (
    r"prompt is too long|exceed context limit|context_length_exceeded|maximum context length is"
    r"|exceeds the context window|input tokens exceed the configured limit"
    r"|exceeds the available context size|input is too long|too many input tokens"
    r"|exceeds the maximum number of tokens allowed|maximum prompt length is"
    r"|longer than the model\\?'s context length"
)
#: Each finds one figure. The first match wins.
_LIMIT = (
    r"> (\d+)",
    r"(?:context length is|prompt length is|configured limit of) (\d+)",
    r"(?:tokens allowed|context length|context size) \(?(\d+)",
    r"n_ctx\W+(\d+)",
)
_PROMPT = (
    r"(\d+) (?:tokens >|\+ \d+ >|in (?:the messages|your prompt)|input tokens)",
    r"(?:resulted in|request contains|token count \(|input \(|request \() ?(\d+)",
    r"n_prompt_tokens\W+(\d+)",
)
_OUTPUT = (
    r"\+ (\d+) >",
    r"(\d+) (?:in the (?:completion|output)|for the completion|output tokens)",
)


class Refusal(NamedTuple):
    in_bytes: bool
    limit: int | None = None
    prompt: int | None = None
    #: What was taken off the window to give `limit`.
    output: int = 0


def _text(error: BaseException) -> str:
    # `httpx` errors keep the provider's words on the response; SDK errors have them in `str`.
    try:
        body = error.response.text  # type: ignore[attr-defined]
    except Exception:
        body = getattr(error, "body", None) or ""
    return f"{str(error)[:_LONGEST_TEXT]} {str(body)[:_LONGEST_TEXT]}".lower()


def _figure(patterns: tuple[str, ...], text: str) -> int | None:
    found = next(filter(None, (re.search(pattern, text) for pattern in patterns)), None)
    return int(found[1]) if found and len(found[1]) < 12 else None


def read_refusal(error: BaseException) -> Refusal | None:
    """`None` for any error but an overflow."""
    status, text = getattr(error, "status_code", None), _text(error)
    if status == 429 or isinstance(error, ContextOverflow):
        return None
    if re.search(_TOO_LONG, text):
        text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
        output, prompt = _figure(_OUTPUT, text) or 0, _figure(_PROMPT, text)
        limit = (_figure(_LIMIT, text) or 0) - output
        return Refusal(False, limit, prompt, output) if limit > 0 else Refusal(False, None, prompt)
    return Refusal(True) if status == 413 or "request_too_large" in text else None


def is_stale_thinking(error: BaseException) -> bool:
    return "bound to a different conversation" in _text(error)


def learn(conversation: Conversation, refusal: Refusal) -> None:
    """Changes the limits or the count so that the refused request no longer fits."""
    memory, gauge = conversation.memory, conversation.gauge
    if conversation.status.history_on_server:
        raise ContextOverflow("the history is too long, and the server holds it: compact it there")
    memory.refusals += 1
    if memory.refusals > MOST_TRIES:
        raise ContextOverflow(
            f"the provider still refuses the request as too large after {MOST_TRIES} tries "
            f"to shrink it; it is now {conversation.tokens:,} tokens by our count"
        )
    if memory.learned_for != conversation.model_name:
        memory.learned_tokens = memory.learned_bytes = None
        memory.learned_for = conversation.model_name or ""
    if refusal.in_bytes:
        memory.learned_bytes = int(conversation.status.bytes * _BYTES_STEP)
        figures = {"max_request_bytes": memory.learned_bytes}
        return conversation.report("limit_learned", "request_bytes", figures=figures)

    size = max(refusal.prompt or 0, conversation.tokens)
    memory.learned_output = refusal.output
    if refusal.limit is None:
        memory.learned_tokens = max(int(size * _BLIND_STEP), 1)
    else:
        memory.learned_tokens = refusal.limit
        if size <= refusal.limit:
            size = int(refusal.limit / _BLIND_STEP)
    if size > conversation.tokens:
        gauge.anchor(size, conversation.measured, stretched=True)
    figures = {"input_limit": memory.learned_tokens, "refused_tokens": size}
    return conversation.report("limit_learned", "refused", figures=figures)
