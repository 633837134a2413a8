"""Puts the fake provider behind `httpx2`, and the real SDKs in front of that."""

import re
from collections.abc import Callable
from typing import Any

import httpx2

from tokenweir.testing._exchange import Json, ProviderError, Received
from tokenweir.testing._streams import as_stream
from tokenweir.testing._wire import split_betas, to_json

_ROUTES = {
    "anthropic": r"/messages$",
    "openai-chat": r"/chat/completions$",
    "openai-responses": r"/responses(?P<compact>/compact)?$",
    "gemini": r"/models/(?P<model>[^/:]+):(generateContent|(?P<stream>streamGenerateContent))$",
}
_BASE_URL = "https://provider.invalid"


def transport(
    format: str,
    receive: Callable[[str, bytes, frozenset[str], str], Received],
    respond: Callable[[Received], Json],
) -> httpx2.MockTransport:
    def handle(request: httpx2.Request) -> httpx2.Response:
        route = re.search(_ROUTES[format], request.url.path)
        if route is None:
            message = f"The fake {format} provider does not serve {request.url.path}."
            return httpx2.Response(404, json={"error": {"code": 404, "message": message}})
        named = route.groupdict()
        betas = split_betas(request.headers.get("anthropic-beta", ""))
        endpoint = "compact" if named.get("compact") else "create"
        received = receive(endpoint, request.content, betas, named.get("model", ""))
        try:
            reply = respond(received)
        except TimeoutError as error:
            raise httpx2.ReadTimeout(str(error), request=request) from None
        except ProviderError as error:
            # A client that retries need not wait.
            return httpx2.Response(
                error.status_code, json=error.body, headers={"retry-after-ms": "1"}
            )
        if named.get("stream") or received.body.get("stream"):
            text, kind = as_stream(format, received.body, reply), "text/event-stream"
        else:
            text, kind = to_json(reply), "application/json"
        return httpx2.Response(200, text=text, headers={"content-type": kind})

    return httpx2.MockTransport(handle)


def client(format: str, transport: httpx2.MockTransport, options: Json, *, is_async: bool) -> Any:
    if format == "gemini":
        from google import genai

        http_options: Any = {
            "base_url": _BASE_URL,
            "httpx_client": httpx2.Client(transport=transport),
            "httpx_async_client": httpx2.AsyncClient(transport=transport),
        }
        # One client serves both: its async half is `client.aio`.
        return genai.Client(api_key="fake", vertexai=False, http_options=http_options, **options)
    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=transport)
    options = {
        "api_key": "fake",
        "base_url": _BASE_URL,
        "max_retries": 0,
        "http_client": http,
        **options,
    }
    if format == "anthropic":
        import anthropic

        return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(**options)
    import openai

    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(**options)
