"""What OpenAI's two APIs share: the client, sizes, errors, the cache and the shape of usage."""

import json
from typing import Any

from tokenweir.testing import _clients
from tokenweir.testing._exchange import Json, Received, Refused, Respond
from tokenweir.testing._formats import openai_cache
from tokenweir.testing._prompt import FILE_TOKENS, Prompt
from tokenweir.testing._service import Caller, Service
from tokenweir.testing._wire import bare, to_base64

MESSAGE_TOKENS = 4
_BUILT_IN_TOOL_TOKENS = 300
_LOW_DETAIL_TOKENS = 85


class OpenAiCaller(Caller):
    default_model = "gpt-5"

    def function(self, name: str, description: str) -> Json:
        return {"name": name, "description": description, "parameters": {"type": "object"}}

    def client(self, respond: Respond, sdk_class: Any, is_async: bool, options: Json) -> Any:
        import openai

        sdk_class = sdk_class or (openai.AsyncOpenAI if is_async else openai.OpenAI)
        access: Json = {"api_key": "fake", "base_url": _clients.BASE_URL}
        if "Azure" in sdk_class.__name__:
            access = {"api_key": "fake", "azure_endpoint": _clients.BASE_URL, "api_version": "v1"}
        return _clients.stainless(sdk_class, respond, access | options)


def image_url(image: bytes) -> str:
    return f"data:image/png;base64,{to_base64(image)}"


class OpenAi(Service):
    ping = b": ping\n\n"
    explains_tools = False

    def open_prompt(self, received: Received, body: Json, instructions: Any) -> Prompt:
        prompt = self.new_prompt(received, body)
        tools = body.get("tools") or ()
        tokens = MESSAGE_TOKENS + content_tokens(prompt, instructions) if instructions else 0
        tokens += prompt.facts.tool_preamble if tools and self.explains_tools else 0
        for tool in tools:
            function = tool.get("function") or tool
            if "name" not in function:
                tokens += _BUILT_IN_TOOL_TOKENS
            elif not tool.get("defer_loading"):
                # The model reads a type declaration, which is terser than the schema.
                said = prompt.text(f"{function['name']} {function.get('description') or ''}")
                tokens += 10 + said + prompt.text(function.get("parameters")) // 2
        read = [*map(bare, tools)], instructions, openai_cache.settings_of(body)
        prompt.add(read, tokens, kind="system")
        return prompt

    def usage(self, received: Received, output: int, reasoning: int = 0) -> Json:
        """Under the names that Responses gives it."""
        return {
            "input_tokens": received.tokens,
            "input_tokens_details": {
                "cached_tokens": received.cache_read,
                "cache_write_tokens": received.cache_write,
            },
            "output_tokens": output,
            "output_tokens_details": {"reasoning_tokens": reasoning},
            "total_tokens": received.tokens + output,
        }

    def too_long(self, received: Received, limit: int) -> Refused:
        return Refused(
            f"This model's maximum context length is {limit} tokens. "
            f"However, your messages resulted in {received.tokens} tokens.",
            "context_length_exceeded",
        )

    def error_body(self, received: Received, refused: Refused) -> Json:
        kind = "server_error" if refused.status >= 500 else "invalid_request_error"
        code = {413: "request_too_large", 429: "rate_limit_exceeded"}.get(refused.status)
        error = {"message": refused.message, "type": kind, "param": None}
        return {"error": {**error, "code": refused.code or code}}


def content_tokens(prompt: Prompt, content: Any) -> int:
    """Of a string, a part or a list of parts."""
    if isinstance(content, list):
        return sum(content_tokens(prompt, part) for part in content)
    if not isinstance(content, dict):
        return prompt.text(content)
    kind = content.get("type")
    if kind in ("image_url", "input_image", "computer_screenshot"):
        given = content.get("image_url")
        image = given if isinstance(given, dict) else {**content, "url": given}
        tokens = prompt.image(image.get("url"))
        return min(tokens, _LOW_DETAIL_TOKENS) if image.get("detail") == "low" else tokens
    if kind in ("file", "input_file"):
        return prompt.pdf(content.get("file", content).get("file_data"))
    if kind == "input_audio":
        return FILE_TOKENS
    return content_tokens(prompt, content["text"]) if "text" in content else prompt.text(content)


def kind_of(role: str) -> str:
    return {"developer": "system", "tool": "result", "function": "result"}.get(role, role)


def as_read(content: Any) -> Any:
    """Content as the model reads it, to which a string and one text part are the same."""
    parts = content if isinstance(content, list) else [content]
    return [p.get("text", bare(p)) if isinstance(p, dict) else p for p in parts if p]


def add_parts(prompt: Prompt, head: Any, tokens: int, content: Any, kind: str) -> None:
    """Adds a message with a block for each part, as a breakpoint may follow any of them.

    `head` is the rest of the message, and `tokens` its size.
    """
    parts = (content if isinstance(content, list) else [content]) or [None]
    for at, part in enumerate(parts):
        is_whole = at == len(parts) - 1 or kind == "system"
        prompt.add(
            (None if at else head, as_read(part)),
            (0 if at else tokens) + content_tokens(prompt, part),
            openai_cache.lifetime_of(prompt, part),
            kind if is_whole else f"part of {kind}",
        )


def check_parts(content: object, path: str) -> None:
    if content is None or content == []:
        raise Refused(f"Invalid value for '{path}': it is empty.", "invalid_value")
    for at, part in enumerate(content if isinstance(content, list) else ()):
        if "type" not in part:
            message = f"Missing required parameter: '{path}[{at}].type'."
            raise Refused(message, "missing_required_parameter")


def check_length(prompt: Prompt, content: Any, path: str) -> None:
    most = prompt.facts.max_field_chars
    longest = max((len(each) for each in as_read(content) if isinstance(each, str)), default=0)
    if most is not None and longest > most:
        raise Refused(
            f"Invalid '{path}': string too long. Expected a string with maximum length {most}, "
            f"but got a string with length {longest} instead.",
            "string_above_max_length",
        )


def check_arguments(arguments: str, path: str) -> None:
    """OpenAI takes any text here, but many compatible servers parse it."""
    try:
        json.loads(arguments or "{}")
    except ValueError:
        raise Refused(f"Invalid '{path}': the arguments are not JSON.", "invalid_value") from None
