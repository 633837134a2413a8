"""Records the usage in whatever an SDK returns: a reply, a stream, or a raw response."""

import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, suppress
from typing import Any

from tokenweir._engine.flow import Flow, arun, run
from tokenweir._errors import TokenweirError
from tokenweir.pool import Call


def observe(call: Call, result: Any, is_async: bool) -> Flow[None]:
    """`result` stays the SDK's own object. What is not yet read is recorded when it is."""
    kind = type(result)
    if hasattr(kind, "__stream__"):
        result._iterator = (_async_events if is_async else _events)(call, result._iterator)
    elif not hasattr(kind, "http_request"):
        yield from _record(call, result)
    elif not result.is_closed or "event-stream" in result.headers.get("content-type", ""):
        _observe_on_parse(call, result, is_async)
    else:
        with suppress(ValueError):
            yield from _record(call, result.http_response.json())


def _record(call: Call, reply: Any) -> Flow[None]:
    # The reply is paid for, so it reaches the caller even if we cannot read it.
    with suppress(TokenweirError):
        yield from call.recording(reply)


def _observe_on_parse(call: Call, response: Any, is_async: bool) -> None:
    parse = response.parse

    def parse_once(**options: Any) -> Any:
        vars(response).pop("parse", None)
        run(observe(call, parsed := parse(**options), is_async))
        return parsed

    async def aparse_once(**options: Any) -> Any:
        vars(response).pop("parse", None)
        await arun(observe(call, parsed := await parse(**options), is_async))
        return parsed

    response.parse = aparse_once if inspect.iscoroutinefunction(parse) else parse_once


def _completes_usage(event: Any, held: list[Any]) -> bool:
    """Holds `event` if it bears usage. Anthropic's comes in two halves, recorded together."""
    fields = getattr(event, "__dict__", {})
    is_start = fields.get("type") == "message_start"
    is_end = bool(fields.get("usage") or getattr(fields.get("response"), "usage", None))
    if is_start or is_end:
        held[1:] = [event]
    return is_end


def _learn(call: Call, error: Exception) -> Flow[None]:
    """A stream that has begun cannot be sent again, but the caller's next try can fit."""
    with suppress(Exception):
        yield from call.recovering(error)


def _events(call: Call, events: Iterator[Any]) -> Iterator[Any]:
    held: list[Any] = []
    try:
        for event in events:
            if _completes_usage(event, held):
                run(_record(call, held))
            yield event
    except Exception as error:
        run(_learn(call, error))
        raise


async def _async_events(call: Call, events: AsyncGenerator[Any, None]) -> AsyncIterator[Any]:
    held: list[Any] = []
    try:
        async with aclosing(events):
            async for event in events:
                if _completes_usage(event, held):
                    await arun(_record(call, held))
                yield event
    except Exception as error:
        await arun(_learn(call, error))
        raise
