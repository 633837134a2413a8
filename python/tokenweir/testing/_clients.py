"""Puts the fake provider behind `httpx2`, which most SDKs send with."""

from typing import TYPE_CHECKING, Any

from tokenweir.testing._exchange import Json, Respond

if TYPE_CHECKING:
    import httpx2

BASE_URL = "https://provider.invalid"


def transport(respond: Respond) -> "httpx2.MockTransport":
    import httpx2

    def handle(request: httpx2.Request) -> httpx2.Response:
        answer = respond(request.url.raw_path.decode(), request.headers, request.content)
        if not answer.chunks:
            raise httpx2.ReadTimeout("the provider did not answer in time", request=request)
        content = b"".join(answer.chunks)
        return httpx2.Response(answer.status, headers=answer.headers, content=content)

    return httpx2.MockTransport(handle)


def stainless(sdk_class: Any, respond: Respond, options: Json) -> Any:
    """A client of the Anthropic or OpenAI SDK."""
    import httpx2

    is_async = any(base.__name__.startswith("Async") for base in sdk_class.__mro__)
    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=transport(respond))
    return sdk_class(**{"max_retries": 0, "http_client": http, **options})
