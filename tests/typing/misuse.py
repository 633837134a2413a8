"""What a type checker must accept and refuse. scripts/check_types.py fails on an unused ignore."""

from typing import assert_type

import anthropic

import tokenweir

client = anthropic.Anthropic()
assert_type(tokenweir.wrap(client, input_limit={"prod": 8000}, max_windows=9), anthropic.Anthropic)
format: tokenweir.Format = "bedrock-converse"
tokenweir.ContextWindow(format)

tokenweir.ContextWindow("antropic")  # type: ignore
tokenweir.WindowPool().prepare("openai", {})  # type: ignore
tokenweir.count_request({}, "chat")  # type: ignore
tokenweir.recall_tool("claude")  # type: ignore
tokenweir.wrap(client, input_limit="8k")  # type: ignore
tokenweir.wrap(client, policy="classic")  # type: ignore
tokenweir.wrap(client, limit=8000)  # type: ignore
tokenweir.WindowPool(clock=0)  # type: ignore
