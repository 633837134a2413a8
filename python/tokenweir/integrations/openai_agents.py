"""A model wrapper for the OpenAI Agents SDK.

It is a model, not a `call_model_input_filter`, because a filter is shown no tools, usage or errors.
"""

import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Unpack

from agents import FunctionTool, Handoff, Model, ModelProvider, ModelSettings, MultiProvider, Tool
from agents.agent_output import AgentOutputSchemaBase
from agents.items import ModelResponse, TResponseInputItem, TResponseStreamEvent
from agents.models.interface import ModelTracing
from agents.tool_context import ToolContext

from tokenweir import _fallback, _recall
from tokenweir._checks import Format
from tokenweir._engine.flow import T, arun
from tokenweir._usage import Usage
from tokenweir.integrations import _litellm_routes, _wire
from tokenweir.integrations._adapter import THINKING_OFF, Adapter, Changes, HostRequest, Route
from tokenweir.integrations._responses_items import CONVERTER
from tokenweir.integrations._wire import ANTHROPIC, Json
from tokenweir.pool import Call, PoolOptions

__all__ = ["ContextModel", "ContextModelProvider", "recall_tool"]

_RESPONSES: Format = "openai-responses"
#: By name, since some are in optional packages. They turn the items into Chat messages.
_CHAT_MODELS = ("OpenAIChatCompletionsModel", "LitellmModel", "AnyLLMModel")

#: The model call behind each live recall call, by the address of the SDK's object for the latter.
#: Call ids would not do: some providers repeat them in every conversation.
_askers: dict[int, Call] = {}


async def _answer(context: ToolContext[Any], arguments: str) -> str:
    call = _askers.pop(id(context.tool_call), None)
    return _recall.look_up(call.window.recall_page if call else None, arguments)[0]


#: Add it to the `tools` of an agent whose model is a `ContextModel`.
recall_tool = FunctionTool(
    _recall.NAME, _recall.DESCRIPTION, _recall.SCHEMA, _answer, strict_json_schema=False
)


class _Arguments(NamedTuple):
    """Those that a model takes by position."""

    system: str | None
    input: Any
    settings: ModelSettings
    tools: list[Tool]
    output: AgentOutputSchemaBase | None
    handoffs: list[Handoff[Any, Any]]
    tracing: ModelTracing


class ContextModelProvider(ModelProvider):
    """For `RunConfig(model_provider=...)`: manages every agent that names its model by a string.

    Args:
        provider: What turns names into models. The default is the SDK's.
        options: Those of `WindowPool` and `ContextWindow`.
    """

    def __init__(
        self, provider: ModelProvider | None = None, **options: Unpack[PoolOptions]
    ) -> None:
        self._provider = provider or MultiProvider()
        self._adapter = Adapter(CONVERTER, options)
        self.pool = self._adapter.pool

    def get_model(self, model_name: str | None) -> Model:
        return ContextModel(self._provider.get_model(model_name), _adapter=self._adapter)

    async def aclose(self) -> None:
        await self._provider.aclose()


class ContextModel(Model):
    """Counts, clears and compacts what `model` is sent. The run's items and session stay whole.

    Args:
        model: A model, or a name for the SDK's default provider.
        options: Those of `WindowPool` and `ContextWindow`.
    """

    def __init__(
        self, model: Model | str, *, _adapter: Adapter | None = None, **options: Unpack[PoolOptions]
    ) -> None:
        self.wrapped = MultiProvider().get_model(model) if isinstance(model, str) else model
        self._adapter = _adapter or Adapter(CONVERTER, options)
        self.pool = self._adapter.pool
        self._kinds = {kind.__name__ for kind in type(self.wrapped).__mro__}
        # The runner asks a model much else, and the base class has an answer for each question.
        for name, member in vars(Model).items():
            if callable(member) and not name.startswith("__") and name not in vars(ContextModel):
                setattr(self, name, getattr(self.wrapped, name))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "wrapped"), name)

    def _reports_dispatch(self, *, stream: bool) -> bool:
        """The runner would wait for a report in this object's name, which never comes."""
        return False

    async def get_response(
        self,
        system_instructions: str | None,
        input: str | list[TResponseInputItem],
        model_settings: ModelSettings,
        tools: list[Tool],
        output_schema: AgentOutputSchemaBase | None,
        handoffs: list[Handoff[Any, Any]],
        tracing: ModelTracing,
        **context: Any,
    ) -> ModelResponse:
        given = _Arguments(
            system_instructions, input, model_settings, tools, output_schema, handoffs, tracing
        )
        response, call = await self._send(
            given, context, lambda planned: self.wrapped.get_response(*planned, **context)
        )
        if call is not None:
            await self._take_in(call, response)
        return response

    async def stream_response(
        self,
        system_instructions: str | None,
        input: str | list[TResponseInputItem],
        model_settings: ModelSettings,
        tools: list[Tool],
        output_schema: AgentOutputSchemaBase | None,
        handoffs: list[Handoff[Any, Any]],
        tracing: ModelTracing,
        **context: Any,
    ) -> AsyncIterator[TResponseStreamEvent]:
        async def start(planned: _Arguments) -> tuple[Any, Any]:
            """Until the first event is out, a refused request can be sent again."""
            stream = self.wrapped.stream_response(*planned, **context)
            return stream, await anext(stream, None)

        given = _Arguments(
            system_instructions, input, model_settings, tools, output_schema, handoffs, tracing
        )
        (stream, event), call = await self._send(given, context, start)
        async with aclosing(stream):
            while event is not None:
                if call and event.type in ("response.completed", "response.incomplete"):
                    await self._take_in(call, event.response)
                yield event
                try:
                    event = await anext(stream, None)
                except Exception as error:
                    if call is not None:
                        await arun(_fallback.recover(self.pool, call, error))
                    raise

    async def _send(
        self, given: _Arguments, context: Json, send: Callable[[_Arguments], Awaitable[T]]
    ) -> tuple[T, Call | None]:
        # Such a request holds only its new items, so nothing in it tells which conversation it is.
        if context.get("previous_response_id") or context.get("conversation_id"):
            return await send(given), None
        if isinstance(given.input, str):
            given = given._replace(input=[{"role": "user", "content": given.input}])
        return await arun(self._adapter.sending(given, self._read, _changed, send))

    async def _take_in(self, call: Call, response: Any) -> None:
        for item in response.output:
            if getattr(item, "name", None) == _recall.NAME:
                _askers[id(item)] = call
                weakref.finalize(item, _askers.pop, id(item), None)
        await arun(self._adapter.recording(call, partial(_usage, call.format), response))

    def _read(self, given: _Arguments) -> HostRequest:
        model, settings = getattr(self.wrapped, "model", ""), given.settings
        name = _wire.bare_name(model) if isinstance(model, str) else ""
        format, definitions = _wire.format_for(name), _definitions(given.tools, given.handoffs)
        own = {
            "prompt_cache_options": settings.prompt_cache_options,
            "reasoning_effort": settings.reasoning and settings.reasoning.effort,
            **(settings.extra_args or {}),
            **(settings.extra_body if isinstance(settings.extra_body, Mapping) else {}),
        }
        if format != ANTHROPIC and self._kinds.isdisjoint(_CHAT_MODELS):
            body = _wire.settings(_RESPONSES, own) | {"model": name, "instructions": given.system}
            body |= {"tools": definitions, "max_output_tokens": settings.max_tokens}
            if given.output is not None and not given.output.is_plain_text():
                schema = {"name": given.output.name(), "schema": given.output.json_schema()}
                body["text"] = {"format": {"type": "json_schema", **schema}}
            return HostRequest(_RESPONSES, given.input, body, native_key="input")
        is_litellm = format == ANTHROPIC and "LitellmModel" in self._kinds
        route = _litellm_routes.route(model) if is_litellm else Route()
        parameters, leading = _litellm_routes.settings(format, name, route, own)
        parameters |= {"model": name, "max_tokens": settings.max_tokens}
        parameters["tools"] = [_wire.any_tool(format, each) for each in definitions]
        if format == ANTHROPIC and not (settings.reasoning and settings.reasoning.effort):
            # Without a reasoning effort the SDK sends no thinking back.
            parameters["thinking"] = THINKING_OFF
        system = _wire.chat_blocks(given.system)
        return HostRequest(format, given.input, parameters, route, system, leading)


def _changed(given: _Arguments, changes: Changes) -> _Arguments:
    settings = given.settings
    if changes.betas or changes.breakpoint:
        settings = copy(settings)
        settings.extra_args = _litellm_routes.changed_arguments(settings.extra_args or {}, changes)
    if changes.betas:
        settings.extra_headers = changes.headers(settings.extra_headers)
        if isinstance(settings.extra_body, Mapping):
            settings.extra_body = _litellm_routes.changed_body(settings.extra_body, changes) or None
    return given._replace(input=changes.messages, settings=settings)


def _definitions(tools: Sequence[Tool], handoffs: Sequence[Handoff[Any, Any]]) -> list[Json]:
    def function(name: str, description: str, schema: Json) -> Json:
        return {"type": "function", "name": name, "description": description, "parameters": schema}

    return [
        function(tool.name, tool.description, tool.params_json_schema)
        if isinstance(tool, FunctionTool)
        else {"type": tool.name}
        for tool in tools
        if not getattr(tool, "defer_loading", False)
    ] + [function(to.tool_name, to.tool_description, to.input_json_schema) for to in handoffs]


def _usage(format: str, response: Any) -> Usage | Json | None:
    if not (usage := response.usage) or not usage.input_tokens:
        return None
    model = getattr(response, "model", None)
    if format == _RESPONSES:
        return {"usage": usage, "output": response.output, "model": model}
    return Usage(
        usage.input_tokens,
        usage.output_tokens,
        cache_read=usage.input_tokens_details.cached_tokens,
        cache_write=getattr(usage.input_tokens_details, "cache_write_tokens", None),
        reasoning=usage.output_tokens_details.reasoning_tokens,
        model=model,
    )
