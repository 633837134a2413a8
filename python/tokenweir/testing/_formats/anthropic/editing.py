"""The edits that Anthropic makes to a prompt on its side. None of them changes its arguments."""

from collections.abc import Callable, Collection

from tokenweir.testing._exchange import Json
from tokenweir.testing._formats.anthropic.rules import each_block

_CLEARED = "[Cleared to save context]"


def from_last_summary(messages: list[Json]) -> list[Json]:
    """The server ignores whatever comes before a compaction block."""
    for i in reversed(range(len(messages))):
        for j, block in enumerate(messages[i]["content"]):
            if block["type"] == "compaction" and block.get("content"):
                return [{**messages[i], "content": messages[i]["content"][j:]}, *messages[i + 1 :]]
    return messages


def _rewritten(messages: list[Json], changes: dict[str, Json | None]) -> list[Json]:
    """`changes` gives a new block, or `None` for none, by path."""
    if not changes:
        return messages
    result = []
    for i, message in enumerate(messages):
        blocks = (
            changes.get(f"messages.{i}.content.{j}", b) for j, b in enumerate(message["content"])
        )
        result.append({**message, "content": [block for block in blocks if block]})
    return result


def without(messages: list[Json], paths: Collection[str]) -> list[Json]:
    return _rewritten(messages, dict.fromkeys(paths))


def clear_tool_uses(
    edit: Json, messages: list[Json], size: Callable[[list[Json]], int]
) -> tuple[list[Json], Json | None]:
    """The messages, and the entry for `applied_edits` if anything was cleared."""
    uses: list[tuple[str, Json, str, Json]] = []
    calls: dict[str, tuple[str, Json]] = {}
    for path, _, block in each_block(messages):
        if block["type"] == "tool_use":
            calls[block["id"]] = path, block
        elif block["type"] == "tool_result":
            uses.append((*calls[block["tool_use_id"]], path, block))
    trigger = edit.get("trigger") or {"type": "input_tokens", "value": 100_000}
    before = size(messages)
    if (before if trigger["type"] == "input_tokens" else len(uses)) <= trigger["value"]:
        return messages, None

    keep, inputs = (edit.get("keep") or {"value": 3})["value"], edit.get("clear_tool_inputs") or ()
    old = uses[: max(len(uses) - keep, 0)]
    old = [use for use in old if use[1]["name"] not in (edit.get("exclude_tools") or ())]
    changes: dict[str, Json | None] = {}
    for call_path, call, result_path, result in old:
        changes[result_path] = {**result, "content": _CLEARED}
        if inputs is True or call["name"] in inputs:
            changes[call_path] = {**call, "input": {}}
    cleared = _rewritten(messages, changes)
    saving = before - size(cleared)
    if not old or saving < (edit.get("clear_at_least") or {"value": saving})["value"]:
        return messages, None
    applied = {"type": edit["type"], "cleared_tool_uses": len(old), "cleared_input_tokens": saving}
    return cleared, applied
