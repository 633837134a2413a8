"""Signs thinking and compaction blocks, and checks them when they come back.

A signature holds all that its check needs, so any instance can check it. Signatures that the fake
did not make, such as those in a recorded log, pass unchecked.
"""

from tokenweir.testing._exchange import Json, Received, Refused
from tokenweir.testing._formats.anthropic.rules import (
    ON_DEMAND_BETA,
    THRESHOLD_BETA,
    as_blocks,
    each_block,
    edits_of,
    need_beta,
)
from tokenweir.testing._wire import bare, fingerprint

THINKING = ("thinking", "redacted_thinking")
#: Ends the id of a call that came with thinking, so that the loss of the thinking shows.
AFTER_THINKING = "_t"
_OURS = "fake"


def _fields(block: Json) -> list[str] | None:
    maker, *fields = (block.get("signature") or "").split(".")
    return fields if maker == _OURS and len(fields) == 3 else None


class Chain:
    """A fingerprint of the conversation so far, without its thinking."""

    def __init__(self, body: Json) -> None:
        preamble = as_blocks(body.get("system")), body.get("tools") or ()
        self._preamble = fingerprint([[bare(block) for block in blocks] for blocks in preamble])
        self._content = ""
        self._role = ""
        self._last_thinking = ""
        self._summarised_role = ""

    def add(self, role: str, block: Json) -> None:
        self._enter(role)
        if block["type"] in THINKING:
            self._last_thinking = fingerprint(block.get("signature"))
        elif block["type"] != "compaction":
            self._content = fingerprint(self._content, role, bare(block))
        elif fields := _fields(block):
            # A signed summary stands for the very messages that it replaced.
            _, self._content, self._summarised_role = fields
        elif block.get("content") is not None:
            self._content, self._last_thinking = fingerprint(block["content"]), ""

    def _enter(self, role: str) -> None:
        if self._summarised_role and role in (self._summarised_role, "system"):
            self._content = fingerprint(self._content, "the tail cuts a turn in two")
        self._role, self._summarised_role = role, ""

    def _prefix(self) -> str:
        self._enter("assistant")
        return fingerprint(self._preamble, self._content)

    def sign_thinking(self, text: str) -> Json:
        signature = ".".join([_OURS, fingerprint(text), self._prefix(), self._last_thinking])
        return {"type": "thinking", "thinking": text, "signature": signature}

    def sign_summary(self, text: str) -> Json:
        signature = ".".join([_OURS, fingerprint(text), self._content, self._role])
        return {"type": "compaction", "content": text, "signature": signature}

    def is_bound(self, block: Json) -> bool:
        """Whether the conversation is as it was, and no thinking is missing from the middle."""
        fields = _fields(block)
        return not fields or (
            fields[1] == self._prefix() and self._last_thinking in ("", fields[2])
        )


def follow(body: Json, messages: list[Json], *, binds: bool) -> tuple[Chain, list[str]]:
    """The chain at the end of `messages`, and the paths of the thinking to drop."""
    binding = (body.get("thinking") or {}).get("block_binding") or {}
    chain, dropped = Chain(body), []
    for path, role, block in each_block(messages):
        if block["type"] == "thinking":
            fields = _fields(block)
            if fields and fields[0] != fingerprint(block["thinking"]):
                raise Refused(f"{path}: `thinking` blocks cannot be modified.")
            if binds and not chain.is_bound(block):
                if binding.get("prefix_mismatch_behavior") != "drop_block":
                    raise Refused(f"{path}: this block is bound to a different conversation.")
                dropped.append(path)
                continue
        chain.add(role, block)
    return chain, dropped


def open_turn(messages: list[Json]) -> list[Json]:
    """The assistant's first message since the user last spoke, as blocks."""
    opening: list[Json] = []
    for message in reversed(messages):
        blocks = [block for block in message["content"] if block["type"] != "compaction"]
        if message["role"] == "assistant":
            opening = blocks or opening
        elif message["role"] == "user" and any(block["type"] != "tool_result" for block in blocks):
            break
    return opening


def check_opening_thinking(body: Json, messages: list[Json]) -> None:
    mode, opening = (body.get("thinking") or {}).get("type"), open_turn(messages)
    calls = [block["id"] for block in opening if block["type"] == "tool_use"]
    # An adaptive model may have chosen not to think.
    thought = mode == "enabled" or (
        mode == "adaptive" and any(call.endswith(AFTER_THINKING) for call in calls)
    )
    is_open = messages[-1]["role"] != "assistant"
    if is_open and calls and thought and opening[0]["type"] not in THINKING:
        raise Refused(
            f"messages: Expected `thinking` or `redacted_thinking`, but found "
            f"`{opening[0]['type']}`. An open tool loop must start with its thinking."
        )


def check_compaction_blocks(received: Received, body: Json, messages: list[Json]) -> None:
    found = [each for each in each_block(messages) if each[2]["type"] == "compaction"]
    for path, role, block in found:
        if block.get("content") == "":
            raise Refused(f"{path}.compaction.content: must not be empty")
        if not block.get("signature"):
            need_beta(received, THRESHOLD_BETA, path)
            continue
        need_beta(received, ON_DEMAND_BETA, path)
        if len(found) > 1:
            raise Refused("Send only the newest compaction block.", "compaction_block_ambiguous")
        if path != "messages.0.content.0" or role == "system":
            raise Refused(f"{path}: must be the first block.", "compaction_block_misplaced")
        if any(edit["type"].startswith("compact") for edit in edits_of(body)):
            raise Refused("context_management: cannot compact a request with a signed block.")
        if (fields := _fields(block)) is None:
            continue
        if fields[0] != fingerprint(block["content"]):
            raise Refused(f"{path}: the summary was changed.", "compaction_content_mismatch")
        if block.keys() - {"type", "content", "signature", "cache_control"}:
            raise Refused(f"{path}: send the block back exactly as it was returned.")
