"""A finished reply as the server-sent events that would have carried it."""

from collections.abc import Iterator

from tokenweir.testing._exchange import Json
from tokenweir.testing._wire import to_json


def as_stream(format: str, body: Json, reply: Json) -> str:
    if format == "gemini":
        return "".join(f"data: {to_json(chunk)}\n\n" for chunk in _gemini(reply))
    if format == "openai-chat":
        chunks = [*map(to_json, _chat(body, reply)), "[DONE]"]
        return "".join(f"data: {chunk}\n\n" for chunk in chunks)
    if format == "anthropic":
        events = list(_anthropic(reply))
    else:
        events = [{**event, "sequence_number": at} for at, event in enumerate(_responses(reply))]
    return "".join(f"event: {event['type']}\ndata: {to_json(event)}\n\n" for event in events)


def _halves(text: str) -> list[str]:
    middle = len(text) // 2
    return [half for half in (text[:middle], text[middle:]) if half]


def _anthropic(reply: Json) -> Iterator[Json]:
    usage = reply["usage"]
    start: Json = {
        **reply,
        "content": [],
        "stop_reason": None,
        "usage": {**usage, "output_tokens": 1},
    }
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(reply["content"]):
        blank, deltas = _anthropic_deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **blank}}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": usage}
    yield {"type": "message_stop"}


def _anthropic_deltas(block: Json) -> tuple[Json, list[Json]]:
    """The fields that start blank, and the deltas that fill them."""
    kind = block["type"]
    if kind == "tool_use":
        halves = _halves(to_json(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": h} for h in halves]
    if kind == "compaction":
        if "signature" in block:
            return {}, []
        return {"content": None}, [{"type": "compaction_delta", "content": block["content"]}]
    deltas = [{"type": f"{kind}_delta", kind: half} for half in _halves(block[kind])]
    if kind == "text":
        return {"text": ""}, deltas
    deltas.append({"type": "signature_delta", "signature": block["signature"]})
    return {"thinking": "", "signature": ""}, deltas


def _chat(body: Json, reply: Json) -> Iterator[Json]:
    head = {**reply, "object": "chat.completion.chunk", "usage": None}
    message, finish = reply["choices"][0]["message"], reply["choices"][0]["finish_reason"]
    deltas: list[Json] = [{"role": "assistant"}]
    deltas += [{"content": half} for half in _halves(message["content"] or "")]
    calls = message.get("tool_calls", ())
    deltas += [{"tool_calls": [{"index": at, **call}]} for at, call in enumerate(calls)]
    for delta in [*deltas, {}]:
        choice = {"index": 0, "delta": delta, "finish_reason": None if delta else finish}
        yield {**head, "choices": [choice]}
    if (body.get("stream_options") or {}).get("include_usage"):
        yield {**head, "choices": [], "usage": reply["usage"]}


def _responses(reply: Json) -> Iterator[Json]:
    start: Json = {**reply, "status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": start}
    for index, item in enumerate(reply["output"]):
        blanks: Json = {"message": {"content": []}, "function_call": {"arguments": ""}}
        added = {**item, **blanks.get(item["type"], {})}
        yield {"type": "response.output_item.added", "output_index": index, "item": added}
        place = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "function_call":
            kind = "response.function_call_arguments"
            for half in _halves(item["arguments"]):
                yield {"type": f"{kind}.delta", **place, "delta": half}
            yield {
                "type": f"{kind}.done",
                **place,
                "name": item["name"],
                "arguments": item["arguments"],
            }
        elif item["type"] == "message":
            part, place = item["content"][0], {**place, "content_index": 0}
            yield {"type": "response.content_part.added", **place, "part": {**part, "text": ""}}
            for half in _halves(part["text"]):
                yield {"type": "response.output_text.delta", **place, "delta": half, "logprobs": []}
            yield {
                "type": "response.output_text.done",
                **place,
                "text": part["text"],
                "logprobs": [],
            }
            yield {"type": "response.content_part.done", **place, "part": part}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{reply['status']}", "response": reply}


def _gemini(reply: Json) -> Iterator[Json]:
    candidate = reply["candidates"][0]
    parts = candidate["content"]["parts"]
    for part in parts[:-1]:
        yield {"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]}
    yield {
        **reply,
        "candidates": [{**candidate, "content": {"role": "model", "parts": parts[-1:]}}],
    }
