"""For LiteLLM: `ContextClient` in place of its completion functions, `ContextHook` in its proxy."""

import logging
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, Self

import litellm
from litellm.exceptions import ContextWindowExceededError
from litellm.integrations.custom_logger import CustomLogger

from tokenweir import _recall
from tokenweir._errors import ContextOverflow, InvalidRequest
from tokenweir._events import Plan
from tokenweir._sdks import refusals
from tokenweir.integrations import _bridge, _litellm_claude, _wire
from tokenweir.integrations._bridge import Bridge, Crossing, Direct
from tokenweir.integrations._chat_messages import DIALECT
from tokenweir.integrations._wire import ANTHROPIC, CHAT, Json
from tokenweir.pool import Call, is_summarising

__all__ = ["ContextClient", "ContextHook", "recall_tool"]

#: Add it to `tools`, and give its calls to `ContextClient.answer_recall`.
recall_tool = _recall.recall_tool(CHAT)

_COUNTED = ("messages", "tools", "functions", "tool_choice", "response_format")
_OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens")
#: Calls that a proxy may have in flight before the oldest goes without its usage.
_MOST_IN_FLIGHT = 4096

_log = logging.getLogger("tokenweir")


class ContextClient:
    """`completion` and `acompletion` as in LiteLLM, with the context managed.

    Args:
        options: Those of `WindowPool` and `ContextWindow`.
    """

    def __init__(self, **options: Any) -> None:
        self._bridge = Bridge(DIALECT, options)
        self.pool = self._bridge.pool

    def completion(self, model: str, messages: list[Any], **parameters: Any) -> Any:
        request = {"model": model, "messages": messages, **parameters}
        with _crossing(self._bridge, request) as crossing:
            call = self.pool.prepare(crossing.format, crossing.request)
            reply = call.send(
                lambda _: litellm.completion(**_planned(request, crossing, call.plan))
            )
        if parameters.get("stream"):
            return _Stream(reply, call, crossing.format)
        call.record(_usage(crossing.format, reply))
        return reply

    async def acompletion(self, model: str, messages: list[Any], **parameters: Any) -> Any:
        request = {"model": model, "messages": messages, **parameters}
        with _crossing(self._bridge, request) as crossing:
            call = await self.pool.aprepare(crossing.format, crossing.request)
            reply = await call.asend(
                lambda _: litellm.acompletion(**_planned(request, crossing, call.plan))
            )
        if parameters.get("stream"):
            return _Stream(reply, call, crossing.format)
        await call.arecord(_usage(crossing.format, reply))
        return reply

    def answer_recall(self, call: Any, model: str, messages: list[Any]) -> Json | None:
        """The tool message for a call to `recall_tool`; `None` for any other call.

        The originals are in `messages`, so this also serves a client of the proxy.
        """

        def read_page(ref: str, offset: int) -> str:
            with _crossing(self._bridge, {"model": model, "messages": messages}) as crossing:
                window = self.pool.find(crossing.format, crossing.request)
            return _bridge.recall(window, ref, offset)[0]

        return _recall.answer(CHAT, call, read_page)


class ContextHook(CustomLogger):
    """A callback that manages the Chat requests of LiteLLM's proxy, `Router` and `acompletion`.

    It runs once a deployment is chosen, so it knows the real model. Each API key's conversations
    have windows of their own. A request that it cannot read goes out unchanged, with a warning.

    Args:
        options: Those of `WindowPool` and `ContextWindow`.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._bridge = Bridge(DIALECT, options)
        self.pool = self._bridge.pool
        self._source = options.get("source", "main")
        self._in_flight: OrderedDict[Any, tuple[Call, str]] = OrderedDict()

    async def async_pre_call_deployment_hook(self, kwargs: Json, call_type: Any) -> Json | None:
        is_chat = getattr(call_type, "value", call_type) in ("completion", "acompletion")
        if not is_chat or not kwargs.get("messages") or is_summarising():
            return None
        source = f"{self._source}:{_tenant(kwargs)}"
        try:
            with _crossing(self._bridge, kwargs) as crossing:
                call = await self.pool.aprepare(crossing.format, crossing.request, source=source)
                planned = _planned(kwargs, crossing, call.plan)
        except InvalidRequest as error:
            _log.warning("a request goes out unmanaged: %s", error)
            return None
        except ContextOverflow as error:
            # The proxy answers this with a 400, or with its `context_window_fallbacks`.
            raise ContextWindowExceededError(str(error), kwargs["model"], "tokenweir") from error
        self._in_flight[kwargs.get("litellm_call_id")] = call, crossing.format
        if len(self._in_flight) > _MOST_IN_FLIGHT:
            self._in_flight.popitem(last=False)
        return planned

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
        """A hook cannot send again, but after this the next try is planned to fit."""
        held = self._in_flight.pop(request_data.get("litellm_call_id"), None)
        if held and (held[0].is_too_large(exception) or refusals.is_stale_thinking(exception)):
            await held[0].arecover(exception)

    async def _record(self, request: Json, reply: Any) -> None:
        if held := self._in_flight.pop(request.get("litellm_call_id"), None):
            await held[0].arecord(_usage(held[1], reply))


class _Stream:
    """LiteLLM's stream, with its usage recorded as it passes."""

    def __init__(self, stream: Any, call: Call, format: str) -> None:
        self._stream, self._call, self._format = stream, call, format

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), name)

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        chunk = next(self._stream)
        if usage := _usage(self._format, chunk):
            self._call.record(usage)
        return chunk

    async def __anext__(self) -> Any:
        chunk = await anext(self._stream)
        if usage := _usage(self._format, chunk):
            await self._call.arecord(usage)
        return chunk


def _tenant(request: Json) -> str:
    metadata = request.get("litellm_metadata") or request.get("metadata") or {}
    return str(metadata.get("user_api_key_hash") or "")


def _crossing(bridge: Bridge, request: Json) -> Crossing | Direct:
    model = _wire.bare_name(request["model"])
    limit = next(filter(None, map(request.get, _OUTPUT_LIMITS)), None)
    if _wire.format_for(model) != ANTHROPIC:
        counted = {key: request[key] for key in _COUNTED if request.get(key) is not None}
        return Direct(CHAT, {**counted, "model": model, "max_tokens": limit})
    parameters = _litellm_claude.settings(model, request, request.get("extra_body") or {})
    tools = [_wire.any_tool(ANTHROPIC, tool) for tool in request.get("tools") or ()]
    parameters |= {"model": model, "max_tokens": limit, "tools": tools}
    takes_betas = _litellm_claude.takes_betas(
        request.get("custom_llm_provider") or request["model"]
    )
    return Crossing(bridge, ANTHROPIC, request["messages"], [], parameters, takes_betas)


def _planned(request: Json, crossing: Crossing | Direct, plan: Plan) -> Json:
    planned = {**request, "messages": crossing.messages(plan)}
    if added := crossing.additions(plan):
        planned["extra_headers"] = added.headers(request.get("extra_headers"))
        planned |= added.body
        if extra_body := request.get("extra_body"):
            planned["extra_body"] = _litellm_claude.without(extra_body, added.body)
    return planned


def _usage(format: str, reply: Any) -> Json | None:
    hidden = getattr(reply, "_hidden_params", None) or {}
    if not (usage := getattr(reply, "usage", None) or hidden.get("usage")):
        return None
    cache = usage.prompt_tokens_details
    writes = getattr(cache, "cache_creation_token_details", None)
    return _wire.usage(
        format,
        usage.prompt_tokens,
        usage.completion_tokens,
        cache_read=getattr(cache, "cached_tokens", 0) or 0,
        cache_write=getattr(cache, "cache_creation_tokens", 0) or 0,
        cache_write_1h=getattr(writes, "ephemeral_1h_input_tokens", 0) or 0,
        # For Claude this figure is LiteLLM's count of the visible thinking, not the provider's.
        reasoning=None
        if format == ANTHROPIC
        else getattr(usage.completion_tokens_details, "reasoning_tokens", None),
        server_tools=bool(getattr(usage, "server_tool_use", None)),
    )
