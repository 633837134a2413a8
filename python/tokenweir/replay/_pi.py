"""Logs of the pi coding agent, put into Anthropic's format."""

from tokenweir._usage import Usage
from tokenweir.replay._log import History, Json, Log
from tokenweir.replay._records import Record
from tokenweir.replay._shapes import is_message
from tokenweir.replay._turns import Thread, Turn, blocks_of, with_markers


def recognises(value: Json) -> bool:
    return value.get("type") == "message" and isinstance(value.get("message"), dict)


def read(records: list[Record], name: str) -> list[Log]:
    turns: dict[int, Turn] = {}
    calls: dict[str, Turn] = {}
    for index, record in enumerate(records):
        if not recognises(record.value):
            if is_message(record.value.get("message")):
                raise record.error('it holds a message, and its "type" is not "message"')
        elif turn := _take(record, calls):
            turns[index] = turn

    thread, history, ready = Thread(), History.of(), None
    # Later releases link entries into a tree by id; earlier ones are a plain sequence.
    after: dict[str | None, History] = {}
    indexes: dict[str | None, int] = {}
    # How many messages there were before each entry, counted back from the end of the history.
    lengths: list[int] = []
    shift = 0
    for index, record in enumerate(records):
        value = record.value
        history = after.get(record.maybe(value, "parentId", str), history)
        lengths.append(history.length + shift)
        if index in turns:
            history = thread.add(history, turns[index], ready)
            ready = turns[index].ended
        elif value.get("type") == "compaction":
            first = indexes.get(record.maybe(value, "firstKeptEntryId", str))
            first = value.get("firstKeptEntryIndex") if first is None else first
            is_known = isinstance(first, int) and 0 <= first <= index
            start = max(lengths[first] - shift, 0) if is_known else history.length
            summary = {"role": "user", "content": record.need(value, "summary", str) or "(none)"}
            history = History.of([summary, *history.items[start : history.length]])
            shift += start - 1
        if entry := record.maybe(value, "id", str):
            after[entry], indexes[entry] = history, index
    return [Log(name, "pi", with_markers(thread.steps))]


def _take(record: Record, calls: dict[str, Turn]) -> Turn | None:
    message, time = record.value["message"], record.time()
    role = message.get("role")
    if role == "bashExecution":
        text = f"$ {message.get('command')}\n{message.get('output')}"
        return Turn(record, time, time, [{"type": "text", "text": text}])
    blocks = [block for each in blocks_of(record, message) if (block := _block(record, each))]
    if role == "toolResult":
        call_id = record.need(message, "toolCallId", str)
        if turn := calls.pop(call_id, None):
            result = {"type": "tool_result", "tool_use_id": call_id, "content": blocks}
            turn.results[call_id] = {**result, "is_error": bool(message.get("isError"))}
            turn.lasted_until(time)
        return None
    if role != "assistant":
        return Turn(record, time, time, blocks)
    usage = record.maybe(message, "usage", dict) or {}
    keys = "input", "cacheRead", "cacheWrite", "output"
    fresh, read, written, output = (record.tokens(usage, key) or 0 for key in keys)
    if not (prompt := fresh + read + written):
        return None  # It failed or was stopped before the provider took it.
    turn = Turn(record, time, time, blocks, record.maybe(message, "model", str) or "")
    turn.usage, turn.reported = usage, Usage(prompt, output, read, written)
    # A branched session copies its entries, with their times.
    turn.id = None if time is None else f"pi:{time}"
    calls.update((block["id"], turn) for block in blocks if block["type"] == "tool_use")
    return turn


def _block(record: Record, block: Json) -> Json | None:
    match block.get("type"):
        case "text":
            return {"type": "text", "text": block["text"]}
        case "toolCall":
            call = {"type": "tool_use", "id": record.need(block, "id", str)}
            return {**call, "name": block.get("name"), "input": block.get("arguments") or {}}
        case "thinking" if signature := block.get("thinkingSignature"):
            return {"type": "thinking", "thinking": block.get("thinking"), "signature": signature}
        case "image":
            source = {"media_type": block.get("mimeType"), "data": block.get("data")}
            return {"type": "image", "source": {"type": "base64", **source}}
    return None
