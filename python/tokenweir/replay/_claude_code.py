"""Claude Code logs: a tree of records, with each response spread over several of them."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from tokenweir.replay._log import History, Json, Log
from tokenweir.replay._records import Record
from tokenweir.replay._shapes import is_message
from tokenweir.replay._turns import Thread, Turn, blocks_of, with_markers

_LOCAL_MODEL = "<synthetic>"


class _Place(NamedTuple):
    """Where a turn left its conversation."""

    source: str
    history: History
    time: float | None


@dataclass(slots=True)
class _Result:
    record: Record
    block: Json
    extras: list[Json]


def recognises(value: Json) -> bool:
    return value.get("type") in ("user", "assistant") and isinstance(value.get("message"), dict)


def read(records: list[Record], name: str) -> list[Log]:
    tree = _Tree()
    for record in records:
        tree.take(record)
    tree.keep_orphans()

    threads: defaultdict[str, Thread] = defaultdict(Thread)
    places: dict[Turn, _Place] = {}
    tips: dict[str, _Place] = {}
    side = "agent:0"
    for turn in tree.turns:
        if turn in tree.dropped:
            continue
        value = turn.record.value
        parent = tree.parent(turn)
        place = places.get(parent) if parent else None
        is_root = value.get("parentUuid", "") is None
        source = "main"
        if value.get("isSidechain"):
            # Early releases name no agent, and a subagent is known by its root.
            if value.get("agentId"):
                side = f"agent:{value['agentId']}"
            elif place and place.source != "main":
                side = place.source
            elif is_root or place:
                side = f"agent:{turn.record.line}"
            source = side
        if place is None or place.source != source:
            place = tips.get(source)
        if place is None or is_root or value.get("type") == "system":
            place = _Place(source, History.of(), None)
        history = threads[source].add(place.history, turn, place.time)
        places[turn] = tips[source] = _Place(source, history, turn.ended)
    subagents = frozenset(_subagents(records))
    return [
        Log(name, "claude-code", with_markers(thread.steps), source, subagents=subagents)
        for source, thread in sorted(threads.items(), key=lambda each: each[0] != "main")
    ]


def _subagents(records: list[Record]) -> Iterator[str]:
    """Progress records show only some of their calls, so they are billed from their own files."""
    for record, key in product(records, ("data", "toolUseResult")):
        if isinstance(about := record.value.get(key), dict) and about.get("agentId"):
            yield f"agent:{about['agentId']}"


class _Tree:
    """Groups records into turns, and finds each turn's parent through the bookkeeping between."""

    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self.dropped: set[Turn] = set()
        self._parents: dict[str, str | None] = {}
        self._turn_of: dict[str, Turn | None] = {}
        self._responses: dict[str, Turn] = {}
        self._open_calls: dict[str, Turn] = {}
        #: Results that were written before their call, each with a turn to fall back on.
        self._early: dict[str, tuple[_Result, Turn]] = {}

    def take(self, record: Record) -> None:
        value = record.value
        uuid = record.maybe(value, "uuid", str)
        if uuid is not None:
            if uuid in self._parents:
                return  # A resumed session writes its records again.
            self._parents[uuid] = record.maybe(value, "parentUuid", str)
        if value.get("type") == "assistant":
            self._take_response(record)
        elif value.get("type") == "user":
            self._take_user(record)
        elif value.get("subtype") == "compact_boundary":
            self._link(record, self._new_turn(record))
        elif is_message(value.get("message")):
            raise record.error('it holds a message, and its "type" is not "user" or "assistant"')

    def keep_orphans(self) -> None:
        """The model saw a result whose call is not in the log, so it stays, as text."""
        for result, turn in self._early.values():
            content = result.block.get("content")
            text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
            turn.blocks += [{"type": "text", "text": f"Result: {text}"}, *result.extras]

    def parent(self, turn: Turn) -> Turn | None:
        uuid = turn.record.maybe(turn.record.value, "parentUuid", str)
        passed = []
        while uuid in self._parents and uuid not in self._turn_of:
            # Marked on the way, so that a cycle ends.
            self._turn_of[uuid] = None
            passed.append(uuid)
            uuid = self._parents[uuid]
        found = self._turn_of.get(uuid) if uuid else None
        self._turn_of.update(dict.fromkeys(passed, found))
        return found

    def _new_turn(self, record: Record) -> Turn:
        time = record.time()
        self.turns.append(Turn(record, time, time))
        return self.turns[-1]

    def _link(self, record: Record, turn: Turn) -> None:
        if uuid := record.value.get("uuid"):
            self._turn_of[uuid] = turn
        turn.lasted_until(record.time())

    def _take_response(self, record: Record) -> None:
        message = record.need(record.value, "message", dict)
        model = record.maybe(message, "model", str) or ""
        if model == _LOCAL_MODEL:
            return
        key = record.maybe(message, "id", str) or f"line {record.line}"
        turn = self._responses.get(key)
        if turn is None:
            turn = self._responses[key] = self._new_turn(record)
            turn.model, turn.id = model, record.maybe(message, "id", str)
        self._link(record, turn)
        # The last line of a response has its final output count.
        turn.usage = record.usage(record.maybe(message, "usage", dict)) or turn.usage
        for block in blocks_of(record, message):
            if block.get("type") == "tool_use":
                call_id = record.need(block, "id", str)
                if self._open_calls.get(call_id) is turn or call_id in turn.results:
                    continue
                self._open_calls[call_id] = turn
                if call_id in self._early:
                    result, stand_in = self._early.pop(call_id)
                    self.dropped.add(stand_in)
                    self._answer(call_id, result)
            turn.blocks.append(block)

    def _take_user(self, record: Record) -> None:
        blocks = blocks_of(record, record.need(record.value, "message", dict))
        results = [block for block in blocks if block.get("type") == "tool_result"]
        others = [block for block in blocks if block.get("type") != "tool_result"]
        if not results:
            turn = self._new_turn(record)
            turn.blocks = others
            self._link(record, turn)
        for block in results:
            call_id = record.need(block, "tool_use_id", str)
            result = _Result(record, block, others if block is results[-1] else [])
            if call_id in self._open_calls:
                self._answer(call_id, result)
            else:
                turn = self._new_turn(record)
                self._link(record, turn)
                self._early[call_id] = result, turn

    def _answer(self, call_id: str, result: _Result) -> None:
        turn = self._open_calls.pop(call_id)
        turn.results[call_id] = result.block
        turn.extras += result.extras
        self._link(result.record, turn)
