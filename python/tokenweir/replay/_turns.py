"""Turns of an Anthropic conversation, put together so that the provider would accept them."""

from dataclasses import dataclass, field

from tokenweir._core import LONG_LIFETIME
from tokenweir._usage import Usage
from tokenweir.replay._log import NO_RESULT, UNRECORDED, History, Json, Step, next_time
from tokenweir.replay._records import Record

_MAX_TOKENS = 32_000


@dataclass(slots=True, eq=False)
class Turn:
    """A user's message, or a response together with the results of its calls."""

    record: Record
    #: When its first and its last record were written.
    began: float | None
    ended: float | None
    blocks: list[Json] = field(default_factory=list)
    #: Set on a response.
    model: str | None = None
    id: str | None = None
    usage: Json | None = None
    reported: Usage | None = None
    results: dict[str, Json] = field(default_factory=dict)
    #: What came with the results and is not one.
    extras: list[Json] = field(default_factory=list)

    def lasted_until(self, time: float | None) -> None:
        if time is not None and (self.ended is None or time > self.ended):
            self.ended = time

    def messages(self) -> list[Json]:
        if not self.blocks:
            return []
        if self.model is None:
            return [{"role": "user", "content": self.blocks}]
        answers = [
            self.results.get(block["id"]) or _unanswered(block["id"])
            for block in self.blocks
            if block.get("type") == "tool_use"
        ]
        messages = [{"role": "assistant", "content": self.blocks}]
        if answers or self.extras:
            messages.append({"role": "user", "content": answers + self.extras})
        return messages


def _unanswered(call_id: str) -> Json:
    return {"type": "tool_result", "tool_use_id": call_id, "content": NO_RESULT, "is_error": True}


def blocks_of(record: Record, message: Json) -> list[Json]:
    """A message's content as blocks, without the blank text that the provider refuses."""
    content = message.get("content")
    if content is None or isinstance(content, str):
        blocks = [{"type": "text", "text": content or ""}]
    else:
        blocks = record.objects(message, "content")
    return [
        block
        for block in blocks
        if block.get("type") != "text" or record.need(block, "text", str).strip()
    ]


def _cache_control(usage: Usage | None) -> Json | None:
    """The caching that `usage` proves was asked for."""
    if usage and (usage.cache_seconds or 0) >= LONG_LIFETIME:
        return {"type": "ephemeral", "ttl": "1h"}
    return {"type": "ephemeral"} if usage and usage.cache_write else None


def with_markers(steps: list[Step]) -> list[Step]:
    """Gives each step the cache marker that its usage shows, or else that of its neighbour."""
    shown = [_cache_control(step.reported) for step in steps]
    control = next(filter(None, shown), None)
    if any(step.reported and step.reported.cache_read for step in steps):
        control = control or {"type": "ephemeral"}
    for step, own in zip(steps, shown, strict=True):
        if control := own or control:
            step.parameters["cache_control"] = control
    return steps


class Thread:
    """Collects the steps of one conversation."""

    def __init__(self) -> None:
        self.steps: list[Step] = []

    def add(self, history: History, turn: Turn, ready: float | None) -> History:
        """`ready` is when the input was complete. Returns the history after `turn`."""
        messages = turn.messages()
        if turn.model is None:
            return history.plus(messages)
        if history.last is None or history.last["role"] != "user":
            history = history.plus([{"role": "user", "content": UNRECORDED}])
            ready = None
        logged = min((time for time in (ready, turn.began) if time is not None), default=None)
        time = next_time(self.steps[-1].time if self.steps else 0, logged)
        parameters = {"model": turn.model, "max_tokens": _MAX_TOKENS}
        call = turn.usage, messages[:1], turn.record.line, turn.id, turn.reported
        self.steps.append(Step(time, "anthropic", parameters, history, *call))
        return history.plus(messages)
