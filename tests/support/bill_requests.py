"""Writes a step in a provider's format, with the markers that its host places itself."""

import json

SCHEMA = {"type": "object"}
EXPLICIT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def request_of(host, step):
    write = {
        "anthropic": _anthropic,
        "bedrock-converse": _converse,
        "openai-chat": _chat,
        "openai-responses": _responses,
    }[host.route.format]
    return {key: value for key, value in write(host, step).items() if value}


def _ttl(host):
    return {"ttl": "1h"} if host.marks_an_hour else {}


def _marker(host):
    is_claude = "claude" in host.route.model
    return {"cache_control": {"type": "ephemeral", **_ttl(host)}} if is_claude else EXPLICIT


def _by_speaker(step, block_of):
    messages = []
    for turn in step.turns:
        role = "user" if turn.role in ("user", "result") else "assistant"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"].append(block_of(turn))
    return messages


def _anthropic(host, step):
    def block_of(turn):
        if turn.role == "call":
            call = turn.call
            return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        if turn.role == "result":
            return {"type": "tool_result", "tool_use_id": turn.call.id, "content": turn.text}
        return {"type": "text", "text": turn.text}

    system = [{"type": "text", "text": text} for text in step.system]
    messages = _by_speaker(step, block_of)
    if "system" in host.marks and system:
        system[-1] |= _marker(host)
    if "last" in host.marks:
        messages[-1]["content"][-1] |= _marker(host)
    if "last, briefly" in host.marks:
        messages[-1]["content"][-1] |= _marker(host._replace(marks_an_hour=False))
    if "last reply" in host.marks and len(messages) > 1:
        messages[-2]["content"][-1] |= _marker(host)
    return {
        "model": host.route.model,
        "max_tokens": 2000,
        "tools": [{"name": n, "description": d, "input_schema": SCHEMA} for n, d in step.tools],
        "system": system,
        "messages": messages,
        **(_marker(host) if "top" in host.marks else {}),
    }


def _converse(host, step):
    def block_of(turn):
        if turn.role == "call":
            call = turn.call
            return {"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.arguments}}
        if turn.role == "result":
            return {"toolResult": {"toolUseId": turn.call.id, "content": [{"text": turn.text}]}}
        return {"text": turn.text}

    point = {"cachePoint": {"type": "default", **_ttl(host)}}
    system, messages = [{"text": text} for text in step.system], _by_speaker(step, block_of)
    if "system" in host.marks and system:
        system.append(point)
    if "last" in host.marks:
        messages[-1]["content"].append(point)
    specs = [{"name": n, "description": d, "inputSchema": {"json": SCHEMA}} for n, d in step.tools]
    return {
        "modelId": host.route.model,
        "toolConfig": specs and {"tools": [{"toolSpec": spec} for spec in specs]},
        "system": system,
        "messages": messages,
    }


def _mark_parts(host, step, messages, part_type):
    places = [len(step.system) - 1] if "system" in host.marks and step.system else []
    for at in places + ([-1] if "last" in host.marks else []):
        key = "output" if "output" in messages[at] else "content"
        messages[at][key] = [{"type": part_type, "text": messages[at][key], **_marker(host)}]
    return messages


def _functions(step):
    return [{"name": n, "description": d, "parameters": SCHEMA} for n, d in step.tools]


def _function(call):
    return {"name": call.name, "arguments": json.dumps(call.arguments, separators=(",", ":"))}


def _chat(host, step):
    def message_of(turn):
        if turn.role == "call":
            call = {"id": turn.call.id, "type": "function", "function": _function(turn.call)}
            return {"role": "assistant", "content": None, "tool_calls": [call]}
        if turn.role == "result":
            return {"role": "tool", "tool_call_id": turn.call.id, "content": turn.text}
        return {"role": turn.role, "content": turn.text}

    system = [{"role": "system", "content": text} for text in step.system]
    return {
        "model": host.route.model,
        "tools": [{"type": "function", "function": each} for each in _functions(step)],
        "messages": _mark_parts(host, step, [*system, *map(message_of, step.turns)], "text"),
        "extra_body": "top" in host.marks and _marker(host),
    }


def _responses(host, step):
    def item_of(turn):
        if turn.role == "call":
            return {"type": "function_call", "call_id": turn.call.id, **_function(turn.call)}
        if turn.role == "result":
            return {"type": "function_call_output", "call_id": turn.call.id, "output": turn.text}
        return {"role": turn.role, "content": turn.text}

    # `instructions` can take no breakpoint, so only a host that needs none uses it.
    as_field = host.seed % 2 and not host.shares_a_prefix and "system" not in host.marks
    system = [] if as_field else [{"role": "developer", "content": text} for text in step.system]
    return {
        "model": host.route.model,
        "tools": [{"type": "function", **each} for each in _functions(step)],
        "instructions": as_field and "\n".join(step.system),
        "input": _mark_parts(host, step, [*system, *map(item_of, step.turns)], "input_text"),
    }
