import pytest

from tests.support.recorded import needs_data, request_rows
from tokenweir import Usage, count_request
from tokenweir._usage import usages_in

CHAT = "openai-chat"
PLAIN = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"x_groq": {"usage": PLAIN}}, Usage(100, 10)),
        ({"choices": [{"usage": PLAIN}]}, Usage(100, 10)),
        ({**PLAIN, "prompt_cache_hit_tokens": 64}, Usage(100, 10, cache_read=64)),
        ({**PLAIN, "num_cached_tokens": 64}, Usage(100, 10, cache_read=64)),
        ({**PLAIN, "prompt_tokens_details": {"cached_tokens": 161}}, Usage(100, 10, 100)),
        ({**PLAIN, "reasoning_tokens": 7}, Usage(100, 10, reasoning=7)),
        (
            {**PLAIN, "total_tokens": 150, "completion_tokens_details": {"reasoning_tokens": 40}},
            Usage(100, 50, reasoning=40),
        ),
        (
            {**PLAIN, "total_tokens": 150, "prompt_tokens_details": {"audio_tokens": 40}},
            Usage(140, 10),
        ),
    ],
)
def test_each_hosts_usage_is_read(reply, expected):
    assert usages_in(CHAT, reply) == [expected]


@needs_data
@pytest.mark.parametrize("group", ["openai-compatible", "bedrock-converse"])
def test_recorded_usage_adds_up_to_its_total(group):
    for row in request_rows(group):
        [usage] = usages_in(row["format"], row["usage"])
        total = row["usage"].get("total_tokens") or row["usage"].get("totalTokens")
        assert usage.prompt + (usage.output or 0) == (total or row["input_tokens"]), row["id"]


THOUGHT = "word " * 500


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": THOUGHT},
        {"reasoning_details": [{"type": "reasoning.text", "text": THOUGHT}]},
        {"reasoning": THOUGHT, "reasoning_details": [{"type": "reasoning.text", "text": THOUGHT}]},
        {"reasoning_content": THOUGHT, "thinking_blocks": [{"thinking": THOUGHT}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": THOUGHT}]}]},
    ],
)
@pytest.mark.parametrize("model", ["qwen3-8b", "claude-sonnet-4-6"])
def test_reasoning_counts_once_under_each_hosts_key(model, fields):
    def tokens(reply):
        call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        messages = [
            {"role": "user", "content": "Go."},
            {"role": "assistant", "tool_calls": [call], **reply},
            {"role": "tool", "tool_call_id": "a", "content": "Done."},
        ]
        return count_request({"model": model, "messages": messages}, CHAT)

    assert 500 <= tokens(fields) - tokens({}) < 520


def test_a_chat_template_leaves_out_tools_that_may_not_be_called():
    tools = [{"type": "function", "function": {"name": "f"}}]

    def cost(model):
        request = {"model": model, "messages": [{"role": "user", "content": "Hi"}]}
        barred = {**request, "tools": tools, "tool_choice": "none"}
        return count_request(barred, CHAT) - count_request(request, CHAT)

    assert cost("deepseek-v4-flash") == 0 < cost("gpt-4o")
