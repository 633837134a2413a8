"""A finished reply as the events that would have carried it."""

from collections.abc import Iterator

from tokenweir.testing._exchange import Json
from tokenweir.testing._wire import halves, to_json


def events_of(reply: Json) -> Iterator[Json]:
    usage = reply["usage"]
    start: Json = {
        **reply,
        "content": [],
        "stop_reason": None,
        "usage": {**usage, "output_tokens": 1},
    }
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(reply["content"]):
        blank, deltas = _deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **blank}}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": usage}
    yield {"type": "message_stop"}


def _deltas(block: Json) -> tuple[Json, list[Json]]:
    """The fields that start blank, and the deltas that fill them."""
    kind = block["type"]
    if kind == "tool_use":
        parts = halves(to_json(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": h} for h in parts]
    if kind == "compaction":
        if "signature" in block:
            return {}, []
        return {"content": None}, [{"type": "compaction_delta", "content": block["content"]}]
    deltas = [{"type": f"{kind}_delta", kind: half} for half in halves(block[kind])]
    if kind == "text":
        return {"text": ""}, deltas
    deltas.append({"type": "signature_delta", "signature": block["signature"]})
    return {"thinking": "", "signature": ""}, deltas
