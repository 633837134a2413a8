"""Codex logs: Responses API items, with each request's usage in an event of its own."""

import math
import zlib
from dataclasses import dataclass, field

from tokenweir._usage import Usage
from tokenweir.replay._log import NO_RESULT, History, Json, Log, Step, next_time
from tokenweir.replay._records import Record

#: Calls that the client answers, and the type of the answer.
_OUTPUT_TYPES = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "local_shell_call": "function_call_output",
    "tool_search_call": "tool_search_output",
}
#: Codex keeps these for itself.
_LOCAL_TYPES = ("ghost_snapshot", "other")
#: A fork copies its parent's records in one burst. No model answers within this many seconds.
_BURST_GAP = 0.25
_LOCAL_KEY = "internal_chat_message_metadata_passthrough"


@dataclass(slots=True)
class _Response:
    line: int
    time: float
    parameters: Json
    usage: Json | None
    items: list[Json] = field(default_factory=list)
    outputs: list[Json] = field(default_factory=list)
    #: The session that the calls so far began in, and their summed usage.
    running_total: str = ""
    #: It was copied from the parent of a fork.
    is_inherited: bool = False

    @property
    def id(self) -> str | None:
        """Responses have no id here. Two forks can reach one total, but hardly with one reply."""
        if not self.running_total:
            return None
        return f"codex:{self.running_total}:{zlib.crc32(ascii(self.items).encode())}"

    def step(self, history: History) -> Step:
        keys = "input_tokens", "output_tokens", "cached_input_tokens", "reasoning_output_tokens"
        prompt, output, cached, reasoning = map((self.usage or {}).get, keys)
        reported = Usage(prompt, output, cached, reasoning=reasoning) if prompt else None
        call = self.usage, self.items, self.line, self.id, reported
        return Step(self.time, "openai-responses", self.parameters, history, *call)


@dataclass(slots=True)
class _Compaction:
    #: `None` keeps the user's messages, and adds `summary`.
    history: list[Json] | None
    summary: str


def recognises(value: Json) -> bool:
    return value.get("type") in ("session_meta", "response_item") and "payload" in value


def read(records: list[Record], name: str) -> list[Log]:
    reader = _Reader(has_usage=any(_usage_info(record) for record in records))
    for record in records:
        reader.take(record)
    steps = reader.steps()
    return [Log(name, "codex", steps, reader.source, inherited=reader.inherited)]


def _usage_info(record: Record) -> Json | None:
    payload = record.value.get("payload")
    if isinstance(payload, dict) and payload.get("type") == "token_count":
        return record.maybe(payload, "info", dict)
    return None


def _as_sent(item: Json) -> Json:
    return {key: value for key, value in item.items() if key != _LOCAL_KEY and value is not None}


def _user(text: str) -> Json:
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


class _Reader:
    def __init__(self, *, has_usage: bool) -> None:
        self.source = "main"
        self.inherited = 0
        self._has_usage = has_usage
        self._origin: str | None = None
        #: While a fork copies its parent's records: when it wrote the latest.
        self._copying_at: float | None = None
        self._parameters: Json = {}
        #: An input item, a response, a compaction, or a number of user turns to undo.
        self._entries: list[Json | _Response | _Compaction | int] = []
        self._response: _Response | None = None
        self._open_calls: dict[str, tuple[_Response, str]] = {}
        self._total: Json | None = None
        #: Early releases write a response's usage before its items.
        self._early_usage: Json | None = None
        #: When the latest input was complete.
        self._ready: float | None = None
        self._time = 0.0

    def take(self, record: Record) -> None:
        kind = record.value.get("type")
        if kind not in ("session_meta", "turn_context", "response_item", "compacted", "event_msg"):
            return
        payload = record.need(record.value, "payload", dict)
        if self._copying_at is not None:
            time = record.time() or math.inf
            is_copy = time - self._copying_at < _BURST_GAP
            self._copying_at = max(time, self._copying_at) if is_copy else None
            if self._response and not is_copy and self._response.usage is None:
                self._response.is_inherited &= not self._has_usage
        if kind == "response_item":
            self._take_item(record, _as_sent(payload))
        elif kind == "session_meta":
            self._take_session(record, payload)
        elif kind == "turn_context" and payload.get("model"):
            self._parameters = {**self._parameters, "model": record.need(payload, "model", str)}
        elif kind == "compacted":
            kept = None
            if payload.get("replacement_history") is not None:
                kept = [_as_sent(item) for item in record.objects(payload, "replacement_history")]
            self._take_input(record, _Compaction(kept, record.maybe(payload, "message", str) or ""))
        elif payload.get("type") == "thread_rolled_back":
            turns = payload.get("num_turns")
            self._take_input(record, turns if isinstance(turns, int) else 0)
        elif info := _usage_info(record):
            self._take_usage(record, info)

    def steps(self) -> list[Step]:
        for call_id, (response, kind) in self._open_calls.items():
            answer: Json = {"tools": []} if kind == "tool_search_output" else {"output": NO_RESULT}
            response.outputs.append({"type": kind, "call_id": call_id, **answer})
        steps = []
        history = History.of()
        for entry in self._entries:
            if isinstance(entry, _Response):
                # The provider refuses reasoning that nothing follows.
                while entry.items and entry.items[-1].get("type") == "reasoning":
                    entry.items.pop()
                is_call = history.length and (entry.usage or not self._has_usage)
                if is_call and entry.is_inherited:
                    self.inherited += 1
                elif is_call:
                    steps.append(entry.step(history))
                history = history.plus(entry.items + entry.outputs)
            elif isinstance(entry, _Compaction):
                history = _compacted(history, entry)
            elif isinstance(entry, int):
                history = _rolled_back(history, entry)
            else:
                history = history.plus([entry])
        return steps

    def _take_session(self, record: Record, payload: Json) -> None:
        parent = payload.get("forked_from_id")
        if parent and self._origin is None:
            self._copying_at = record.time()
        self._origin = str(parent or payload.get("id"))
        instructions = payload.get("base_instructions")
        text = instructions.get("text") if isinstance(instructions, dict) else instructions
        if text and isinstance(text, str):
            self._parameters = {**self._parameters, "instructions": text}
        origin = payload.get("source")
        if isinstance(origin, dict) and "subagent" in origin:
            self.source = f"agent:{payload.get('id', 'codex')}"

    def _take_input(self, record: Record, entry: Json | _Compaction | int) -> None:
        self._entries.append(entry)
        self._response = self._early_usage = None
        self._ready = record.time()

    def _take_item(self, record: Record, item: Json) -> None:
        kind = record.maybe(item, "type", str) or "message"
        if kind in _LOCAL_TYPES:
            return
        if kind.endswith("_output"):
            call = self._open_calls.pop(record.maybe(item, "call_id", str) or "", None)
            if call:
                call[0].outputs.append(item)
                self._ready = record.time()
            if not self._has_usage:
                self._response = None
        elif kind == "reasoning" or kind.endswith("_call") or item.get("role") == "assistant":
            response = self._response or self._begin_response(record)
            response.items.append(item)
            if kind in _OUTPUT_TYPES and item.get("execution") != "server":
                call_id = record.need(item, "call_id", str)
                self._open_calls[call_id] = response, _OUTPUT_TYPES[kind]
        else:
            self._take_input(record, item)

    def _begin_response(self, record: Record) -> _Response:
        self._time = next_time(self._time, self._ready or record.time())
        self._response = _Response(record.line, self._time, self._parameters, self._early_usage)
        self._response.is_inherited = self._copying_at is not None
        self._response.running_total = self._running_total() if self._early_usage else ""
        self._early_usage = self._ready = None
        self._entries.append(self._response)
        return self._response

    def _running_total(self) -> str:
        return f"{self._origin}:{self._total}" if self._total else ""

    def _take_usage(self, record: Record, info: Json) -> None:
        total = info.get("total_token_usage")
        last = record.usage(record.maybe(info, "last_token_usage", dict))
        is_repeat = total is not None and total == self._total
        self._total = total
        if is_repeat or not last or not last.get("input_tokens"):
            return
        if self._response and self._response.usage is None:
            self._response.usage = last
            self._response.running_total = self._running_total()
        else:
            self._early_usage = last
        self._response = None


def _compacted(history: History, compaction: _Compaction) -> History:
    if compaction.history is None:
        asked = [item for item in history.messages() if item.get("role") == "user"]
        return History.of([*asked, *([_user(compaction.summary)] if compaction.summary else [])])
    return History.of(
        item
        for item in compaction.history
        if item.get("type") not in _LOCAL_TYPES
        # A summary whose content was taken out of the log cannot be sent.
        and (item.get("type") != "compaction" or item.get("encrypted_content"))
    )


def _rolled_back(history: History, turns: int) -> History:
    length = history.length
    while turns > 0 and length > 0:
        length -= 1
        turns -= history.items[length].get("role") == "user"
    return History(history.items, length)
