"""The shape that Anthropic demands of a request. Every message's content is a list here."""

import itertools
from collections.abc import Iterator
from typing import Any

from tokenweir.testing._exchange import Json, Received, Refused

ON_DEMAND_BETA = "compact-2026-09-04"
THRESHOLD_BETA = "compact-2026-01-12"
_EDITING_BETA = "context-management-2025-06-27"
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_SMALLEST_TRIGGER = 50_000
_LONGEST_INSTRUCTIONS = 16_384
_TAB_TOOLS = ("new_tab", "list_tabs", "switch_tab", "close_tab")
#: The kind of block that each field of a citation counts.
_CITED = {"search_result_index": "search_result", "document_index": "document"}


def as_blocks(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return list(content or ())


def each_block(messages: list[Json]) -> Iterator[tuple[str, str, Json]]:
    """The path, role and block of each."""
    for i, message in enumerate(messages):
        for j, block in enumerate(message["content"]):
            yield f"messages.{i}.content.{j}", message["role"], block


def edits_of(body: Json) -> list[Json]:
    return list((body.get("context_management") or {}).get("edits") or ())


def check_parameters(received: Received, body: Json) -> None:
    if "max_tokens" not in body:
        raise Refused("max_tokens: this field is required")
    if body["max_tokens"] == 0:
        _check_refresh(received, body)
    thinking = body.get("thinking") or {}
    if "block_binding" in thinking:
        need_beta(received, _BINDING_BETA, "thinking.block_binding")
        if thinking["type"] in ("disabled", "between_tools"):
            raise Refused(f"thinking.block_binding: not allowed when it is {thinking['type']}")
    if thinking.get("budget_tokens", -1) >= body["max_tokens"] and not any(
        beta.startswith("interleaved-thinking") for beta in received.betas
    ):
        raise Refused("max_tokens: must be greater than thinking.budget_tokens")
    for at, edit in enumerate(edits_of(body)):
        path, compacts = f"context_management.edits.{at}", edit["type"].startswith("compact")
        need_beta(received, THRESHOLD_BETA if compacts else _EDITING_BETA, path)
        if compacts and (edit.get("trigger") or {}).get("value", 150_000) < _SMALLEST_TRIGGER:
            raise Refused(f"{path}.trigger.value: must be at least {_SMALLEST_TRIGGER}")
        if at and edit["type"].startswith("clear_thinking"):
            raise Refused(f"{path}: clear_thinking must be the first edit")
    if body.get("compaction"):
        _check_compaction_request(received, body)


def need_beta(received: Received, beta: str, path: str) -> None:
    if beta not in received.betas:
        raise Refused(f"{path}: needs the header anthropic-beta: {beta}")


def _check_refresh(received: Received, body: Json) -> None:
    streams = received.path.endswith(("-stream", ":streamRawPredict"))
    conflicts = {
        "stream": body.get("stream") or streams,
        "thinking.type: enabled": (body.get("thinking") or {}).get("type") == "enabled",
        "output_config.format": (body.get("output_config") or {}).get("format"),
        "a forced tool_choice": (body.get("tool_choice") or {}).get("type") in ("any", "tool"),
        "compaction": body.get("compaction"),
    }
    for name in filter(conflicts.get, conflicts):
        raise Refused(f"max_tokens: 0 is not allowed together with {name}")
    received.is_refresh = True


def _check_compaction_request(received: Received, body: Json) -> None:
    need_beta(received, ON_DEMAND_BETA, "compaction")
    output = body.get("output_config") or {}
    conflicts = {
        "context_management": body.get("context_management"),
        "stop_sequences": body.get("stop_sequences"),
        "output_config.format": output.get("format"),
        "output_config.task_budget.remaining": (output.get("task_budget") or {}).get("remaining"),
        "tool_choice": (body.get("tool_choice") or {}).get("type") in ("any", "tool"),
    }
    for path in filter(conflicts.get, conflicts):
        raise Refused(f"{path}: not allowed together with compaction")
    if len(body["compaction"].get("instructions") or "") > _LONGEST_INSTRUCTIONS:
        raise Refused(f"compaction.instructions: at most {_LONGEST_INSTRUCTIONS} characters")


def check_content(messages: list[Json]) -> None:
    if not messages:
        raise Refused("messages: at least one message is required")
    for at, message in enumerate(messages):
        if message["role"] not in ("user", "assistant", "system"):
            raise Refused(f"messages.{at}.role: must be user, assistant or system")
        may_be_empty = at == len(messages) - 1 and message["role"] == "assistant"
        if not (message["content"] or may_be_empty or message.get("output_config")):
            raise Refused(f"messages.{at}: all messages must have non-empty content")
    for path, role, block in each_block(messages):
        kind = block["type"]
        # The model's own replies may hold a block of spaces, and are taken back as they were.
        spaces = "" if role == "assistant" else None
        inner = block.get("content") if kind == "tool_result" else None
        for each in inner if isinstance(inner, list) else (block,):
            if each["type"] == "text" and not each["text"].strip(spaces):
                raise Refused(f"{path}: text content blocks must contain non-whitespace text")
        owner = "user" if kind == "tool_result" else "assistant"
        if kind in ("tool_result", "tool_use", "thinking", "redacted_thinking") and role != owner:
            raise Refused(f"{path}: a {kind} block belongs in a message from the {owner}")
        if kind == "tool_use" and not isinstance(block["input"], dict):
            raise Refused(f"{path}.tool_use.input: must be an object")


def check_roles(messages: list[Json], *, allows_prefill: bool) -> None:
    if messages[0]["role"] == "system":
        raise Refused("messages.0: a system message cannot be the first")
    last = messages[-1]
    if last["role"] == "assistant" and last["content"] and not allows_prefill:
        paused = any(b["type"] in ("compaction", "server_tool_use") for b in last["content"])
        if not paused:
            raise Refused("This model takes no assistant prefill: end with a user message.")
    turns = _turns(messages)
    for before, (at, role, blocks), after in zip(
        turns, turns[1:], [*turns[2:], None], strict=False
    ):
        if role != "system" or not blocks:
            continue
        ending = before[2][-1]["type"]
        follows = before[1] == "user" or ending.endswith("_tool_result") or ending == "compaction"
        if not follows or (after is not None and after[1] != "assistant"):
            raise Refused(f"messages.{at}: a system message goes between a user turn and a reply")


def _turns(messages: list[Json]) -> list[tuple[int, str, list[Json]]]:
    """Adjacent messages of one role are one turn: its position, role and blocks."""
    turns = []
    spoken = (pair for pair in enumerate(messages) if pair[1]["content"])
    for role, group in itertools.groupby(spoken, lambda pair: pair[1]["role"]):
        run = list(group)
        turns.append((run[0][0], role, [b for _, message in run for b in message["content"]]))
    return turns


def check_pairing(messages: list[Json], unanswered_code: str | None) -> None:
    waiting: list[str] = []
    running: set[str] = set()
    for at, role, blocks in [*_turns(messages), (len(messages), "user", [])]:
        past_results = False
        for block in blocks if role == "user" else ():
            if block["type"] != "tool_result":
                past_results = True
                continue
            call = block["tool_use_id"]
            if call in waiting:
                if past_results:
                    raise Refused(f"messages.{at}: tool_result blocks must come before any other")
                waiting.remove(call)
            elif call not in running:
                raise Refused(
                    f"messages.{at}: unexpected `tool_use_id` found in `tool_result` blocks: "
                    f"{call}. Each needs its `tool_use` in the previous message."
                )
            (running.add if block.get("status") == "running" else running.discard)(call)
        if waiting:
            raise Refused(
                f"messages.{at - 1}: `tool_use` ids were found without `tool_result` blocks "
                f"immediately after: {', '.join(waiting)}.",
                unanswered_code,
            )
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]


def check_browser_results(messages: list[Json]) -> None:
    about_tabs: dict[str, bool] = {}
    for path, _, block in each_block(messages):
        if block["type"] == "tool_use":
            is_browser = block.get("toolset_name") == "browser"
            about_tabs[block["id"]] = is_browser and block["name"] in _TAB_TOOLS
        elif block["type"] == "tool_result" and about_tabs.get(block["tool_use_id"]):
            kinds = [each["type"] for each in as_blocks(block.get("content"))]
            if kinds != ["browser_state"] and not block.get("is_error"):
                raise Refused(f"{path}: this result must be exactly one `browser_state` block.")


def check_citations(messages: list[Json]) -> None:
    """A citation counts sources from the start, so the loss of one misleads all after it."""
    sources: dict[str, list[Json]] = {kind: [] for kind in _CITED.values()}
    for path, _, block in each_block(messages):
        inner = block.get("content") if block["type"].endswith("tool_result") else [block]
        # A page that the server fetched is a document too.
        for each in [inner.get("content")] if isinstance(inner, dict) else as_blocks(inner):
            if isinstance(each, dict) and each.get("type") in sources:
                sources[each["type"]].append(each)
        for citation in (block.get("citations") or ()) if block["type"] == "text" else ():
            for key, kind in _CITED.items():
                if (at := citation.get(key)) is None:
                    continue
                known, named = sources[kind], citation.get("source")
                if at >= len(known) or named not in (None, known[at].get("source")):
                    cause = f"`{key}` {at} is not the {kind} that it cites."
                    raise Refused(f"{path}.citations: {cause}")
