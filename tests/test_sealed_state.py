import json
from pathlib import Path

from tokenweir import ContextWindow

#: Written by version 0.1 for the request below, after usage of 50,000 tokens.
STATE = Path(__file__).parent / "support/state_v1_sealed.json"


def test_version_1_usage_is_not_added_to_by_the_seals_that_it_covered():
    messages = [{"role": "user", "content": "go"}]
    for n in range(60):
        thinking = {"type": "thinking", "thinking": "", "signature": "E" * 3000}
        call = {"type": "tool_use", "id": f"t{n}", "name": "f", "input": {}}
        result = {"type": "tool_result", "tool_use_id": f"t{n}", "content": "ok"}
        messages += [
            {"role": "assistant", "content": [thinking, call]},
            {"role": "user", "content": [result]},
        ]
    window = ContextWindow("anthropic", state=json.loads(STATE.read_text()))
    plan = window.prepare({"model": "claude-opus-4-7", "messages": messages})
    assert plan.tokens == 50_000
