"""The `google-genai` package: the Gemini API and Vertex AI."""

import inspect
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing
from functools import cache, partial
from itertools import chain, islice
from typing import Any, ClassVar

from google.genai import types

from tokenweir._engine.flow import Flow, Send
from tokenweir._sdks import gemini
from tokenweir._sdks.base import (
    Json,
    Manage,
    Report,
    Sdk,
    aobserved,
    asking,
    managed_method,
    observe_reply,
    observed,
    shallow_copy,
)
from tokenweir._summary import SummaryJob

#: What shapes the agent's own replies and would spoil a summary.
_REPLY_SETTINGS = (
    "candidate_count",
    "response_json_schema",
    "response_mime_type",
    "response_modalities",
    "response_schema",
    "should_return_http_response",
    "stop_sequences",
)


def _configured(request: Json, settings: Mapping[str, Any]) -> Json:
    """The SDK's own types settle which spelling a key has."""
    config = types.GenerateContentConfig.model_validate(request.get("config") or {})
    changes = types.GenerateContentConfig.model_validate(settings)
    update = {name: getattr(changes, name) for name in changes.model_fields_set}
    return {**request, "config": config.model_copy(update=update)}


class GenerateContent(gemini.GenerateContent):
    """The SDK has its settings in `config`, as objects of its own."""

    def continued(self, job: SummaryJob, request: Json, text: str) -> Json | None:
        if request.keys() - {"model", "contents", "config"}:
            return None  # It is a REST body, which the SDK does not take.
        request = _configured(request, dict.fromkeys(_REPLY_SETTINGS))
        calling = getattr(request["config"].tool_config, "function_calling_config", None)
        if calling and calling.mode == types.FunctionCallingConfigMode.ANY:
            tools = request["config"].tool_config.model_copy(
                update={"function_calling_config": None}
            )
            request = _configured(request, {"tool_config": tools})
        if any(getattr(tool, "mcp_servers", None) for tool in request["config"].tools or ()):
            return None  # The server could run a tool.
        return {**request, "contents": asking(request["contents"], text, gemini.content)}

    def limited(self, request: Json, job: SummaryJob, tokens: int) -> Json:
        return _configured(request, {"max_output_tokens": tokens})

    def with_options(self, request: Json, options: Mapping[str, Any]) -> Json:
        return _configured(request, options)

    def for_another_service(self, request: Json) -> Json:
        return _configured(request, {"http_options": None})


class Client(Sdk):
    """A `genai.Client`, or its async half, `client.aio`."""

    apis: ClassVar = {"gemini": GenerateContent()}

    def __init__(self, client: Any) -> None:
        super().__init__(vars(client).get("_tokenweir_original", client))
        if not hasattr(client, "models"):
            raise self.cannot_manage("it has no models")
        self.is_async = inspect.iscoroutinefunction(client.models.generate_content)

    def wrapped(self, manage: Manage) -> Any:
        copy = shallow_copy(self.client, _borrowing(self.client.__class__))
        # The original closes the shared connections when it is collected, so it must live on.
        copy._tokenweir, copy._tokenweir_original = manage, self.client
        copy.models = models = shallow_copy(self.client.models)
        if not self.is_async:
            copy.aio = Client(self.client.aio).wrapped(manage)
        # The public methods run the caller's functions between requests. A hook on them would
        # miss those requests, and a recovery would run the functions again.
        for name, send, observe in (
            ("_generate_content", _send, observe_reply),
            ("_generate_content_stream", _abegin if self.is_async else _begin, self._observe),
        ):
            if not hasattr(models, name):
                raise self.cannot_manage(f"this release of google-genai has no {name}")
            sender = partial(send, getattr(self.client.models, name))
            setattr(models, name, managed_method(manage, "gemini", sender, observe, self.is_async))
        return copy

    def ask(self, method: str, arguments: Json, timeout: float) -> Flow[Json]:
        http = arguments["config"].http_options or types.HttpOptions()
        once = {"timeout": int(timeout * 1000) + 1, "retry_options": {"attempts": 1}}
        # The agent's tools stay in the request for the cache's sake, and none may be run.
        settings = {
            "http_options": {**dict(http), **once},
            "automatic_function_calling": {"disable": True},
        }
        call = partial(_send, getattr(self.client.models, method))
        reply = yield Send(call, _configured(arguments, settings))
        return dict(
            reply.model_dump(mode="json", by_alias=True, exclude_none=True, include={"candidates"})
        )

    def _observe(self, chunks: Any, report: Report) -> Flow[Any]:
        yield from ()
        return (aobserved if self.is_async else observed)(chunks, _usage_in, report)


@cache
def _borrowing(kind: type) -> type:
    """A subclass that closes nothing when it is collected, and whose halves can be replaced."""
    members = {"__del__": lambda _: None, "models": None, "aio": None}
    return type(kind.__name__, (kind,), members)


def _send(method: Callable[..., Any], request: Json) -> Any:
    return method(**request)


def _begin(method: Callable[..., Any], request: Json) -> Iterator[Any]:
    """The SDK sends nothing until a chunk is read, so a refusal shows only then."""
    chunks = method(**request)
    return chain(list(islice(chunks, 1)), chunks)


async def _abegin(method: Callable[..., Any], request: Json) -> AsyncGenerator[Any, None]:
    chunks = await method(**request)
    first = await anext(chunks, None)

    async def resumed() -> AsyncGenerator[Any, None]:
        async with aclosing(chunks):
            if first is not None:
                yield first
            async for chunk in chunks:
                yield chunk

    return resumed()


def _usage_in(chunk: Any) -> Any:
    """Every chunk has usage, which is whole only once the reply has ended."""
    is_open = chunk.candidates and not any(each.finish_reason for each in chunk.candidates)
    return None if is_open else chunk.usage_metadata
