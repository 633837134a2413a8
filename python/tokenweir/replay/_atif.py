"""Trajectories in the Agent Trajectory Interchange Format, put into the Chat format."""

import json
from collections.abc import Iterator

from tokenweir._models import lookup
from tokenweir._usage import Usage, usages_in
from tokenweir.replay._log import NO_RESULT, NO_TIMES, History, Json, Log, Step, next_time
from tokenweir.replay._records import Record
from tokenweir.replay._turns import with_markers

_ROLES = {"system": "system", "user": "user", "agent": "assistant"}
_SUMMED = "A step that stands for several model calls is billed as one."
_MEDIA = "Its images and audio are in other files, so only usage can count them."
_ELSEWHERE = "A subagent or a continuation in another file is left out, unless that is given too."


def recognises(value: Json) -> bool:
    return str(value.get("schema_version")).startswith("ATIF-")


def read(records: list[Record], name: str) -> list[Log]:
    named = ((each, f"{name} #{at}" if records[1:] else name) for at, each in enumerate(records, 1))
    return [log for record, title in named for log in _logs(record, title, "main")]


def _logs(root: Record, name: str, source: str) -> Iterator[Log]:
    if not str(root.value.get("schema_version")).startswith("ATIF-v1."):
        raise root.error('"schema_version" is not ATIF-v1.x; export that version')
    agent = root.need(root.value, "agent", dict)
    tools = {"tools": found} if (found := root.maybe(agent, "tool_definitions", list)) else {}
    steps: list[Step] = []
    history, time, copied, has_times = History.of(), 0.0, 0, False
    notes = [_ELSEWHERE] * bool(root.value.get("continued_trajectory_ref"))
    usages = [_reported(record) for record in root.each("steps")]
    has_usage = any(usage and usage.prompt for usage in usages)
    for record, usage in zip(root.each("steps"), usages, strict=True):
        step = record.value
        said, *observed = _messages(record, notes)
        calls, logged = record.tokens(step, "llm_call_count"), record.time()
        # What an agent says itself, such as "Login expired", is exported as a call of no size.
        is_local = calls == 0 or (has_usage and usage and usage.prompt == 0)
        if said["role"] == "assistant" and step.get("is_copied_context"):
            copied += 1
        elif said["role"] == "assistant" and not is_local:
            time, has_times = next_time(time, logged), has_times or logged is not None
            model = record.maybe(step, "model_name", str) or root.maybe(agent, "model_name", str)
            notes += [_SUMMED] * ((calls or 1) > 1)
            call_id = logged and f"atif:{root.value.get('session_id')}:{logged}:{history.length}"
            call = history, step.get("metrics"), [said], record.line, call_id or None, usage
            steps.append(Step(time, "openai-chat", {"model": model or "", **tools}, *call))
        change = (record.maybe(step, "extra", dict) or {}).get("context_management")
        is_replaced = isinstance(change, dict) and change.get("boundary") == "replace"
        history = History.of(observed) if is_replaced else history.plus([said, *observed])
    with_markers([step for step in steps if lookup(step.model).needs_markers])
    total = root.tokens(root.maybe(root.value, "final_metrics", dict) or {}, "total_prompt_tokens")
    notes += [NO_TIMES] * (not has_times)
    yield Log(name, "atif", steps, source, tuple(dict.fromkeys(notes)), copied, total=total)
    for record in root.each("subagent_trajectories", is_needed=False):
        yield from _logs(record, name, f"agent:{record.need(record.value, 'trajectory_id', str)}")


def _messages(record: Record, notes: list[str]) -> list[Json]:
    """What the step says, a result for each of its calls, and what else was observed."""
    if (role := _ROLES.get(record.need(record.value, "source", str))) is None:
        raise record.error('"source" is none of "system", "user" and "agent"')
    said: Json = {"role": role, "content": _text(record, "message", notes)}
    results: dict[str | None, list[str]] = {}
    for each in record.each("tool_calls", is_needed=False):
        call_id, tool = (each.need(each.value, k, str) for k in ("tool_call_id", "function_name"))
        arguments = json.dumps(each.value.get("arguments") or {}, ensure_ascii=False)
        call = {"id": call_id, "function": {"name": tool, "arguments": arguments}}
        said.setdefault("tool_calls", []).append({"type": "function", **call})
        results[call_id] = []
    observation = record.inside(
        "observation", record.maybe(record.value, "observation", dict) or {}
    )
    others: list[str] = []
    for each in observation.each("results", is_needed=False):
        refs = each.each("subagent_trajectory_ref", is_needed=False)
        notes += [_ELSEWHERE for ref in refs if ref.value.get("trajectory_path")]
        answers = results.get(each.maybe(each.value, "source_call_id", str), others)
        answers.append(_text(each, "content", notes))
    return [
        said,
        *(
            {"role": "tool", "tool_call_id": call_id, "content": "\n".join(texts or [NO_RESULT])}
            for call_id, texts in results.items()
        ),
        *({"role": "user", "content": text} for text in others if text),
    ]


def _text(record: Record, key: str, notes: list[str]) -> str:
    if not isinstance(record.value.get(key), list):
        return record.maybe(record.value, key, str) or ""
    texts = [part.maybe(part.value, "text", str) for part in record.each(key)]
    notes += [_MEDIA] * (None in texts)
    return "\n".join(filter(None, texts))


def _reported(record: Record) -> Usage | None:
    if not (metrics := record.usage(record.maybe(record.value, "metrics", dict))):
        return None
    prompt, output, read = (metrics.get(f"{k}_tokens") for k in ("prompt", "completion", "cached"))
    # Cache writes are under `extra`, in Anthropic's words.
    extra = {**(record.maybe(metrics, "extra", dict) or {}), "input_tokens": 0, "iterations": None}
    (own,) = usages_in("anthropic", {"usage": extra})
    summed = (record.tokens(record.value, "llm_call_count") or 1) > 1
    long = own.cache_write_long
    return Usage(prompt, output, read, own.cache_write, summed=summed, cache_write_long=long)
