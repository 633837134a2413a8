"""Gemini CLI sessions: one JSON document, or a line for each change to it."""

from typing import Any, NamedTuple

from tokenweir._usage import Usage
from tokenweir.replay._log import NO_RESULT, UNRECORDED, History, Json, Log, Step, next_time
from tokenweir.replay._records import Record

_RESPONSE = "functionResponse"
#: Shown to the user, and not to the model.
_NOTICES = ("info", "warning", "error")


class _Node(NamedTuple):
    id: str
    #: The index of the node that it follows.
    parent: int | None


def recognises(value: Json) -> bool:
    return "sessionId" in value and "projectHash" in value


def read(records: list[Record], name: str) -> list[Log]:
    nodes, latest = _tree(records)
    steps: dict[str, Step] = {}
    # The history after each node, and when it was complete.
    after: dict[int | None, tuple[History, float | None]] = {None: (History.of(), None)}
    time = 0.0
    for at, node in enumerate(nodes):
        record, (history, ready) = latest[node.id], after[node.parent]
        message, added = record.value, []
        if message.get("type") == "user":
            # Some releases write the results a second time, as a message.
            parts = [part for part in _parts(record, message, "content") if _RESPONSE not in part]
            added = [{"role": "user", "parts": parts}] if parts else []
            ready = record.time()
        elif message.get("type") == "gemini":
            if history.last is None or history.last["role"] != "user":
                history = history.plus([{"role": "user", "parts": [{"text": UNRECORDED}]}])
                ready = None
            calls = record.objects(message, "toolCalls") if message.get("toolCalls") else []
            added = _turn(record, calls)
            if node.id not in steps:
                time = next_time(time, ready or record.time())
                parameters = {"model": record.maybe(message, "model", str) or ""}
                usage, call_id = record.maybe(message, "tokens", dict), message.get("id")
                call = usage, added[:1], record.line, call_id, _reported(record, usage or {})
                steps[node.id] = Step(time, "gemini", parameters, history, *call)
            ready = max(filter(None, map(record.time, [message, *calls])), default=None)
        elif message.get("type") not in _NOTICES:
            raise record.error(f'"type" is not one of user, gemini, {", ".join(_NOTICES)}')
        after[at] = history.plus(added), ready
    is_subagent = any(record.value.get("kind") == "subagent" for record in records)
    source = "agent:gemini" if is_subagent else "main"
    return [Log(name, "gemini-cli", list(steps.values()), source)]


def _tree(records: list[Record]) -> tuple[list[_Node], dict[str, Record]]:
    """Every message in its place, and the last version of each."""
    nodes: list[_Node] = []
    latest: dict[str, Record] = {}
    places: dict[str, int] = {}
    tip: int | None = None
    for record in records:
        value = record.value
        holder = record.maybe(value, "$set", dict) or value
        written = [record] if "type" in value else []
        if "messages" in holder:
            tip, places = None, {}
            written = record.inside("messages", record.objects(holder, "messages")).items()
        elif "$rewindTo" in value:
            undone = places.get(record.need(value, "$rewindTo", str))
            tip = None if undone is None else nodes[undone].parent
        for each in written:
            key = each.maybe(each.value, "id", str) or f"#{len(nodes)}"
            latest[key] = each
            if key not in places:
                nodes.append(_Node(key, tip))
                tip = places[key] = len(nodes) - 1
    return nodes, latest


def _parts(record: Record, holder: Json, key: str) -> list[Json]:
    """Text, a part, or a list of either."""
    value: Any = holder.get(key) or []
    listed = value if isinstance(value, list) else [value]
    return record.objects({key: [{"text": v} if isinstance(v, str) else v for v in listed]}, key)


def _turn(record: Record, calls: list[Json]) -> list[Json]:
    """The model's message, and the results of its calls."""
    said = [part for part in _parts(record, record.value, "content") if part.get("text")]
    results = []
    for call in calls:
        known = {"id": record.need(call, "id", str), "name": record.need(call, "name", str)}
        said.append({"functionCall": {**known, "args": record.maybe(call, "args", dict) or {}}})
        parts = _parts(record, call, "result")
        if not any(_RESPONSE in part for part in parts):
            output = "\n".join(str(part.get("text", "")) for part in parts) or NO_RESULT
            parts = [{_RESPONSE: {**known, "response": {"output": output}}}]
        results += parts
    turn = ("model", said), ("user", results)
    return [{"role": role, "parts": parts} for role, parts in turn if parts]


def _reported(record: Record, usage: Json) -> Usage | None:
    keys = "input", "cached", "output", "thoughts"
    prompt, cached, answer, reasoning = (record.tokens(usage, key) for key in keys)
    output = None if answer is None else answer + (reasoning or 0)
    return Usage(prompt, output, cached, reasoning=reasoning) if prompt else None
