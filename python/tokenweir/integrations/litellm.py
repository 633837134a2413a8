"""For LiteLLM: `ContextClient` in place of its completion functions, `ContextHook` in its proxy."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self, Unpack

import litellm
from cachetools import FIFOCache
from litellm.integrations.custom_logger import CustomLogger

from tokenweir import _fallback, _recall
from tokenweir._engine.flow import Flow, arun, run
from tokenweir._events import Event
from tokenweir._forking import TABLES
from tokenweir._usage import Usage, usages_in
from tokenweir.integrations import _litellm_routes, _wire
from tokenweir.integrations._adapter import Adapter, Changes, HostRequest
from tokenweir.integrations._chat_messages import CONVERTER
from tokenweir.integrations._wire import ANTHROPIC, CHAT, Json
from tokenweir.pool import Call, PoolOptions, is_summarising

__all__ = ["ContextClient", "ContextHook", "recall_tool"]

#: Add it to `tools`, and give its calls to `ContextClient.answer_recall`.
recall_tool = _recall.recall_tool(CHAT)

_COUNTED = ("tools", "functions", "tool_choice", "response_format")
_OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens")
#: Calls that a proxy may have in flight before the oldest goes without its usage.
_MOST_IN_FLIGHT = 4096


class ContextClient:
    """`completion` and `acompletion` as in LiteLLM, with the context managed.

    Args:
        options: Those of `WindowPool` and `ContextWindow`.
    """

    def __init__(self, **options: Unpack[PoolOptions]) -> None:
        self._adapter = Adapter(CONVERTER, options)
        self.pool = self._adapter.pool

    def completion(self, model: str, messages: list[Any], **parameters: Any) -> Any:
        request = {"model": model, "messages": messages, **parameters}
        return run(self._completing(request, lambda planned: litellm.completion(**planned)))

    async def acompletion(self, model: str, messages: list[Any], **parameters: Any) -> Any:
        request = {"model": model, "messages": messages, **parameters}
        return await arun(self._completing(request, lambda planned: litellm.acompletion(**planned)))

    def _completing(self, request: Json, send: Callable[[Json], Any]) -> Flow[Any]:
        reply, call = yield from self._adapter.sending(request, _read, _changed, send)
        if call is not None and request.get("stream"):
            return _Stream(reply, partial(_recording, self._adapter, call))
        if call is not None:
            yield from _recording(self._adapter, call, reply)
        return reply

    def answer_recall(self, call: Any, model: str, messages: list[Any]) -> Json | None:
        """The tool message for a call to `recall_tool`; `None` for any other call.

        The originals are in `messages`, so this also serves a client of the proxy.
        """
        request = _read({"model": model, "messages": messages})
        return _recall.answer(CHAT, call, partial(self._adapter.recall, request))


class ContextHook(CustomLogger):
    """A callback that manages the Chat requests of LiteLLM's proxy, `Router` and `acompletion`.

    It runs once a deployment is chosen, so it knows the real model. Each API key's conversations
    have windows of their own.

    Args:
        options: Those of `WindowPool` and `ContextWindow`.
    """

    def __init__(self, **options: Unpack[PoolOptions]) -> None:
        super().__init__()
        self._adapter = Adapter(CONVERTER, options)
        self.pool = self._adapter.pool
        self._source = options.get("source", "main")
        #: By LiteLLM's id: each call, and whether we changed its request.
        self._in_flight: FIFOCache[Any, tuple[Call, bool]] = FIFOCache(_MOST_IN_FLIGHT)
        #: By conversation: why its next try goes out unchanged.
        self._unmanaged: FIFOCache[str, Event] = FIFOCache(_MOST_IN_FLIGHT)

    async def async_pre_call_deployment_hook(self, kwargs: Json, call_type: Any) -> Json | None:
        is_chat = getattr(call_type, "value", call_type) in ("completion", "acompletion")
        if not is_chat or not kwargs.get("messages") or is_summarising():
            return None
        planned, call = await arun(self._adapter.planning(kwargs, self._read, _changed))
        if call is None:
            return None
        with TABLES:
            if (unmanaged := self._unmanaged.pop(call.conversation, None)) is None:
                self._in_flight[kwargs.get("litellm_call_id")] = call, planned is not kwargs
                return planned
        self.pool.announce(unmanaged)
        return None

    async def async_post_call_success_deployment_hook(
        self, request_data: Json, response: Any, call_type: Any
    ) -> None:
        if not request_data.get("stream"):
            await self._record(request_data, response)

    async def async_log_success_event(
        self, kwargs: Json, response_obj: Any, start_time: Any, end_time: Any
    ) -> None:
        """Only here is a stream's usage whole."""
        await self._record(kwargs, response_obj)

    async def async_post_call_failure_deployment_hook(
        self, request_data: Mapping[str, Any], exception: Exception, *_: Any, **__: Any
    ) -> None:
        """A hook cannot send again, but after this the next try may pass."""
        call, is_changed = self._finish(request_data)
        if call is None or await arun(_fallback.recover(self.pool, call, exception)):
            return
        if is_changed and _fallback.may_be_an_edits_fault(call, exception):
            event = _fallback.unmanaged_event(exception, "edit_refused")
            with TABLES:
                self._unmanaged[call.conversation] = event

    def _read(self, arguments: Json) -> HostRequest:
        request = _read(arguments)
        metadata = arguments.get("litellm_metadata") or arguments.get("metadata") or {}
        request.options["source"] = f"{self._source}:{metadata.get('user_api_key_hash') or ''}"
        return request

    def _finish(self, request: Mapping[str, Any]) -> tuple[Call | None, bool]:
        with TABLES:
            return self._in_flight.pop(request.get("litellm_call_id"), (None, False))

    async def _record(self, request: Json, reply: Any) -> None:
        if call := self._finish(request)[0]:
            await arun(_recording(self._adapter, call, reply))


class _Stream:
    """LiteLLM's stream, with its usage recorded as it passes."""

    def __init__(self, stream: Any, recording: Callable[[Any], Flow[None]]) -> None:
        self._stream, self._recording = stream, recording

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), name)

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if _figures(chunk := next(self._stream)):
            run(self._recording(chunk))
        return chunk

    async def __anext__(self) -> Any:
        if _figures(chunk := await anext(self._stream)):
            await arun(self._recording(chunk))
        return chunk


def _read(arguments: Json) -> HostRequest:
    model = _wire.bare_name(arguments["model"])
    format = _wire.format_for(model)
    route = _litellm_routes.route(arguments["model"], arguments.get("custom_llm_provider"))
    given = arguments | (arguments.get("extra_body") or {})
    parameters, leading = _litellm_routes.settings(format, model, route, given)
    limit = next(filter(None, map(arguments.get, _OUTPUT_LIMITS)), None)
    parameters |= {"model": model, "max_tokens": limit}
    if format != ANTHROPIC:
        parameters |= {key: arguments[key] for key in _COUNTED if arguments.get(key) is not None}
        return HostRequest(CHAT, arguments["messages"], parameters, route, native_key="messages")
    parameters["tools"] = [_wire.any_tool(format, tool) for tool in arguments.get("tools") or ()]
    return HostRequest(format, arguments["messages"], parameters, route, leading_breakpoint=leading)


def _changed(arguments: Json, changes: Changes) -> Json:
    if not (changes.betas or changes.breakpoint) and changes.messages == arguments["messages"]:
        return arguments
    changed = _litellm_routes.changed_arguments(arguments, changes) | {"messages": changes.messages}
    if changes.betas:
        changed["extra_headers"] = changes.headers(arguments.get("extra_headers"))
        if extra_body := arguments.get("extra_body"):
            changed["extra_body"] = _litellm_routes.changed_body(extra_body, changes)
    return changed


def _recording(adapter: Adapter, call: Call, reply: Any) -> Flow[None]:
    return adapter.recording(call, partial(_usage, call.format), reply)


def _figures(reply: Any) -> Any:
    """A stream that was not asked for its usage has it on the side."""
    return getattr(reply, "usage", None) or getattr(reply, "hidden_params", {}).get("usage")


def _usage(format: str, reply: Any) -> Usage | None:
    if not (figures := _figures(reply)) or not figures.prompt_tokens:
        return None
    (usage,) = usages_in(CHAT, {"usage": figures, "model": getattr(reply, "model", None)})
    if format == ANTHROPIC:
        # For Claude, `reasoning` is LiteLLM's count of the visible thinking, not the provider's.
        usage.reasoning, usage.summed = None, bool(getattr(figures, "server_tool_use", None))
    return usage
