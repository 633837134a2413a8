"""Request bodies or bare messages, as JSON or JSON Lines."""

from collections.abc import Iterator
from typing import Any

from tokenweir import _core
from tokenweir._errors import InvalidRequest
from tokenweir.replay._log import ASSUMED_PAUSE, HISTORY_KEYS, History, Json, Log, Step, next_time
from tokenweir.replay._records import Record

_NO_TIMES = f"It has no times, so requests are taken to be {ASSUMED_PAUSE:.0f} seconds apart."
#: What a log adds to a request or a message.
_RECORD_KEYS = ("timestamp", "time", "usage")
_ANTHROPIC_BLOCKS = (
    "tool_use",
    "tool_result",
    "thinking",
    "redacted_thinking",
    "image",
    "document",
)
_RESPONSES_PARTS = ("input_text", "output_text", "input_image", "input_file")


def is_request(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    histories = [value[key] for key in HISTORY_KEYS.values() if key in value]
    if "model" in value:
        return any(isinstance(history, list | str) for history in histories)
    return any(is_message(each) for history in histories for each in _objects(history))


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and (
        "role" in value
        or "parts" in value
        or "call_id" in value
        or value.get("type") == "reasoning"
    )


def is_setup(message: Json) -> bool:
    return message.get("role") in ("system", "developer")


def request_in(value: Any) -> Json | None:
    """`value` itself, or the body that a proxy's log or a batch file wraps."""
    if not isinstance(value, dict):
        return None
    wrapped = (value.get(key) for key in ("request", "body", "params"))
    return next(filter(is_request, (value, *wrapped)), None)


def recognises(value: Json) -> bool:
    return request_in(value) is not None or is_message(value)


def _objects(values: Any) -> Iterator[Json]:
    return (each for each in (values if isinstance(values, list) else ()) if isinstance(each, dict))


def format_of(request: Json) -> str:
    """The wire format, from what only one of them has; failing that, from the model."""
    if "contents" in request:
        return "gemini"
    if "messages" not in request:
        return "openai-responses"
    for message in _objects(request["messages"]):
        if "tool_calls" in message or message.get("role") in ("tool", "function", "developer"):
            return "openai-chat"
        if any(each.get("type") in _ANTHROPIC_BLOCKS for each in _objects(message.get("content"))):
            return "anthropic"
    tools = list(_objects(request.get("tools")))
    if "system" in request or any("input_schema" in tool for tool in tools):
        return "anthropic"
    first: Json = next(_objects(request["messages"]), {})
    if first.get("role") == "system" or any("function" in tool for tool in tools):
        return "openai-chat"
    return "anthropic" if "claude" in str(request.get("model")).lower() else "openai-chat"


def request_of(messages: list[Json], format: str | None) -> Json:
    """A request that holds bare `messages` under the key of their format."""
    if format:
        return {HISTORY_KEYS[format]: messages}
    if any("parts" in message for message in messages):
        return {"contents": messages}
    parts = (part for message in messages for part in _objects(message.get("content")))
    if any("role" not in message for message in messages) or any(
        part.get("type") in _RESPONSES_PARTS for part in parts
    ):
        return {"input": messages}
    return {"messages": messages}


def read(records: list[Record], name: str, format: str | None) -> list[Log]:
    is_requests = request_in(records[0].value) is not None
    for record in records:
        if not (request_in(record.value) if is_requests else is_message(record.value)):
            raise record.error(f"expected a {'request' if is_requests else 'message'}")
    if not is_requests:
        request = request_of([record.value for record in records], format)
        if model := next(filter(None, (record.value.get("model") for record in records)), None):
            request["model"] = model
        return [_unrolled(_step(records[0]._replace(value=request), format), records, name)]

    logs = []
    groups = _conversations(records, format)
    for number, group in enumerate(groups, 1):
        title = name if len(groups) == 1 else f"{name} #{number}"
        if len(group) == 1:
            logs.append(_unrolled(group[0][1], [], title))
        else:
            logs.append(_sequence(group, title))
    return logs


def _step(record: Record, format: str | None) -> Step:
    """The record's request as it stands, with no time yet."""
    row, request = record.value, request_in(record.value)
    assert request is not None
    named = record.maybe(row, "format", str) if row is not request else None
    format = format or (named if named in HISTORY_KEYS else None) or format_of(request)
    key = HISTORY_KEYS[format]
    if key == "input" and isinstance(request.get(key), str):
        request = {**request, key: [{"role": "user", "content": request[key]}]}
    ours = (key, "response", "conversation", *_RECORD_KEYS)
    parameters = {name: value for name, value in request.items() if name not in ours}
    if "model" in row:
        parameters.setdefault("model", row["model"])
    response = row["response"] if isinstance(row.get("response"), dict) else {}
    reported = (row, "usage"), (response, "usage"), (response, "usageMetadata")
    usage = record.usage(next(filter(None, (record.maybe(*at, dict) for at in reported)), None))
    history = History.of(record.objects(request, key))
    return Step(0, format, parameters, history, usage, [], record.line)


def _conversations(records: list[Record], format: str | None) -> list[list[tuple[Record, Step]]]:
    """Requests belong together if they name one conversation, or else open with the same words."""
    groups: dict[tuple[str, str], list[tuple[Record, Step]]] = {}
    for record in records:
        step = _step(record, format)
        messages = step.history.items
        first = next((at for at, each in enumerate(messages) if not is_setup(each)), len(messages))
        try:
            opening = _core.transcript(step.format, messages[first : first + 1])
        except InvalidRequest as error:
            raise record.error(f"{HISTORY_KEYS[step.format]}[{first}]: {error}") from None
        words = record.value.get("conversation") or opening
        groups.setdefault((HISTORY_KEYS[step.format], str(words)), []).append((record, step))
    return list(groups.values())


def _sequence(group: list[tuple[Record, Step]], name: str) -> Log:
    # The longest request shows the format best.
    format = max(group, key=lambda each: each[1].history.length)[1].format
    steps: list[Step] = []
    history, time = History.of(), 0.0
    for record, step in group:
        messages, shared = step.history.items, 0
        while shared < min(history.length, len(messages)):
            if history.items[shared] != messages[shared]:
                break
            shared += 1
        history = History(history.items, shared).plus(messages[shared:])
        time = next_time(time, record.time())
        steps.append(Step(time, format, step.parameters, history, step.usage, [], step.line))
    has_times = any(record.time() is not None for record, _ in group)
    return Log(name, "requests", steps, notes=() if has_times else (_NO_TIMES,))


def _is_reply(message: Json) -> bool:
    kind = str(message.get("type"))
    is_item = kind == "reasoning" or kind.endswith("_call")
    return is_item or message.get("role") in ("assistant", "model")


def _unrolled(whole: Step, records: list[Record], name: str) -> Log:
    """The requests that led to one history: one before each reply, and one after the last input.

    `records` has one for each message, or none.
    """
    times = [record.time() for record in records]
    messages = [_as_sent(each) for each in whole.history.items] if records else whole.history.items
    steps: list[Step] = []
    time = 0.0
    for end in range(1, len(messages) + 1):
        stop = end
        if _is_reply(messages[end - 1]):
            continue
        while stop < len(messages) and _is_reply(messages[stop]):
            stop += 1
        if stop == end < len(messages):
            continue
        time = next_time(time, times[end - 1] if records else None)
        usage = whole.usage if end == len(messages) else None
        if records and stop > end:
            usage = records[end].usage(records[end].maybe(records[end].value, "usage", dict))
        line = records[end - 1].line if records else whole.line
        history, reply = History(messages, end), messages[end:stop]
        steps.append(Step(time, whole.format, whole.parameters, history, usage, reply, line))
    return Log(name, "messages", steps, notes=() if any(times) else (_NO_TIMES,))


def _as_sent(message: Json) -> Json:
    return {key: each for key, each in message.items() if key not in (*_RECORD_KEYS, "model")}
