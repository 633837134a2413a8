"""A model wrapper for the OpenAI Agents SDK.

It is a model, not a `call_model_input_filter`, because a filter is shown no tools, usage or errors.
"""

import json
import weakref
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from agents import FunctionTool, Handoff, Model, ModelProvider, ModelSettings, MultiProvider, Tool
from agents.agent_output import AgentOutputSchemaBase
from agents.items import ModelResponse, TResponseInputItem, TResponseStreamEvent
from agents.models.interface import ModelTracing
from agents.tool_context import ToolContext

from tokenweir import _recall
from tokenweir._checks import Format
from tokenweir._events import Plan
from tokenweir.integrations import _bridge, _litellm_claude, _wire
from tokenweir.integrations._bridge import Bridge, Crossing, Direct
from tokenweir.integrations._responses_items import DIALECT
from tokenweir.integrations._wire import ANTHROPIC, Json
from tokenweir.pool import Call

__all__ = ["ContextModel", "ContextModelProvider", "recall_tool"]

_RESPONSES: Format = "openai-responses"
#: By name, since some are in optional packages. They turn the items into Chat messages.
_CHAT_MODELS = ("OpenAIChatCompletionsModel", "LitellmModel", "AnyLLMModel")

#: The model call behind each live recall call, by the address of the SDK's object for the latter.
#: Call ids would not do: some providers repeat them in every conversation.
_askers: dict[int, Call] = {}


async def _answer(context: ToolContext[Any], arguments: str) -> str:
    call = _askers.pop(id(context.tool_call), None)
    try:
        given = json.loads(arguments)
        ref, offset = given["ref"], given.get("offset") or 0
    except (ValueError, TypeError, KeyError, RecursionError):
        ref, offset = "", 0
    return _bridge.recall(call.window if call else None, ref, offset)[0]


#: Add it to the `tools` of an agent whose model is a `ContextModel`.
recall_tool = FunctionTool(
    _recall.NAME, _recall.DESCRIPTION, _recall.SCHEMA, _answer, strict_json_schema=False
)


class ContextModelProvider(ModelProvider):
    """For `RunConfig(model_provider=...)`: manages every agent that names its model by a string.

    Args:
        provider: What turns names into models. The default is the SDK's.
        options: Those of `WindowPool` and `ContextWindow`.
    """

    def __init__(self, provider: ModelProvider | None = None, **options: Any) -> None:
        self._provider = provider or MultiProvider()
        self._bridge = Bridge(DIALECT, options)
        self.pool = self._bridge.pool

    def get_model(self, model_name: str | None) -> Model:
        return ContextModel(self._provider.get_model(model_name), _bridge=self._bridge)

    async def aclose(self) -> None:
        await self._provider.aclose()


class ContextModel(Model):
    """Counts, clears and compacts what `model` is sent. The run's items and session stay whole.

    Args:
        model: A model, or a name for the SDK's default provider.
        options: Those of `WindowPool` and `ContextWindow`.
    """

    def __init__(
        self, model: Model | str, *, _bridge: Bridge | None = None, **options: Any
    ) -> None:
        self.wrapped = MultiProvider().get_model(model) if isinstance(model, str) else model
        self._bridge = _bridge or Bridge(DIALECT, options)
        self.pool = self._bridge.pool
        self._kinds = {kind.__name__ for kind in type(self.wrapped).__mro__}
        route = str(getattr(self.wrapped, "model", ""))
        self._takes_betas = "LitellmModel" in self._kinds and _litellm_claude.takes_betas(route)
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
        rest = tools, output_schema, handoffs, tracing

        def send(items: Any, settings: ModelSettings) -> Awaitable[ModelResponse]:
            return self.wrapped.get_response(system_instructions, items, settings, *rest, **context)

        if _is_held_by_server(context):
            return await send(input, model_settings)
        with self._crossing(system_instructions, input, model_settings, *rest[:3]) as crossing:
            call = await self.pool.aprepare(crossing.format, crossing.request)
            response = await call.asend(
                lambda _: send(*_planned(crossing, call.plan, model_settings))
            )
        await _take_in(call, crossing.format, response)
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
        rest, call = (tools, output_schema, handoffs, tracing), None

        async def start(items: Any, settings: ModelSettings) -> tuple[Any, Any]:
            """Until the first event is out, a refused request can be sent again."""
            stream = self.wrapped.stream_response(
                system_instructions, items, settings, *rest, **context
            )
            return stream, await anext(stream, None)

        if _is_held_by_server(context):
            stream, event = await start(input, model_settings)
        else:
            with self._crossing(system_instructions, input, model_settings, *rest[:3]) as crossing:
                call = await self.pool.aprepare(crossing.format, crossing.request)
                stream, event = await call.asend(
                    lambda _: start(*_planned(crossing, call.plan, model_settings))
                )
        async with aclosing(stream):
            while event is not None:
                if call and event.type in ("response.completed", "response.incomplete"):
                    await _take_in(call, crossing.format, event.response)
                yield event
                event = await anext(stream, None)

    def _crossing(
        self,
        system: str | None,
        input: str | list[TResponseInputItem],
        settings: ModelSettings,
        tools: list[Tool],
        output: AgentOutputSchemaBase | None,
        handoffs: list[Handoff[Any, Any]],
    ) -> Crossing | Direct:
        name = getattr(self.wrapped, "model", "")
        name = _wire.bare_name(name) if isinstance(name, str) else ""
        items: list[Any] = [{"role": "user", "content": input}] if isinstance(input, str) else input
        definitions = _definitions(tools, handoffs)
        format = _wire.format_for(name)
        if format != ANTHROPIC and self._kinds.isdisjoint(_CHAT_MODELS):
            body: Json = {"model": name, "instructions": system, "input": items}
            body |= {"tools": definitions, "max_output_tokens": settings.max_tokens}
            if output is not None and not output.is_plain_text():
                schema = {"name": output.name(), "schema": output.json_schema()}
                body["text"] = {"format": {"type": "json_schema", **schema}}
            return Direct(_RESPONSES, body)
        parameters: Json = {"model": name, "max_tokens": settings.max_tokens}
        parameters["tools"] = [_wire.any_tool(format, each) for each in definitions]
        if format == ANTHROPIC:
            effort = settings.reasoning and settings.reasoning.effort
            if effort and self._takes_betas:
                arguments = {"reasoning_effort": effort, **(settings.extra_args or {})}
                parameters |= _litellm_claude.settings(name, arguments, _extra_body(settings))
            else:
                # Without a reasoning effort the SDK sends no thinking back.
                parameters["thinking"] = _bridge.THINKING_OFF
        blocks = _wire.chat_blocks(system)
        return Crossing(self._bridge, format, items, blocks, parameters, self._takes_betas)


def _extra_body(settings: ModelSettings) -> Json:
    return dict(settings.extra_body) if isinstance(settings.extra_body, Mapping) else {}


def _planned(
    crossing: Crossing | Direct, plan: Plan, settings: ModelSettings
) -> tuple[list[Any], ModelSettings]:
    if added := crossing.additions(plan):
        settings = replace(
            settings,
            extra_args={**(settings.extra_args or {}), **added.body},
            extra_body=_litellm_claude.without(_extra_body(settings), added.body) or None,
            extra_headers=added.headers(settings.extra_headers),
        )
    return crossing.messages(plan), settings


def _is_held_by_server(context: Json) -> bool:
    """Such a request holds only its new items, so nothing in it tells which conversation it is."""
    return bool(context.get("previous_response_id") or context.get("conversation_id"))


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


async def _take_in(call: Call, format: str, response: Any) -> None:
    for item in response.output:
        if getattr(item, "name", None) == _recall.NAME:
            _askers[id(item)] = call
            weakref.finalize(item, _askers.pop, id(item), None)
    if not (usage := response.usage) or not usage.input_tokens:
        return None
    if format == _RESPONSES:
        return await call.arecord({"usage": usage, "output": response.output})
    figures = _wire.usage(
        format,
        usage.input_tokens,
        usage.output_tokens,
        cache_read=usage.input_tokens_details.cached_tokens or 0,
        cache_write=getattr(usage.input_tokens_details, "cache_write_tokens", 0) or 0,
        reasoning=usage.output_tokens_details.reasoning_tokens,
    )
    return await call.arecord(figures)
