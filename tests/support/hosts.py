"""Each framework's real agent loop, over its real model classes, in front of the fake provider."""

import asyncio
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from tokenweir import Policy
from tokenweir.testing import Call, FakeClock, FakeProvider, Reply

SYSTEM = "You maintain the weir's logbook."
MODELS = {"anthropic": "claude-opus-5-5", "openai-chat": "gpt-5", "openai-responses": "gpt-5"}
THINKING = {"type": "adaptive", "display": "summarized"}
OWN_BETA = "interleaved-thinking-2025-05-14"
MOST_STEPS = 500
LIMIT = 6000
#: Only a pause clears, so that a long task has to be summarised.
BOTH_TIERS = Policy(
    working_set=False, idle_gap=3600, break_even=False, pressure_clearing=False, keep_recent=1
)


def shell(command: str) -> str:
    """Runs a command."""
    return "\n".join(f"{command}: gauge {n} reads {n * 37 % 101} cm" for n in range(40))


@contextmanager
def served(fake):
    """The URL of `fake` on loopback, for LiteLLM, which has HTTP clients of its own."""
    transport = fake.transport()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            headers = list(self.headers.items())
            request = httpx2.Request("POST", url + self.path, headers=headers, content=body)
            response = transport.handle_request(request)
            self.send_response(response.status_code)
            self.send_header("content-type", response.headers["content-type"])
            self.end_headers()
            self.wfile.write(response.content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()


def langchain_model(fake, **fields):
    if fake.format == "anthropic":
        from langchain_anthropic import ChatAnthropic

        fields = {"thinking": THINKING, "betas": [OWN_BETA], "max_tokens": 1000, **fields}
        clients = {"client": fake.client(), "async_client": fake.async_client()}
        return ChatAnthropic(model=MODELS[fake.format], api_key="fake", **clients, **fields)
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(
        model=MODELS[fake.format],
        api_key="fake",
        base_url="https://provider.invalid",
        http_client=httpx2.Client(transport=fake.transport()),
        http_async_client=httpx2.AsyncClient(transport=fake.transport()),
        use_responses_api=fake.format == "openai-responses",
        stream_usage=True,
        max_retries=0,
        **fields,
    )


class LangChain:
    """`ask` runs one task of a conversation, and returns all that the host has stored of it."""

    def __init__(self, fake, url, mode, options):
        from langchain.agents import create_agent
        from langgraph.checkpoint.memory import InMemorySaver

        from tokenweir.integrations.langchain import ContextMiddleware

        self.mode, self.adapter = mode, ContextMiddleware(**options)
        fields = {"streaming": True, "output_version": "v1"} if mode == "stream" else {}
        self.agent = create_agent(
            langchain_model(fake, **fields),
            [shell],
            system_prompt=SYSTEM,
            middleware=[self.adapter],
            checkpointer=InMemorySaver(),
        )

    def ask(self, text, conversation="first"):
        config = {"configurable": {"thread_id": conversation}} if conversation else {}
        given = {"messages": [{"role": "user", "content": text}]}
        if self.mode == "async":
            return asyncio.run(self.agent.ainvoke(given, config))["messages"]
        return self.agent.invoke(given, config)["messages"]


def pydantic_ai_model(fake):
    if fake.format == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        settings = {"anthropic_thinking": THINKING, "anthropic_betas": [OWN_BETA]}
        provider = AnthropicProvider(anthropic_client=fake.async_client())
        return AnthropicModel(
            MODELS[fake.format], provider=provider, settings={**settings, "max_tokens": 1000}
        )
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    kind = OpenAIChatModel if fake.format == "openai-chat" else OpenAIResponsesModel
    return kind(MODELS[fake.format], provider=OpenAIProvider(openai_client=fake.async_client()))


class PydanticAI:
    def __init__(self, fake, url, mode, options):
        from pydantic_ai import Agent

        from tokenweir.integrations.pydantic_ai import ContextCapability

        self.mode, self.adapter, self.histories = mode, ContextCapability(**options), {}
        prompt = {"system_prompt" if mode == "stream" else "instructions": SYSTEM}
        model = pydantic_ai_model(fake)
        self.agent = Agent(model, tools=[shell], capabilities=[self.adapter], **prompt)

    def ask(self, text, conversation="first"):
        from pydantic_ai import UsageLimits

        async def watch(_, events):
            async for _ in events:
                pass

        run = self.agent.run(
            text,
            message_history=self.histories.get(conversation),
            usage_limits=UsageLimits(request_limit=MOST_STEPS),
            event_stream_handler=watch if self.mode == "stream" else None,
        )
        self.histories[conversation] = asyncio.run(run).all_messages()
        return self.histories[conversation]


def agents_model(fake, url):
    import agents

    if fake.format == "anthropic":
        from agents.extensions.models.litellm_model import LitellmModel

        return LitellmModel(f"anthropic/{MODELS[fake.format]}", url, "fake")
    chat = fake.format == "openai-chat"
    kind = agents.OpenAIChatCompletionsModel if chat else agents.OpenAIResponsesModel
    return kind(MODELS[fake.format], fake.async_client())


class OpenAIAgents:
    def __init__(self, fake, url, mode, options):
        import agents

        from tokenweir.integrations.openai_agents import ContextModel, recall_tool

        self.mode, self.histories = mode, {}
        self.adapter = ContextModel(agents_model(fake, url), **options)
        settings = agents.ModelSettings(reasoning={"effort": "low"}, include_usage=True)
        if fake.format == "anthropic":
            settings.extra_headers = {"anthropic-beta": OWN_BETA}
        self.agent = agents.Agent(
            "keeper",
            instructions=SYSTEM,
            model=self.adapter,
            model_settings=settings,
            tools=[agents.function_tool(shell), recall_tool],
        )

    def ask(self, text, conversation="first"):
        from agents import Runner

        items = [*self.histories.get(conversation, ()), {"role": "user", "content": text}]

        async def run():
            if self.mode != "stream":
                return await Runner.run(self.agent, items, max_turns=MOST_STEPS)
            result = Runner.run_streamed(self.agent, items, max_turns=MOST_STEPS)
            async for _ in result.stream_events():
                pass
            return result

        self.histories[conversation] = asyncio.run(run()).to_input_list()
        return self.histories[conversation]


def litellm_parameters(format):
    from tokenweir.integrations.litellm import recall_tool

    schema = {"type": "object", "properties": {"command": {"type": "string"}}}
    tool = {"type": "function", "function": {"name": "shell", "parameters": schema}}
    parameters = {"tools": [tool, recall_tool], "max_tokens": 1000}
    if format == "anthropic":
        parameters |= {"thinking": THINKING, "extra_headers": {"anthropic-beta": OWN_BETA}}
    return parameters


def litellm_deployment(format, url):
    provider = "anthropic" if format == "anthropic" else "openai"
    return {"model": f"{provider}/{MODELS[format]}", "api_base": url, "api_key": "fake"}


class LiteLLM:
    """LiteLLM has no loop of its own."""

    def __init__(self, fake, url, mode, options):
        from tokenweir.integrations.litellm import ContextClient

        self.mode, self.histories = mode, {}
        self.adapter = self.client = ContextClient(**options)
        self.parameters = litellm_parameters(fake.format) | litellm_deployment(fake.format, url)

    def reply(self, messages):
        import litellm

        request = {"messages": messages, "max_retries": 0, **self.parameters}
        if self.mode == "stream":
            if request["model"].startswith("openai"):
                request["stream_options"] = {"include_usage": True}
            return litellm.stream_chunk_builder([*self.client.completion(**request, stream=True)])
        if self.mode == "async":
            return asyncio.run(self.client.acompletion(**request))
        return self.client.completion(**request)

    def ask(self, text, conversation="first"):
        messages = self.histories.setdefault(conversation, [{"role": "system", "content": SYSTEM}])
        messages.append({"role": "user", "content": text})
        while True:
            message = self.reply(messages).choices[0].message
            messages.append(message.model_dump(exclude_none=True))
            if not message.tool_calls:
                return messages
            for call in message.tool_calls:
                answer = self.client.answer_recall(call, self.parameters["model"], messages)
                output = answer or {"content": shell(**json.loads(call.function.arguments))}
                messages.append({"role": "tool", "tool_call_id": call.id, **output})


class Run:
    """A host, its adapter and a scripted provider. `route` is the host's class, format and mode."""

    def __init__(self, route, stack, provider_limit=LIMIT, **options):
        kind, self.format, mode = route
        self.clock, self.events = FakeClock(), []
        self.fake = FakeProvider(self.format, input_limit=provider_limit, clock=self.clock)
        options = {"policy": BOTH_TIERS, "input_limit": LIMIT, **options}
        options |= {"clock": self.clock, "on_event": self.events.append}
        self.host = kind(self.fake, stack.enter_context(served(self.fake)), mode, options)

    def task(self, name, steps, conversation="first", note=""):
        """Every third step makes two calls at once."""
        for step in range(steps):
            commands = [f"{name}-{step}-{n}{note}" for n in range(1 + (step % 3 == 2))]
            calls = [Call("shell", {"command": command}) for command in commands]
            self.fake.queue(Reply(f"Step {step}.", calls, thinking=f"On to {name} {step}."))
        self.fake.queue(Reply("Done.", thinking="That is all."))
        return self.host.ask(f"Survey {name}.", conversation)

    def clear(self, conversation="first"):
        """Returns the ref of the first result, which a pause has cleared."""
        self.task(conversation, 4, conversation)
        self.clock.advance(minutes=61)
        self.task("later", 0, conversation)
        return re.search(r"recall ref (r\d{15})", self.sent)[1]

    @property
    def sent(self):
        return json.dumps(self.fake.received[-1].body)

    @property
    def window(self):
        (entry,) = self.host.adapter.pool._live.entries.values()
        return entry.window

    @property
    def kinds(self):
        return [event.kind for event in self.events]


def quoted(text):
    return json.dumps(text)[1:-1]
