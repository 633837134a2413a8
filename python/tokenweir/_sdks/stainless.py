"""What the Anthropic and OpenAI SDKs share, since one generator wrote both."""

import inspect
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

from tokenweir._checks import Format
from tokenweir._engine.flow import Flow, Send, arun, run
from tokenweir._refresh import Refresh, is_subscription
from tokenweir._sdks.arguments import reusable
from tokenweir._sdks.base import Json, Manage, Observe, Report, Sdk, aobserved, observed
from tokenweir.pool._warming import Sender

#: How the SDKs ask themselves for a raw response. A summariser must not inherit that.
_RAW_HEADERS = ("X-Stainless-Raw-Response", "____stainless_override_cast_to")
#: The SDKs take any iterable for these.
_LISTS = ("messages", "input", "tools", "system")
#: What shapes the agent's own replies and would spoil a summary. The rest bears on the cache.
REPLY_SETTINGS = (
    "audio",
    "background",
    "compaction",
    "max_completion_tokens",
    "max_output_tokens",
    "max_tokens",
    "modalities",
    "n",
    "output_format",
    "prediction",
    "response_format",
    "stop",
    "stop_sequences",
    "stream",
    "stream_options",
    "text",
    "text_format",
    "truncation",
)


def message(is_assistant: bool, content: Any) -> Json:
    return {"role": "assistant" if is_assistant else "user", "content": content}


class Stainless(Sdk):
    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self.is_async = any(kind.__name__ == "AsyncAPIClient" for kind in type(client).__mro__)

    @abstractmethod
    def hook(self, copy: Any, manage: Manage) -> None:
        """The hook sits above the SDK's retries, so that a retry is not a new turn."""

    @abstractmethod
    def usage_reader(self) -> Callable[[Any], Any]:
        """For one stream: takes each event, and returns what is to be reported, if anything."""

    @abstractmethod
    def send_refresh(self, plain: Any, request: Json) -> Any:
        """`plain` is a client that is not managed."""

    def _sender(self, client: Any, request: Json) -> Sender:
        import asyncio

        def send(refresh: Refresh) -> Any:
            plain = type(client).copy(client, max_retries=0)
            return self.send_refresh(plain, _as_our_own(refresh.request))

        headers = {
            **client.auth_headers,
            **client.default_headers,
            **(request.get("extra_headers") or {}),
        }
        is_on_a_cloud = re.search("Bedrock|Vertex|Foundry|Azure", type(client).__name__)
        obstacle = "subscription" if is_subscription(headers) else is_on_a_cloud and "cloud"
        loop = asyncio.get_running_loop() if self.is_async else None
        return Sender(send, client.is_closed, obstacle, loop)

    def wrapped(self, manage: Manage) -> Any:
        def hooked_copy(original: Any, **options: Any) -> Any:
            copy = type(original).copy(original, **options)
            self.hook(copy, partial(_manage_call, manage, partial(self._sender, copy)))
            copy.copy = copy.with_options = partial(hooked_copy, copy)
            copy._tokenweir = manage
            return copy

        try:
            return hooked_copy(self.client)
        except (AttributeError, TypeError) as error:
            raise self.cannot_manage(str(error)) from error

    def ask(self, method: str, arguments: Json, timeout: float) -> Flow[Json]:
        call = attrgetter(method)(self.client.with_options(max_retries=0))
        reply = yield Send(
            lambda request: call(**request), {**_as_our_own(arguments), "timeout": timeout}
        )
        # Only the fields that were on the wire, so that a block goes back as it came.
        return dict(reply.to_dict(mode="json", warnings=False))

    def observe(self, result: Any, report: Report) -> Flow[Any]:
        """`result` stays the SDK's own object. What is not yet read is reported when it is."""
        if hasattr(type(result), "__stream__"):
            watch = aobserved if self.is_async else observed
            # The SDKs have no public way to see a stream's events pass.
            with suppress(AttributeError):
                result._iterator = watch(result._iterator, self.usage_reader(), report)
        elif not hasattr(type(result), "http_request"):
            yield from report(result)
        elif not result.is_closed or "event-stream" in result.headers.get("content-type", ""):
            self._observe_on_parse(result, report)
        else:
            with suppress(ValueError):
                yield from report(result.http_response.json())
        return result

    def _observe_on_parse(self, response: Any, report: Report) -> None:
        parse = response.parse

        def parse_once(**options: Any) -> Any:
            vars(response).pop("parse", None)
            return run(self.observe(parse(**options), report))

        async def aparse_once(**options: Any) -> Any:
            vars(response).pop("parse", None)
            return await arun(self.observe(await parse(**options), report))

        response.parse = aparse_once if inspect.iscoroutinefunction(parse) else parse_once


def _as_our_own(arguments: Json) -> Json:
    return {**arguments, "extra_headers": dict(reusable(arguments.get("extra_headers") or {}))}


def _manage_call(
    manage: Manage,
    sender: Callable[[Json], Sender],
    format: Format,
    request: Json,
    send: Callable[[Json], Any],
    observe: Observe,
) -> Flow[Any]:
    for key in _LISTS:
        value = request.get(key)
        if not isinstance(value, list | str | Mapping | None) and isinstance(value, Iterable):
            request[key] = list(value)
    headers = request.get("extra_headers") or {}
    if raw := {name: headers[name] for name in _RAW_HEADERS if name in headers}:
        request["extra_headers"] = {k: v for k, v in headers.items() if k not in raw}
        send = partial(_send_with_headers, send, raw)
    return manage(format, request, send, observe, partial(sender, request))


def _send_with_headers(send: Callable[[Json], Any], headers: Json, request: Json) -> Any:
    return send({**request, "extra_headers": {**request["extra_headers"], **headers}})
