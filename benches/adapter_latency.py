"""The slowest requests through each adapter at a full million-token window, in CPU milliseconds.

    python -m benches.adapter_latency [ADAPTER...]

A history starts at 80% of the window. With `quiet`, nothing is edited while it grows to 97%. With
`default`, the default policy runs for 1,000 turns, with a two-hour pause before every 250th.
"""

import gc
import sys
import time

import conftest  # noqa: F401 (it keeps the frameworks off the network)
from benches import histories
from benches.adapters import ADAPTERS, MODELS
from tokenweir import Policy, count_request

WINDOW, TURNS, PAUSE_EVERY = 1_000_000, 1000, 250
POLICIES = {
    "quiet": Policy(
        idle_clearing=False, break_even=False, pressure_clearing=False, compaction=False
    ),
    "default": Policy(),
}


def length_at(model, fill):
    messages, _ = histories.history("openai-chat", 1000)
    tokens = count_request({"model": MODELS[model], "messages": messages}, "openai-chat")
    return int(len(messages) * fill * WINDOW / tokens)


def measure(adapter, model, policy):
    length = length_at(model, 0.8)
    conversation = ADAPTERS[adapter](length, model, policy=POLICIES[policy], input_limit=WINDOW)
    times = []
    while len(times) < TURNS and conversation.prompt_tokens() < 0.97 * WINDOW:
        conversation.now += 7200 if len(times) % PAUSE_EVERY == PAUSE_EVERY - 1 else 5
        conversation.advance()
        began = time.thread_time()
        conversation.ours()
        times.append(1000 * (time.thread_time() - began))
    return sorted(times), conversation


def main(adapters):
    print("adapter, model, policy: median, 99th percentile, longest (messages, edits)")
    for adapter in adapters:
        for model in MODELS:
            for policy in POLICIES:
                gc.collect()
                times, conversation = measure(adapter, model, policy)
                totals, count = conversation.window.totals, len(times)
                print(
                    f"{adapter}, {model}, {policy}: {times[count // 2]:.2f}, "
                    f"{times[int(0.99 * count)]:.2f}, {times[-1]:.2f} "
                    f"({len(conversation.messages)}, {totals.clearings + totals.compactions})"
                )


if __name__ == "__main__":
    main(sys.argv[1:] or [name for name in ADAPTERS if name != "pydantic-ai-without-usage"])
