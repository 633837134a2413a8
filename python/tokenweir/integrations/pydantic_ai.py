"""A capability for Pydantic AI agents."""

from copy import copy
from dataclasses import replace
from typing import Any, Self

from pydantic_ai import RunContext, Tool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import RetryModelRequest, ToolFailed
from pydantic_ai.messages import ModelResponse, NativeToolCallPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset

from tokenweir import _recall
from tokenweir._sdks import refusals
from tokenweir.integrations import _bridge, _wire
from tokenweir.integrations._bridge import Bridge, Crossing
from tokenweir.integrations._pydantic_ai_messages import DIALECT
from tokenweir.integrations._wire import ANTHROPIC, Json
from tokenweir.pool import Call

__all__ = ["ContextCapability"]


class ContextCapability(AbstractCapability[Any]):
    """Counts, clears and compacts what the model is sent. The run's messages stay whole.

    Put it last in `capabilities`, so that it sees the request as the others leave it.

    Args:
        recall: Give the agent the tool that fetches what was cleared.
        options: Those of `WindowPool` and `ContextWindow`.
    """

    def __init__(self, *, recall: bool = True, **options: Any) -> None:
        super().__init__()
        self._bridge = Bridge(DIALECT, options)
        self.pool = self._bridge.pool
        self._offers_recall = recall
        #: The rest belongs to one run.
        self._call: Call | None = None
        self._format = ANTHROPIC
        self._has_repaired = False

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return copy(self)

    def get_toolset(self) -> AbstractToolset[Any] | None:
        if not self._offers_recall:
            return None
        tool = Tool.from_schema(self._recall, _recall.NAME, _recall.DESCRIPTION, _recall.SCHEMA)
        return FunctionToolset([tool], id="tokenweir")

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        with self._crossing(request_context) as crossing:
            call = await self.pool.aprepare(crossing.format, crossing.request)
            request_context.messages = crossing.messages(call.plan)
        self._call, self._format = call, crossing.format
        if added := crossing.additions(call.plan):
            request_context.model_settings = _settings_with(request_context, added)
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        self._has_repaired = False
        if self._call is not None:
            await self._call.arecord(_usage(self._format, response))
        return response

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        is_stale = refusals.is_stale_thinking(error)
        if self._call is None or (is_stale and self._has_repaired):
            raise error
        self._has_repaired |= is_stale
        # The window keeps what it decides now, so the next attempt is planned to fit.
        await self._call.arecover(error)
        raise RetryModelRequest

    def _crossing(self, context: ModelRequestContext) -> Crossing:
        name, given = context.model.model_name, context.model_request_parameters
        format, settings = _wire.format_for(name), _settings(context)
        tools = [
            _wire.tool(format, tool.name, tool.description, tool.parameters_json_schema)
            for tool in (*given.declared_function_tools, *given.output_tools)
        ]
        parameters = {"model": name, "tools": tools, "max_tokens": settings.get("max_tokens")}
        if format == ANTHROPIC:
            body = settings.get("extra_body") or {}
            for key in "thinking", "context_management":
                if value := body.get(key) or settings.get(f"anthropic_{key}"):
                    parameters[key] = value
            if "thinking" not in parameters and (thinking := _thinking(context, settings)):
                parameters["thinking"] = thinking
        system = [_wire.text(part.content) for part in given.instruction_parts or ()]
        takes_betas = context.model.system == "anthropic"
        return Crossing(self._bridge, format, context.messages, system, parameters, takes_betas)

    async def _recall(self, ref: str = "", offset: int = 0, **_: Any) -> str:
        text, found = _bridge.recall(self._call.window if self._call else None, ref, offset)
        if not found:
            raise ToolFailed(text)
        return text


def _settings(context: ModelRequestContext) -> Json:
    return {**(context.model.settings or {}), **(context.model_settings or {})}


def _thinking(context: ModelRequestContext, settings: Json) -> Json | None:
    """What the model makes of the settings that all providers share. An edit must keep it."""
    given = context.model_request_parameters
    translate = getattr(context.model, "_translate_thinking", None)
    if translate is None or context.model.system != "anthropic":
        return None
    if settings.get("thinking", given.thinking) != given.thinking:
        given = replace(given, thinking=settings["thinking"])
    return translate(settings, given) or None


def _settings_with(context: ModelRequestContext, added: _bridge.Additions) -> Any:
    settings = _settings(context)
    return {
        **(context.model_settings or {}),
        "extra_headers": added.headers(settings.get("extra_headers")),
        "extra_body": {**(settings.get("extra_body") or {}), **added.body},
    }


def _usage(format: str, response: ModelResponse) -> Json | None:
    usage = response.usage
    return _wire.usage(
        format,
        usage.input_tokens,
        usage.output_tokens,
        cache_read=usage.cache_read_tokens,
        cache_write=usage.cache_write_tokens,
        cache_write_1h=usage.cache_write_1h_tokens,
        reasoning=usage.output_reasoning_tokens or None,
        server_tools=any(isinstance(part, NativeToolCallPart) for part in response.parts),
    )
