"""Middleware for LangChain's `create_agent`, with its state in the LangGraph checkpoint."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
)
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.types import Command

from tokenweir import _recall
from tokenweir._checks import Format
from tokenweir._events import Plan
from tokenweir.integrations import _bridge, _wire
from tokenweir.integrations._bridge import Bridge, Crossing
from tokenweir.integrations._langchain_messages import DIALECT, blocks
from tokenweir.integrations._wire import ANTHROPIC, CHAT, Json
from tokenweir.pool import Call

__all__ = ["ContextMiddleware"]

_MOST_DEFINITIONS = 4096
#: What `ChatAnthropic` sends when it is given only an effort. An edit must keep it.
_THINKING_FOR_AN_EFFORT = {"type": "adaptive", "display": "summarized"}

_Request = ModelRequest[Any]
_Response = ModelResponse[Any]


class _State(AgentState[Any]):
    #: By wire format, since an agent may change its model.
    tokenweir: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]


class ContextMiddleware(AgentMiddleware[_State, Any]):
    """Counts, clears and compacts what the model is sent. The graph's messages stay whole.

    Put it last in `middleware`, so that it sees the request as the others leave it.

    Args:
        recall: Give the agent the tool that fetches what was cleared.
        options: Those of `WindowPool` and `ContextWindow`.
    """

    state_schema = _State

    def __init__(self, *, recall: bool = True, **options: Any) -> None:
        self._bridge = Bridge(DIALECT, options)
        self.pool = self._bridge.pool
        self.tools = [self._recall_tool()] if recall else []
        self._definitions: dict[tuple[str, int], tuple[Any, str | None, Json]] = {}
        self._formats: dict[Format, None] = {}

    def wrap_model_call(
        self, request: _Request, handler: Callable[[_Request], _Response]
    ) -> _Response | ExtendedModelResponse[Any]:
        if getattr(request.model, "use_previous_response_id", False):
            return handler(request)
        with self._crossing(request) as crossing:
            thread, state = _checkpointed(request, crossing.format)
            call = self.pool.prepare(crossing.format, crossing.request, thread, state=state)
            response = call.send(lambda _: handler(_planned(request, crossing, call.plan)))
        call.record(_usage(crossing.format, response))
        return _with_state(request, response, crossing.format, call) if thread else response

    async def awrap_model_call(
        self, request: _Request, handler: Callable[[_Request], Awaitable[_Response]]
    ) -> _Response | ExtendedModelResponse[Any]:
        if getattr(request.model, "use_previous_response_id", False):
            return await handler(request)
        with self._crossing(request) as crossing:
            thread, state = _checkpointed(request, crossing.format)
            call = await self.pool.aprepare(crossing.format, crossing.request, thread, state=state)
            response = await call.asend(lambda _: handler(_planned(request, crossing, call.plan)))
        await call.arecord(_usage(crossing.format, response))
        return _with_state(request, response, crossing.format, call) if thread else response

    def _crossing(self, request: _Request) -> Crossing:
        settings = _settings(request)
        name = settings.get("model_name") or settings.get("model_id") or settings.get("model")
        name = name if isinstance(name, str) else ""
        format = _wire.format_for(name)
        self._formats[format] = None
        parameters = {
            "model": name,
            "max_tokens": settings.get("max_tokens"),
            "tools": [self._definition(format, tool) for tool in request.tools],
        }
        if format == ANTHROPIC:
            parameters |= {key: settings[key] for key in _wire.SETTINGS if settings.get(key)}
            if settings.get("reasoning_effort") or settings.get("effort"):
                parameters.setdefault("thinking", _THINKING_FOR_AN_EFFORT)
        system = blocks(request.system_message.content) if request.system_message else []
        return Crossing(
            self._bridge, format, request.messages, system, parameters, "betas" in settings
        )

    def _definition(self, format: str, tool: Any) -> Json:
        """Deriving a tool's schema takes longer than all the rest of a request."""
        if isinstance(tool, dict):
            return _wire.any_tool(format, tool)
        known = self._definitions.get((format, id(tool)))
        description = getattr(tool, "description", None)
        if known is None or known[1] != description:
            if len(self._definitions) >= _MOST_DEFINITIONS:
                self._definitions.clear()
            known = tool, description, _wire.any_tool(format, convert_to_openai_tool(tool))
            self._definitions[format, id(tool)] = known
        return known[2]

    def _recall_tool(self) -> StructuredTool:
        described = _recall.SCHEMA["properties"]

        def recall(
            ref: Annotated[str, described["ref"]["description"]],
            runtime: ToolRuntime[Any, Any],
            offset: Annotated[int, described["offset"]["description"]] = 0,
        ) -> str:
            thread = _thread(runtime, runtime.state)
            for format in [*self._formats] or (ANTHROPIC, CHAT):
                # The thread's window has the messages as other middleware left them.
                window = thread and self.pool.find(format, conversation=thread)
                text, found = _bridge.recall(window or None, ref, offset)
                if not found:
                    with Crossing(self._bridge, format, runtime.state["messages"], [], {}) as whole:
                        window = self.pool.find(format, whole.request)
                    text, found = _bridge.recall(window, ref, offset)
                if found:
                    return text
            raise ToolException(text)

        return StructuredTool.from_function(
            recall, name=_recall.NAME, description=_recall.DESCRIPTION, handle_tool_error=True
        )


def _settings(request: _Request) -> Json:
    """The model's fields, under what the request and `extra_body` override."""
    fields = vars(getattr(request.model, "bound", request.model))
    bound = getattr(request.model, "kwargs", None) if "bound" in vars(request.model) else None
    settings = {**fields, **(fields.get("model_kwargs") or {}), **(bound or {})}
    settings |= request.model_settings
    return settings | (settings.get("extra_body") or {})


def _thread(runtime: Any, state: Any) -> str | None:
    """The thread, and the subgraph within it: each has messages of its own.

    The first message's id tells apart threads of one name, as in two checkpointers.
    """
    info = getattr(runtime, "execution_info", None)
    if info is None or info.thread_id is None:
        return None
    first = getattr(next(iter(state.get("messages") or ()), None), "id", None)
    return repr((str(info.thread_id), info.checkpoint_ns.rpartition("|")[0], first))


def _checkpointed(request: _Request, format: str) -> tuple[str | None, Json | None]:
    saved: Any = request.state.get("tokenweir")
    thread = _thread(request.runtime, request.state)
    return thread, saved.get(format) if isinstance(saved, dict) else saved


def _with_state(
    request: _Request, response: _Response, format: str, call: Call
) -> ExtendedModelResponse[Any]:
    saved = request.state.get("tokenweir")
    states = {**(saved if isinstance(saved, dict) else {}), format: call.state()}
    return ExtendedModelResponse(response, Command(update={"tokenweir": states}))


def _planned(request: _Request, crossing: Crossing, plan: Plan) -> _Request:
    messages, added = crossing.messages(plan), crossing.additions(plan)
    if added is None:
        return request if messages is request.messages else request.override(messages=messages)
    settings = _settings(request)
    # `betas` replaces the client's own header, and a request's own header replaces `betas`.
    given = {**(settings.get("default_headers") or {}), **(settings.get("extra_headers") or {})}
    betas = [*(settings.get("betas") or ()), *added.headers(given)["anthropic-beta"].split(",")]
    extra: Json = {
        "betas": [*dict.fromkeys(betas)],
        "extra_body": {**(settings.get("extra_body") or {}), **added.body},
    }
    if own := settings.get("extra_headers"):
        extra["extra_headers"] = added._replace(betas=betas).headers(own)
    return request.override(messages=messages, model_settings=request.model_settings | extra)


def _usage(format: str, response: _Response) -> Json | None:
    reply = next(iter(response.result), None)
    if not isinstance(reply, AIMessage) or not (usage := reply.usage_metadata):
        return None
    cache: Any = usage.get("input_token_details") or {}
    long = cache.get("ephemeral_1h_input_tokens") or 0
    kinds = (
        {item.get("type") for item in reply.content if isinstance(item, dict)}
        if isinstance(reply.content, list)
        else set()
    )
    return _wire.usage(
        format,
        usage["input_tokens"],
        usage["output_tokens"],
        cache_read=cache.get("cache_read") or 0,
        cache_write=cache.get("cache_creation")
        or long + (cache.get("ephemeral_5m_input_tokens") or 0),
        cache_write_1h=long,
        reasoning=(usage.get("output_token_details") or {}).get("reasoning"),
        server_tools=not kinds.isdisjoint(("server_tool_use", "server_tool_call", "mcp_tool_use")),
    )
