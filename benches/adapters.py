"""One request through each framework adapter, and through that framework's own context tools.

A `Conversation` holds a history in its framework's objects. `advance` adds a turn and does what the
framework does before its hook; each of `tools` is then one pass through a hook. The model is a stub
that answers at once, so only the hook is timed.
"""

import json
import statistics
import time
from types import SimpleNamespace

from benches import histories
from tokenweir import Policy

OURS = "tokenweir"
MODELS = {"gpt": "gpt-5", "claude": "claude-opus-4-7"}
SYSTEM = "You are a coding agent. Use the shell, and say what you found."
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
#: With `cleared`, old results were cleared once, and every request carries those edits.
STATES = ("untouched", "cleared")
ONLY_WHEN_COLD = Policy(break_even=False)


def finish(coroutine):
    """Runs a coroutine that never waits, without the cost of an event loop."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("the hook waited")


class Conversation:
    format = "openai-chat"

    def __init__(self, length, model="gpt", state="untouched", **options):
        self.model, self.now, self.given = MODELS[model], 0.0, None
        options = {"policy": ONLY_WHEN_COLD, "input_limit": histories.NO_LIMIT} | options
        self.adapter = self.start(clock=lambda: self.now, **options)
        self.tools = {OURS: self.ours, **self.peers()}
        wire, self._turns = histories.history(self.format, length)
        self.messages = list(map(self.convert, wire))
        for gap in 0, 7200 * (state == "cleared"):
            self.now += gap
            self.advance()
            self.ours()

    def advance(self):
        self.messages += map(self.convert, next(self._turns))
        # Freeing the last request is the framework's cost, whichever tool holds it longest.
        self.last = self.given
        self.sent, self.given = None, self.before_hook()

    @property
    def window(self):
        (entry,) = self.adapter.pool._live.entries.values()
        return entry.window

    def prompt_tokens(self):
        """What the stub reports: it has no tokenizer, so it agrees with the window."""
        return self.window._engine.tokens


class LangChain(Conversation):
    def start(self, **options):
        from langchain.agents.middleware import ModelResponse
        from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.tools import StructuredTool

        from tokenweir.integrations.langchain import ContextMiddleware

        class Stub(GenericFakeChatModel):
            model: str

        self.stub, self.state = Stub(messages=iter(()), model=self.model), {}
        self.shell = StructuredTool(name="shell", description="Runs it.", args_schema=SCHEMA)
        self.usage = {"input_tokens": 0, "output_tokens": 50, "total_tokens": 0}
        self.response = ModelResponse([AIMessage("")])
        self.response.result[0].usage_metadata = self.usage
        return ContextMiddleware(**options)

    def convert(self, wire):
        from uuid import uuid4

        from langchain_core.messages import convert_to_messages

        return convert_to_messages([{**wire, "id": str(uuid4())}])[0]

    def before_hook(self):
        from langchain.agents.middleware import ModelRequest
        from langgraph.runtime import ExecutionInfo, Runtime

        state = {**self.state, "messages": list(self.messages)}
        return ModelRequest(
            model=self.stub,
            messages=state["messages"],
            system_prompt=SYSTEM,
            tools=[self.shell, *self.adapter.tools],
            state=state,
            runtime=Runtime(execution_info=ExecutionInfo("", "model:1", "", "thread")),
        )

    def _handle(self, request):
        self.sent, self.usage["input_tokens"] = request.messages, self.prompt_tokens()
        return self.response

    def ours(self):
        self.state = self.adapter.wrap_model_call(self.given, self._handle).command.update

    def peers(self):
        from langchain.agents import middleware

        summariser = middleware.SummarizationMiddleware(
            self.stub, trigger=("tokens", histories.NO_LIMIT)
        )
        edit = middleware.ClearToolUsesEdit(trigger=histories.NO_LIMIT)
        editor = middleware.ContextEditingMiddleware(edits=[edit])

        def summarise():
            changed = summariser.before_model(self.given.state, self.given.runtime)
            self.sent = changed or self.given.messages

        return {
            "SummarizationMiddleware": summarise,
            "ContextEditingMiddleware": lambda: editor.wrap_model_call(self.given, self._handle),
        }


class PydanticAI(Conversation):
    """`ClearToolResults` takes the last reply's usage, and reads only the messages after it."""

    reported = 1000

    def start(self, **options):
        from pydantic_ai import ModelResponse, RunContext, RunUsage
        from pydantic_ai.models.test import TestModel

        from tokenweir.integrations.pydantic_ai import ContextCapability

        self.stub, self.response = TestModel(model_name=self.model), ModelResponse([])
        self.response.usage.output_tokens = 50
        self.context = RunContext(deps=None, model=self.stub, usage=RunUsage())
        return ContextCapability(**options)

    def convert(self, wire):
        import pydantic_ai as p

        if wire["role"] == "assistant":
            (call,) = wire["tool_calls"]
            arguments = call["function"]["arguments"]
            parts = [p.TextPart(wire["content"]), p.ToolCallPart("shell", arguments, call["id"])]
            return p.ModelResponse(parts, usage=p.RequestUsage(input_tokens=self.reported))
        if wire["role"] == "tool":
            part = p.ToolReturnPart("shell", wire["content"], wire["tool_call_id"])
        else:
            part = p.UserPromptPart(wire["content"])
        return p.ModelRequest([part], instructions=SYSTEM)

    def before_hook(self):
        from pydantic_ai import InstructionPart, ToolDefinition
        from pydantic_ai.models import ModelRequestContext, ModelRequestParameters

        parameters = ModelRequestParameters(
            function_tools=[ToolDefinition(name="shell", parameters_json_schema=SCHEMA)],
            instruction_parts=[InstructionPart(SYSTEM)],
        )
        return ModelRequestContext(
            model=self.stub,
            messages=list(self.messages),
            model_settings=None,
            model_request_parameters=parameters,
        )

    def ours(self):
        adapter, context, response = self.adapter, self.context, self.response
        self.sent = finish(adapter.prepare_model_request(context, self.given)).messages
        response.usage.input_tokens = self.prompt_tokens()
        finish(adapter.after_model_request(context, request_context=self.given, response=response))

    def peers(self):
        from pydantic_ai_harness.compaction import ClearToolResults

        def hook(peer):
            def run():
                self.sent = finish(peer.before_model_request(self.context, self.given)).messages

            return run

        return {
            "ClearToolResults": hook(ClearToolResults(max_tokens=histories.NO_LIMIT)),
            "ClearToolResults, triggered": hook(ClearToolResults(max_tokens=1)),
        }


class PydanticAIWithoutUsage(PydanticAI):
    """A history from a UI or a database. `ClearToolResults` then estimates every message."""

    reported = 0


class OpenAIAgents(Conversation):
    format = "openai-responses"

    def start(self, **options):
        import agents

        from tokenweir.integrations.openai_agents import ContextModel

        response = agents.ModelResponse([], agents.Usage(output_tokens=50), None)

        class Stub(agents.Model):
            model, stream_response = self.model, None

            async def get_response(_, system, items, *rest, **context):
                self.sent, response.usage.input_tokens = items, self.prompt_tokens()
                return response

        tools = [agents.FunctionTool("shell", "Runs it.", SCHEMA, None, strict_json_schema=False)]
        self.rest = agents.ModelSettings(), tools, None, [], agents.ModelTracing.DISABLED
        return ContextModel(Stub(), **options)

    def convert(self, wire):
        from openai.types.responses import ResponseFunctionToolCall

        return ResponseFunctionToolCall(**wire) if wire.get("type") == "function_call" else wire

    def before_hook(self):
        """As the runner does, it dumps what the model said and copies the rest, each time."""
        return [
            dict(item) if isinstance(item, dict) else item.model_dump(exclude_unset=True)
            for item in self.messages
        ]

    def ours(self):
        finish(self.adapter.get_response(SYSTEM, self.given, *self.rest))

    def peers(self):
        from agents.extensions import ToolOutputTrimmer
        from agents.run_config import CallModelData, ModelInputData

        peer = ToolOutputTrimmer()

        def trim():
            self.sent = peer(CallModelData(ModelInputData(self.given, SYSTEM), None, None)).input

        return {"ToolOutputTrimmer": trim}


class LiteLLM(Conversation):
    """The hook, as the SDK and `Router` call it. `ContextClient` does the same work."""

    def start(self, **options):
        from litellm import Usage

        from tokenweir.integrations.litellm import ContextHook

        self.response = SimpleNamespace(usage=Usage(completion_tokens=50))
        return ContextHook(**options)

    convert = staticmethod(dict)

    def before_hook(self):
        tool = {"type": "function", "function": {"name": "shell", "parameters": SCHEMA}}
        messages = [{"role": "system", "content": SYSTEM}, *self.messages]
        return {"model": self.model, "messages": messages, "tools": [tool]}

    def ours(self):
        hook = self.adapter
        planned = finish(hook.async_pre_call_deployment_hook(self.given, "acompletion"))
        self.sent, self.response.usage.prompt_tokens = planned["messages"][1:], self.prompt_tokens()
        finish(hook.async_post_call_success_deployment_hook(planned, self.response, "acompletion"))

    def peers(self):
        from litellm import token_counter

        def count():
            assert token_counter(**self.given)
            self.sent = self.messages

        return {"token_counter": count}


class LiteLLMProxy(LiteLLM):
    def before_hook(self):
        """A proxy parses each request anew."""
        return json.loads(json.dumps(super().before_hook()))


ADAPTERS = {
    "langchain": LangChain,
    "pydantic-ai": PydanticAI,
    "pydantic-ai-without-usage": PydanticAIWithoutUsage,
    "openai-agents": OpenAIAgents,
    "litellm": LiteLLM,
    "litellm-proxy": LiteLLMProxy,
}


def request_seconds(adapter, length, *, tool=OURS, model="gpt", state="untouched", rounds=21):
    """The median CPU time of one request after one more turn, at about `length` messages."""
    conversation, times = ADAPTERS[adapter](length, model, state), []
    for _ in range(rounds):
        conversation.advance()
        began = time.thread_time()
        conversation.tools[tool]()
        times.append(time.thread_time() - began)
    return statistics.median(times)
