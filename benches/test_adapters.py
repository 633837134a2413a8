"""Our overhead on one request through each adapter, beside that framework's own context tools.

Unless a name says otherwise, those tools never trigger, which is when they are fastest.
"""

import pytest

from benches.adapters import ADAPTERS, MODELS, OURS, STATES

LENGTHS = (100, 1000, 10_000)
PEERS = [
    ("langchain", "SummarizationMiddleware"),
    ("langchain", "ContextEditingMiddleware"),
    ("pydantic-ai", "ClearToolResults"),
    ("pydantic-ai", "ClearToolResults, triggered"),
    ("pydantic-ai-without-usage", "ClearToolResults"),
    ("openai-agents", "ToolOutputTrimmer"),
    ("litellm", "token_counter"),
    ("litellm-proxy", "token_counter"),
]


def _time(benchmark, conversation, adapter, length, tool, rounds):
    benchmark.group = f"{adapter}: one request at {length:,} messages"
    benchmark.pedantic(conversation.tools[tool], setup=conversation.advance, rounds=rounds)
    assert len(conversation.sent) == len(conversation.messages)


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_tokenweir(benchmark, adapter, length, model, state):
    conversation = ADAPTERS[adapter](length, model, state)
    _time(benchmark, conversation, adapter, length, OURS, rounds=21)
    totals = conversation.window.totals
    assert totals.requests > 2
    assert totals.tokens_billed == totals.tokens_sent
    assert totals.clearings == ("[cleared: " in repr(conversation.sent[:8])) == (state == "cleared")


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize(("adapter", "tool"), PEERS)
def test_peer(benchmark, adapter, tool, length):
    _time(benchmark, ADAPTERS[adapter](length), adapter, length, tool, rounds=9)
