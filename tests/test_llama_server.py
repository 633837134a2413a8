"""A wrapped tool loop against a real llama.cpp server. scripts/test-hosts installs one."""

import os

import httpx2
import openai
import pytest

from tokenweir import Conversation, wrap
from tokenweir.summarizers import ModelSummarizer

PROGRAM = os.environ.get("LLAMA_SERVER")
pytestmark = pytest.mark.skipif(not PROGRAM, reason="needs LLAMA_SERVER: run scripts/test-hosts")

CONTEXT = 4096
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "shell", "parameters": SCHEMA}}]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    from tests.support.llama_server import serving

    with serving(PROGRAM, tmp_path_factory.mktemp("llama"), CONTEXT) as url:
        yield url


@pytest.fixture
def statuses():
    return []


@pytest.fixture
def bare(url, statuses):
    hooks = {"response": [lambda response: statuses.append(response.status_code)]}
    with httpx2.Client(trust_env=False, event_hooks=hooks) as http:
        yield openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)


def work(client, steps, stream=False):
    """Yields the server's count of each prompt. The user speaks up every seventh step."""
    messages = [{"role": "system", "content": "You mend builds."}]
    for step in range(steps):
        if step % 7 == 0:
            messages += [{"role": "assistant", "content": "That part builds."}] if step else []
            wish = f"Now build part {step}. " + "Keep the old interface as it is. " * 12
            messages.append({"role": "user", "content": wish})
        request = {"model": "tiny", "messages": messages, "tools": TOOLS, "max_tokens": 64}
        if stream:
            chunks = client.chat.completions.create(
                **request, stream=True, stream_options={"include_usage": True}
            )
            usage, call = list(chunks)[-1].usage, f"call_{step}"
        else:
            reply = client.chat.completions.create(**request)
            usage, call = reply.usage, reply.choices[0].message.tool_calls[0].id
        function = {"name": "shell", "arguments": '{"command": "make"}'}
        calls = [{"id": call, "type": "function", "function": function}]
        log = "".join(f"compiling unit {step}.{n} with no warnings\n" for n in range(12))
        messages.append({"role": "assistant", "content": None, "tool_calls": calls})
        messages.append({"role": "tool", "tool_call_id": call, "content": log})
        yield usage.prompt_tokens


def test_the_server_refuses_the_bare_loop_and_roles_that_do_not_alternate(bare):
    with pytest.raises(openai.BadRequestError, match="exceeds the available context size"):
        list(work(bare, 30))
    with pytest.raises(openai.APIStatusError, match="roles must alternate"):
        messages = [{"role": "user", "content": "Hello."}] * 2
        bare.chat.completions.create(model="tiny", messages=messages)


@pytest.mark.parametrize(
    ("profile", "stream"), [("digest", False), ("digest", True), ("model", False)]
)
def test_a_wrapped_loop_learns_the_limit_and_meets_both_tiers(bare, statuses, profile, stream):
    events = []
    summarizer = ModelSummarizer(bare) if profile == "model" else None
    client = wrap(bare, summarizer=summarizer, on_event=events.append)
    with Conversation() as conversation:
        for billed in work(client, 70, stream):
            if conversation.plan.input_limit == CONTEXT and not conversation.plan.events:
                assert conversation.plan.tokens == pytest.approx(billed, rel=0.1)

    kinds = {event.kind for event in events}
    assert {"limit_learned", "cleared", "compacted"} <= kinds
    assert not kinds & {"unmanaged", "compaction_failed", "usage_distrusted"}
    assert {event.profile for event in events if event.kind == "compacted"} == {profile}
    assert conversation.plan.input_limit == CONTEXT
    assert [status for status in statuses if status != 200] == [400]
