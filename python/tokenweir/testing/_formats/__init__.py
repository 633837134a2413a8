"""One module a format, with both sides of it."""

from tokenweir import InvalidOption
from tokenweir.testing._formats.anthropic.service import Anthropic
from tokenweir.testing._formats.bedrock_converse import Converse
from tokenweir.testing._formats.gemini import Gemini
from tokenweir.testing._formats.openai_chat import OpenAiChat
from tokenweir.testing._formats.openai_responses import OpenAiResponses
from tokenweir.testing._service import Service

_SERVICES: dict[str, type[Service]] = {
    "anthropic": Anthropic,
    "openai-chat": OpenAiChat,
    "openai-responses": OpenAiResponses,
    "gemini": Gemini,
    "bedrock-converse": Converse,
}


def service_of(format: str) -> type[Service]:
    if format not in _SERVICES:
        raise InvalidOption(f"format must be one of {', '.join(_SERVICES)}: {format!r}")
    return _SERVICES[format]
