"""Conversations whose plans are pinned. Run with the released version, it writes the pins."""

import hashlib
import json
import random
from pathlib import Path

from tokenweir import ContextOverflow, ContextWindow, Policy

PINS = Path(__file__).with_name("pins_v1.json")
MODELS = {
    "anthropic": "claude-opus-5-5",
    "openai-chat": "gpt-5",
    "openai-responses": "gpt-5",
    "gemini": "gemini-2.5-pro",
}
_WORDS = ["the", "parser", "fails", "é中", "😀", '"quoted"', "line\n", "42", "src/a.py", "\\"]


def _step(format, n, outputs, thinks):
    """One reply with a call for each output, and the results."""
    calls = [(f"c{n}_{k}", {"step": n, "note": "x " * (n % 5 * 90)}) for k in range(len(outputs))]
    pairs = list(zip(calls, outputs, strict=True))
    if format == "anthropic":
        thought = [{"type": "thinking", "thinking": f"Step {n}.", "signature": "s"}] * thinks
        uses = [{"type": "tool_use", "id": i, "name": "shell", "input": a} for i, a in calls]
        results = [{"type": "tool_result", "tool_use_id": i, "content": o} for (i, _), o in pairs]
        return [
            {"role": "assistant", "content": thought + uses},
            {"role": "user", "content": results},
        ]
    if format == "gemini":
        uses = [{"functionCall": {"name": "shell", "args": a}} for _, a in calls]
        results = [{"functionResponse": {"name": "shell", "response": {"o": o}}} for o in outputs]
        return [{"role": "model", "parts": uses}, {"role": "user", "parts": results}]
    functions = [(i, {"name": "shell", "arguments": json.dumps(a)}) for i, a in calls]
    if format == "openai-chat":
        uses = [{"id": i, "type": "function", "function": f} for i, f in functions]
        results = [{"role": "tool", "tool_call_id": i, "content": o} for (i, _), o in pairs]
        return [{"role": "assistant", "tool_calls": uses}, *results]
    return [{"type": "function_call", "call_id": i, **f} for i, f in functions] + [
        {"type": "function_call_output", "call_id": i, "output": o} for (i, _), o in pairs
    ]


def _said(format, role, text):
    if format == "gemini":
        return {"role": "user" if role == "user" else "model", "parts": [{"text": text}]}
    return {"role": role, "content": text}


def requests(format, seed, steps=30):
    """The time and the request of each call, with pauses, new tasks and rewinds."""
    chance, now, turns = random.Random(seed), 0, [[_said(format, "user", "Fix it.")]]
    key = {"openai-responses": "input", "gemini": "contents"}.get(format, "messages")
    for n in range(steps):
        now += chance.choice([5, 5, 5, 5, 400, 4000])
        yield now, {"model": MODELS[format], key: [m for turn in turns for m in turn]}
        if (roll := chance.random()) < 0.05:
            del turns[max(len(turns) - 3, 1) :]
        elif roll < 0.2:
            turns.append([_said(format, "assistant", "Done."), _said(format, "user", f"Task {n}")])
        else:
            sizes = chance.choices([3, 200, 600, 2500], [2, 4, 3, 1], k=chance.choice([1, 1, 3]))
            outputs = [" ".join(chance.choices(_WORDS, k=size)) for size in sizes]
            turns.append(_step(format, n, outputs, chance.random() < 0.5))


def fingerprint(request):
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:10]


def run(format, calls, **options):
    """What is sent for each call, with the events; and the window afterwards."""
    now, sent = [0], []
    window = ContextWindow(format, clock=lambda: now[0], **options)
    for now[0], request in calls:
        try:
            plan = window.prepare(request)
            events = [f"{event.kind}:{event.reason}:{len(event.refs)}" for event in plan.events]
            sent.append(" ".join([fingerprint(plan.request), *events]))
        except ContextOverflow:
            sent.append("overflow")
    return sent, window


def pins(format):
    classic, _ = run(format, requests(format, 1), policy=Policy.classic())
    states = []
    for seed, options in enumerate([{}, {"shrink_arguments": True}, {"clear_on_server": True}]):
        policy = Policy(keep_recent=2, summary_tokens=200, **options)
        sent, window = run(format, requests(format, seed), policy=policy, input_limit=9000)
        states.append({"state": window.state(), "sent": sent[-1].split()[0]})
    return {"classic": classic, "states": states}


if __name__ == "__main__":
    PINS.write_text(json.dumps({format: pins(format) for format in MODELS}))
