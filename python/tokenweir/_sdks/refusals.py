"""Reads a provider's refusal of a request as too large, whichever SDK raised it."""

import re
from typing import NamedTuple

from tokenweir._errors import ContextOverflow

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
