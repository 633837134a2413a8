"""Anthropic Messages."""

import re
from typing import Any

from tokenweir._ledger import Ledger
from tokenweir.testing import _anthropic_editing as editing
from tokenweir.testing import _anthropic_rules as rules
from tokenweir.testing import _anthropic_signatures as signatures
from tokenweir.testing._exchange import Json, Received, Refused, Reply
from tokenweir.testing._service import Service
from tokenweir.testing._wire import bare

_ERROR_TYPES = {
    400: "invalid_request_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_TAKES_PREFILL = re.compile(r"claude-(3|\w+-4(-[015]|-\d{8}|$))")
_MOST_BREAKPOINTS = 4
_LOOKBACK_BLOCKS = 20
#: `read` leaves these in the prompt for `answer`.
_CHAIN, _REPORT = "_chain", "_report"


class Anthropic(Service):
    format = "anthropic"
    history_key = "messages"
    preamble_keys = ("tools", "system")

    def read(self, received: Received) -> Json:
        body, model = received.body, self.model(received)
        rules.check_parameters(received)
        messages = [{**m, "content": rules.as_blocks(m["content"])} for m in body["messages"]]
        on_demand = bool(body.get("compaction"))
        if on_demand:
            received.endpoint = "compact"
            if all(block["type"] == "compaction" for *_, block in rules.each_block(messages)):
                raise Refused("messages: nothing to summarize.", "compaction_nothing_to_summarize")
        rules.check_content(messages)
        signatures.check_compaction_blocks(received, messages)
        messages = editing.from_last_summary(messages)
        is_old = bool(_TAKES_PREFILL.search(model.name))
        rules.check_roles(messages, allows_prefill=on_demand or is_old)
        rules.check_pairing(messages, "compaction_incomplete_turn" if on_demand else None)
        signatures.check_opening_thinking(body, messages)
        if sum(map(len, _breakpoints(body, messages))) > _MOST_BREAKPOINTS:
            raise Refused(f"At most {_MOST_BREAKPOINTS} blocks may have cache_control.")

        # The chain follows what the client sent: the server's own edits do not break it.
        chain, dropped = signatures.follow(body, messages, binds=model.binds_thinking)
        received.dropped_thinking = len(dropped)
        messages, report = self._edit(received, editing.without(messages, dropped))
        if dropped:
            entry = {"type": "thinking_dropped", "reason": "prefix_binding_mismatch"}
            report["input_transformations"] = [{**entry, "path": path} for path in dropped]
        return {**body, "messages": messages, _CHAIN: chain, _REPORT: report}

    def _edit(self, received: Received, messages: list[Json]) -> tuple[list[Json], Json]:
        def size(messages: list[Json]) -> int:
            return self.measure(received, {**received.body, "messages": messages}).tokens

        edits, applied = rules.edits_of(received.body), []
        for edit in edits:
            if edit["type"].startswith("clear_tool_uses"):
                messages, entry = editing.clear_tool_uses(edit, messages, size)
                applied += [entry] if entry else []
        received.cleared = sum(entry["cleared_tool_uses"] for entry in applied)
        return messages, {"context_management": {"applied_edits": applied}} if edits else {}

    def answer(self, received: Received, prompt: Json, ledger: Ledger) -> Json:
        self._cache(received, prompt, ledger)
        threshold = next((e for e in rules.edits_of(prompt) if e["type"].startswith("compact")), {})
        trigger = (threshold.get("trigger") or {}).get("value", 150_000)
        if received.endpoint == "compact":
            outcome = self._compact_on_demand(received, prompt)
        elif threshold and received.tokens > trigger:
            outcome = self._compact_at_threshold(received, prompt, threshold)
        else:
            outcome = self._sample(received, prompt, ledger)
        return {
            "id": f"msg_{next(self.serial)}",
            "type": "message",
            "role": "assistant",
            "model": received.model,
            "stop_sequence": None,
            **prompt[_REPORT],
            **outcome,
        }

    def _sample(self, received: Received, prompt: Json, ledger: Ledger) -> Json:
        reply = self.generate(received, prompt["max_tokens"])
        thinking = reply.thinking
        must_think = (prompt.get("thinking") or {}).get("type") == "enabled"
        if thinking is None and must_think and reply.calls:
            thinking = None if signatures.open_turn(prompt["messages"]) else "I need a tool."
        thought = [] if thinking is None else [prompt[_CHAIN].sign_thinking(thinking)]
        said: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
        for call in reply.calls:
            id = call.id + (signatures.AFTER_THINKING if thought else "")
            said.append(
                {"type": "tool_use", "id": id, "name": call.name, "input": {**call.arguments}}
            )

        output = self.output_tokens(ledger, [{"role": "assistant", "content": thought + said}])
        usage = _usage(received, prompt, output)
        if thought:
            spoken = self.output_tokens(ledger, [{"role": "assistant", "content": said}])
            usage["output_tokens_details"] = {"thinking_tokens": output - spoken}
        return {"content": thought + said, "stop_reason": _stop_reason(reply), "usage": usage}

    def _summarise(self, received: Received, prompt: Json) -> tuple[Reply, str | None, Json]:
        """The attempt, its text if it succeeded, and a usage with only that iteration."""
        reply = self.generate(received, prompt["max_tokens"], summary=True)
        spent = _usage(received, prompt, self.count(received, reply.text))
        usage = {
            "input_tokens": 0,
            "output_tokens": 0,
            "iterations": [{"type": "compaction", **spent}],
        }
        return reply, None if reply.cut_off or reply.calls else reply.text or None, usage

    def _compact_on_demand(self, received: Received, prompt: Json) -> Json:
        reply, text, usage = self._summarise(received, prompt)
        if text is None:
            return {"content": [], "stop_reason": _stop_reason(reply), "usage": usage}
        block = prompt[_CHAIN].sign_summary(text)
        return {"content": [block], "stop_reason": "compaction", "usage": usage}

    def _compact_at_threshold(self, received: Received, prompt: Json, edit: Json) -> Json:
        _, text, usage = self._summarise(received, prompt)
        block = {"type": "compaction", "content": text}
        if edit.get("pause_after_compaction"):
            received.endpoint = "compact"
            return {"content": [block], "stop_reason": "compaction", "usage": usage}
        prompt[_CHAIN].add("assistant", block)
        if text is not None:
            prompt = {**prompt, "messages": [{"role": "assistant", "content": [block]}]}
            received.cache_read = received.cache_write = 0
        rest = self._sample(received, prompt, self.measure(received, prompt))
        iterations = [*usage["iterations"], {"type": "message", **rest["usage"]}]
        usage = {**rest["usage"], "iterations": iterations}
        return {**rest, "content": [block, *rest["content"]], "usage": usage}

    def _cache(self, received: Received, prompt: Json, ledger: Ledger) -> None:
        marks = _breakpoints(prompt, prompt["messages"])
        lifetimes = {at: max(each) for at, each in enumerate(marks) if each}
        readable = set(lifetimes)
        for at in lifetimes:
            blocks = 0
            while (
                at
                and (blocks := blocks + len(prompt["messages"][at - 1]["content"]))
                < _LOOKBACK_BLOCKS
            ):
                at -= 1
                readable.add(at)
        if lifetimes:
            self.use_cache(received, prompt, ledger, lifetimes, readable)

    def as_cached(self, value: Any) -> Any:
        return bare(value if isinstance(value, dict) else {"content": rules.as_blocks(value)})

    def too_long(self, tokens: int, limit: int) -> Refused:
        return Refused(f"prompt is too long: {tokens} tokens > {limit} maximum")

    def error_body(self, refused: Refused) -> Json:
        error: Json = {
            "type": _ERROR_TYPES.get(refused.status, "api_error"),
            "message": refused.message,
        }
        if refused.code:
            error["details"] = {"error_code": refused.code}
        return {"type": "error", "error": error, "request_id": "req_fake"}


def _breakpoints(body: Json, messages: list[Json]) -> list[list[int]]:
    """The lifetimes asked for in the system prompt and tools, and then in each message."""
    holders = [[*(body.get("tools") or ()), *rules.as_blocks(body.get("system"))]]
    holders += [message["content"] for message in messages]
    if not any(block.get("cache_control") for block in holders[-1][-1:]):
        holders[-1] = [*holders[-1], body]
    marks = (
        [each["cache_control"] for each in held if each.get("cache_control")] for held in holders
    )
    return [[3600 if mark.get("ttl") == "1h" else 300 for mark in each] for each in marks]


def _usage(received: Received, prompt: Json, output: int) -> Json:
    written, marks = received.cache_write, _breakpoints(prompt, prompt["messages"])
    for_an_hour = written and 300 not in (lifetime for each in marks for lifetime in each)
    return {
        "input_tokens": received.tokens - received.cache_read - written,
        "cache_read_input_tokens": received.cache_read,
        "cache_creation_input_tokens": written,
        "cache_creation": {
            "ephemeral_5m_input_tokens": 0 if for_an_hour else written,
            "ephemeral_1h_input_tokens": written if for_an_hour else 0,
        },
        "output_tokens": output,
    }


def _stop_reason(reply: Reply) -> str:
    return "max_tokens" if reply.cut_off else "tool_use" if reply.calls else "end_turn"
