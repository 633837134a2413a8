"""What `wrap` and each store add to a request, and what live conversations add to memory."""

import json
import subprocess
import sys

import pytest

from benches import fleet
from benches.histories import history, request
from tokenweir import count_request

each_length = pytest.mark.parametrize("length", [10, 100, 1000, 10_000])


def time_new_turns(benchmark, send, format, length, rounds):
    """Returns the last result, and its request."""
    messages, later = history(format, length)
    body = request(format, messages)

    def add_turn():
        messages.extend(next(later))
        return (body,), {}

    send(body)
    # Long runs would outgrow a short history.
    return benchmark.pedantic(
        send, setup=add_turn, rounds=min(rounds, length), warmup_rounds=1
    ), body


@each_length
@pytest.mark.parametrize("format", fleet.SDK_FORMATS)
@pytest.mark.parametrize("name", ["wrap alone", "wrap alone, by id", "SDK", "SDK and wrap"])
def test_wrap(benchmark, name, format, length):
    benchmark.group = f"wrap: {format}, {length} messages"
    if name.startswith("SDK"):
        send = (fleet.bare_sdk if name == "SDK" else fleet.wrapped_sdk)(format)
        size, body = time_new_turns(benchmark, send, format, length, 3)
        assert size == fleet.bare_sdk(format)(body)
    else:
        send = fleet.through_wrap(format, "c" if "id" in name else None)
        tokens, body = time_new_turns(benchmark, send, format, length, 30)
        assert tokens == count_request(body, format)


@each_length
def test_litellm_token_counter(benchmark, length):
    from litellm import token_counter

    benchmark.group = f"wrap: openai-chat, {length} messages"
    tokens, body = time_new_turns(benchmark, lambda b: token_counter(**b), "openai-chat", length, 3)
    assert tokens == pytest.approx(count_request(body, "openai-chat"), rel=0.2)


@each_length
@pytest.mark.parametrize("conversation", ["c", None], ids=["by id", "by content"])
@pytest.mark.parametrize("store", fleet.STORES)
def test_store(benchmark, store, conversation, length, tmp_path, redis_server):
    benchmark.group = f"stores: {length} messages"
    places = {"folder": tmp_path, "redis_url": redis_server.url}
    send = fleet.through_store("anthropic", store, conversation, **places)
    tokens, body = time_new_turns(benchmark, send, "anthropic", length, 30)
    assert tokens == count_request(body, "anthropic")


def test_10000_conversations_of_200_messages_add_under_1_gb(benchmark):
    command = [sys.executable, "-m", "benches.pool_memory", "10000", "200"]
    figures = json.loads(benchmark.pedantic(subprocess.check_output, (command,)))
    benchmark.extra_info.update(figures)
    assert figures["windows"] == 10_000 and figures["clearings"] >= 10_000
    assert figures["added_bytes"] < 10**9
