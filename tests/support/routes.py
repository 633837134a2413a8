"""One request through an adapter, by each of its host's routes.

They are `direct`, Bedrock's `invoke` and `converse`, and an OpenAI-style `gateway` to Claude; and
`openai` to GPT.
"""

import asyncio
import json

import anthropic

from tests.support import hosts
from tests.support.conversations import prose
from tokenweir.testing import FakeClock, FakeProvider

CLAUDE, ON_BEDROCK, GPT = "claude-opus-5-5", "us.anthropic.claude-opus-5-5", "gpt-6.2-sol"
HOUR = {"type": "ephemeral", "ttl": "1h"}
AWS = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "aws_region_name": "us-east-1"}


def chat_history(calls=6, words=700):
    messages = [{"role": "user", "content": "Survey the weir."}]
    for n in range(calls):
        call = {"name": "shell", "arguments": json.dumps({"command": f"read {n}"})}
        entry = {"id": f"c{n}", "type": "function", "function": call}
        messages.append({"role": "assistant", "content": "", "tool_calls": [entry]})
        messages.append({"role": "tool", "tool_call_id": f"c{n}", "content": prose(words, n)})
    return messages


class Route:
    """`send` takes a Chat history, and the host's own settings. `via` names the route."""

    to_gpt = "openai-chat"

    def __init__(self, via, stack, **options):
        self.via, self.clock, self.events, self.plans = via, FakeClock(), [], []
        format = {"converse": "bedrock-converse", "gateway": "openai-chat", "openai": self.to_gpt}
        self.fake = FakeProvider(format.get(via, "anthropic"), clock=self.clock)
        self.name = {"converse": ON_BEDROCK, "invoke": ON_BEDROCK, "openai": GPT}.get(via, CLAUDE)
        hooks = {"clock": self.clock, "on_event": self.events.append, "on_plan": self.plans.append}
        self.start(stack, options | hooks)

    @property
    def last(self):
        return self.fake.received[-1]

    @property
    def sent(self):
        return json.dumps(self.last.body)

    @property
    def breakpoints(self):
        return self.sent.count('"cache_control"') + self.sent.count('"cachePoint"')

    def reasons(self, kind):
        return [event.reason for event in self.events if event.kind == kind]


class LangChain(Route):
    def start(self, stack, options):
        from langchain_anthropic import ChatAnthropic
        from langchain_aws import ChatBedrockConverse

        from tokenweir.integrations.langchain import ContextMiddleware

        self.adapter, fake = ContextMiddleware(**options), self.fake
        if self.via == "converse":
            clients = {"client": fake.client(), "bedrock_client": fake.client()}
            self.model = ChatBedrockConverse(model=self.name, region_name="us-east-1", **clients)
        elif fake.format == "openai-chat":
            self.model = hosts.langchain_model(fake).model_copy(update={"model_name": self.name})
        else:
            client = fake.client(anthropic.AnthropicBedrock if self.via == "invoke" else None)
            self.model = ChatAnthropic(model=self.name, client=client, api_key="a", max_tokens=999)

    def send(self, messages, before=(), after=(), system=hosts.SYSTEM):
        from langchain.agents import create_agent

        middleware = [*before, self.adapter, *after]
        agent = create_agent(self.model, [hosts.shell], system_prompt=system, middleware=middleware)
        return agent.invoke({"messages": messages})


class PydanticAI(Route):
    to_gpt = "openai-responses"

    def start(self, stack, options):
        from pydantic_ai.models import anthropic as direct
        from pydantic_ai.models import bedrock, openai
        from pydantic_ai.providers.anthropic import AnthropicProvider
        from pydantic_ai.providers.bedrock import BedrockProvider
        from pydantic_ai.providers.openai import OpenAIProvider

        from tokenweir.integrations.pydantic_ai import ContextCapability

        self.adapter, fake = ContextCapability(**options), self.fake
        if self.via == "converse":
            kind, provider = (
                bedrock.BedrockConverseModel,
                BedrockProvider(bedrock_client=fake.client()),
            )
        elif fake.format != "anthropic":
            kind = openai.OpenAIChatModel if self.via == "gateway" else openai.OpenAIResponsesModel
            provider = OpenAIProvider(openai_client=fake.async_client())
        else:
            cloud = anthropic.AsyncAnthropicBedrock if self.via == "invoke" else None
            client = fake.client(cloud) if cloud else fake.async_client()
            kind, provider = direct.AnthropicModel, AnthropicProvider(anthropic_client=client)
        self.model = kind(self.name, provider=provider, settings={"max_tokens": 999})

    def send(self, messages, **settings):
        import pydantic_ai as p

        def converted(message):
            for call in message.get("tool_calls", ()):
                part = p.ToolCallPart("shell", call["function"]["arguments"], call["id"])
                return p.ModelResponse([part])
            if message["role"] == "user":
                return p.ModelRequest([p.UserPromptPart(message["content"])])
            part = p.ToolReturnPart("shell", message["content"], message["tool_call_id"])
            return p.ModelRequest([part])

        parts = {"tools": [hosts.shell], "capabilities": [self.adapter]}
        agent = p.Agent(self.model, instructions=hosts.SYSTEM, **parts)
        history = list(map(converted, messages))
        return asyncio.run(agent.run(message_history=history, model_settings=settings))


class LiteLLM(Route):
    def deployment(self, stack):
        prefixes = {"converse": "bedrock/", "invoke": "bedrock/invoke/"}
        self.model = prefixes.get(self.via, self.fake.format.partition("-")[0] + "/") + self.name
        self.url = stack.enter_context(self.fake.serve())
        self.keys = AWS if "bedrock" in self.model else {}

    def start(self, stack, options):
        from tokenweir.integrations.litellm import ContextClient

        self.deployment(stack)
        self.adapter = ContextClient(**options)

    def send(self, messages, **settings):
        given = hosts.litellm_parameters("openai-chat") | self.keys | settings
        messages = [{"role": "system", "content": hosts.SYSTEM}, *messages]
        return self.adapter.completion(
            self.model, messages, api_base=self.url, api_key="a", max_retries=0, **given
        )


class OpenAIAgents(LiteLLM):
    def start(self, stack, options):
        from agents.extensions.models.litellm_model import LitellmModel

        from tokenweir.integrations.openai_agents import ContextModel

        self.deployment(stack)
        self.adapter = ContextModel(LitellmModel(self.model, self.url, "a"), **options)

    def send(self, messages, extra_body=None, **settings):
        import agents

        def converted(message):
            for call in message.get("tool_calls", ()):
                return {"type": "function_call", "call_id": call["id"], **call["function"]}
            if message["role"] == "user":
                return message
            kind, output = "function_call_output", message["content"]
            return {"type": kind, "call_id": message["tool_call_id"], "output": output}

        agent = agents.Agent(
            "keeper",
            instructions=hosts.SYSTEM,
            model=self.adapter,
            model_settings=agents.ModelSettings(
                extra_body=extra_body, extra_args=self.keys | settings
            ),
            tools=[agents.function_tool(hosts.shell)],
        )
        return asyncio.run(agents.Runner.run(agent, list(map(converted, messages))))


HOSTS = LangChain, PydanticAI, LiteLLM, OpenAIAgents
