"""The provider's side: the order of the checks, the replies and the errors."""

import itertools
from collections.abc import Iterable, Iterator
from typing import ClassVar

from tokenweir.testing import _aws, _markers
from tokenweir.testing._exchange import Json, Received, Refused, Reply
from tokenweir.testing._formats.anthropic import blocks, editing, rules, signatures
from tokenweir.testing._formats.anthropic.caller import AnthropicCaller
from tokenweir.testing._formats.anthropic.stream import events_of
from tokenweir.testing._prompt import Prompt
from tokenweir.testing._service import Caller, Service
from tokenweir.testing._wire import server_event, to_base64, to_bytes

_ERROR_TYPES = {
    400: "invalid_request_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_LONGEST_SIDE = 8000
_MANY_IMAGES, _LONGEST_SIDE_OF_MANY = 20, 2000


class Anthropic(Service):
    caller: ClassVar[Caller] = AnthropicCaller()
    #: Anthropic's own path, then Bedrock's and Vertex's.
    route = (
        r"/messages$|/models?/(?P<model>.+)"
        r"(/invoke|:rawPredict|(?P<stream>/invoke-with-response-stream|:streamRawPredict))$"
    )
    ping = server_event({"type": "ping"}, "ping")

    def on_bedrock(self, received: Received) -> bool:
        return "/invoke" in received.path

    def betas_in(self, body: Json) -> Iterable[str]:
        return body.get("anthropic_beta") or ()

    def read(self, received: Received) -> Prompt:
        return self.read_body(received, received.body)

    def read_body(self, received: Received, body: Json) -> Prompt:
        facts = self.facts(received)
        rules.check_parameters(received, body)
        given = [{**m, "content": rules.as_blocks(m["content"])} for m in body["messages"]]
        on_demand = bool(body.get("compaction"))
        if on_demand:
            received.endpoint = "compact"
            if self.on_bedrock(received):
                raise Refused("compaction: Extra inputs are not permitted")
            if all(block["type"] == "compaction" for *_, block in rules.each_block(given)):
                raise Refused("messages: nothing to summarize.", "compaction_nothing_to_summarize")
        rules.check_content(given)
        signatures.check_compaction_blocks(received, body, given)
        messages = editing.from_last_summary(given)
        rules.check_roles(messages, allows_prefill=on_demand or facts.takes_prefill)
        rules.check_pairing(messages, "compaction_incomplete_turn" if on_demand else None)
        rules.check_browser_results(messages)
        rules.check_citations(given)
        signatures.check_opening_thinking(body, messages)
        blocks.check_breakpoints(body, messages)

        # The chain follows what the client sent: the server's own edits do not break it.
        chain, dropped = signatures.follow(body, messages, binds=facts.binds_reasoning)
        received.dropped_thinking = len(dropped)
        prompt = self._edited(received, body, editing.without(messages, dropped))
        prompt.chain = chain
        if dropped:
            entry = {"type": "thinking_dropped", "reason": "prefix_binding_mismatch"}
            prompt.report["input_transformations"] = [{**entry, "path": path} for path in dropped]
        return prompt

    def _laid_out(self, received: Received, body: Json, messages: list[Json]) -> Prompt:
        return blocks.lay_out(self.new_prompt(received, {**body, "messages": messages}))

    def _edited(self, received: Received, body: Json, messages: list[Json]) -> Prompt:
        def size(messages: list[Json]) -> int:
            return self._laid_out(received, body, messages).tokens

        edits, applied = rules.edits_of(body), []
        for edit in edits:
            if edit["type"].startswith("clear_tool_uses"):
                messages, entry = editing.clear_tool_uses(edit, messages, size)
                applied += [entry] if entry else []
        received.cleared = sum(entry["cleared_tool_uses"] for entry in applied)
        prompt = self._laid_out(received, body, messages)
        if edits:
            prompt.report["context_management"] = {"applied_edits": applied}
        return prompt

    def roles(self, prompt: Prompt) -> list[str]:
        messages = prompt.body["messages"]
        roles = [message["role"] for message in messages if message["role"] != "system"]
        # A compaction block stands for the turns before it.
        is_summary = any(block["type"] == "compaction" for block in messages[0]["content"])
        return [*itertools.dropwhile("assistant".__eq__, roles)] if is_summary else roles

    def check_media(self, prompt: Prompt) -> None:
        images, pages = len(prompt.image_sizes), prompt.pages
        most, most_pages = prompt.facts.max_images, prompt.facts.max_pages
        if most_pages is not None and pages > most_pages:
            raise Refused(f"A maximum of {most_pages} PDF pages may be provided.")
        if most is not None and images + pages > most:
            raise Refused(f"Too much media: {pages} document pages + {images} images > {most}")
        side = max(map(max, prompt.image_sizes), default=0)
        too_wide = "At least one of the image dimensions exceed max allowed size"
        if side > _LONGEST_SIDE:
            raise Refused(f"{too_wide}: {_LONGEST_SIDE} pixels")
        if side > _LONGEST_SIDE_OF_MANY and images > _MANY_IMAGES:
            raise Refused(f"{too_wide} for many-image requests: {_LONGEST_SIDE_OF_MANY} pixels")

    def answer(self, received: Received, prompt: Prompt) -> Json:
        _markers.use(self.cache, received, prompt)
        edits = rules.edits_of(prompt.body)
        threshold = next((e for e in edits if e["type"].startswith("compact")), {})
        trigger = (threshold.get("trigger") or {}).get("value", 150_000)
        if received.is_refresh:
            outcome = {"content": [], "stop_reason": "max_tokens", "usage": _usage(received, 0)}
        elif received.endpoint == "compact":
            outcome = self._compact_on_demand(received, prompt)
        elif threshold and received.tokens > trigger:
            outcome = self._compact_at_threshold(received, prompt, threshold)
        else:
            outcome = self._sample(received, prompt)
        return {
            "id": f"msg_{next(self.serial)}",
            "type": "message",
            "role": "assistant",
            "model": received.model,
            "stop_sequence": None,
            **prompt.report,
            **outcome,
        }

    def _sample(self, received: Received, prompt: Prompt) -> Json:
        reply = self.generate(received, prompt, prompt.body["max_tokens"])
        thinking = reply.thinking
        must_think = (prompt.body.get("thinking") or {}).get("type") == "enabled"
        if thinking is None and must_think and reply.calls:
            thinking = None if signatures.open_turn(prompt.body["messages"]) else "I need a tool."
        thought = [] if thinking is None else [prompt.chain.sign_thinking(thinking)]
        said: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
        for call in reply.calls:
            id = call.id + (signatures.AFTER_THINKING if thought else "")
            said.append(
                {"type": "tool_use", "id": id, "name": call.name, "input": {**call.arguments}}
            )

        sizes = [blocks.tokens_of(prompt, block) for block in thought + said]
        usage = _usage(received, sum(sizes))
        if thought:
            usage["output_tokens_details"] = {"thinking_tokens": sizes[0]}
        return {"content": thought + said, "stop_reason": _stop_reason(reply), "usage": usage}

    def _summarise(self, received: Received, prompt: Prompt) -> tuple[Reply, str | None, Json]:
        """The attempt, its text if it succeeded, and a usage with only that iteration."""
        reply = self.generate(received, prompt, prompt.body["max_tokens"], summary=True)
        spent = _usage(received, prompt.text(reply.text))
        usage = {
            "input_tokens": 0,
            "output_tokens": 0,
            "iterations": [{"type": "compaction", **spent}],
        }
        return reply, None if reply.cut_off or reply.calls else reply.text or None, usage

    def _compact_on_demand(self, received: Received, prompt: Prompt) -> Json:
        reply, text, usage = self._summarise(received, prompt)
        if text is None:
            return {"content": [], "stop_reason": _stop_reason(reply), "usage": usage}
        block = prompt.chain.sign_summary(text)
        return {"content": [block], "stop_reason": "compaction", "usage": usage}

    def _compact_at_threshold(self, received: Received, prompt: Prompt, edit: Json) -> Json:
        _, text, usage = self._summarise(received, prompt)
        block = {"type": "compaction", "content": text}
        if edit.get("pause_after_compaction"):
            received.endpoint = "compact"
            return {"content": [block], "stop_reason": "compaction", "usage": usage}
        prompt.chain.add("assistant", block)
        if text is not None:
            chain, messages = prompt.chain, [{"role": "assistant", "content": [block]}]
            prompt = self._laid_out(received, prompt.body, messages)
            prompt.chain, received.tokens = chain, prompt.tokens
            received.cache_read = received.cache_write = received.cache_write_long = 0
        rest = self._sample(received, prompt)
        iterations = [*usage["iterations"], {"type": "message", **rest["usage"]}]
        usage = {**rest["usage"], "iterations": iterations}
        return {**rest, "content": [block, *rest["content"]], "usage": usage}

    def events(self, received: Received, reply: Json) -> Iterator[bytes]:
        for event in events_of(reply):
            if self.on_bedrock(received):
                yield _aws.event("chunk", {"bytes": to_base64(to_bytes(event))})
            else:
                yield server_event(event, event["type"])

    def too_long(self, received: Received, limit: int) -> Refused:
        return Refused(f"prompt is too long: {received.tokens} tokens > {limit} maximum")

    def error_body(self, received: Received, refused: Refused) -> Json:
        if self.on_bedrock(received):
            return {"message": refused.message}
        error: Json = {
            "type": _ERROR_TYPES.get(refused.status, "api_error"),
            "message": refused.message,
        }
        if refused.code:
            error["details"] = {"error_code": refused.code}
        return {"type": "error", "error": error, "request_id": "req_fake"}


def _usage(received: Received, output: int) -> Json:
    written = received.cache_write
    return {
        "input_tokens": received.tokens - received.cache_read - written,
        "cache_read_input_tokens": received.cache_read,
        "cache_creation_input_tokens": written,
        "cache_creation": _markers.writes(received),
        "output_tokens": output,
    }


def _stop_reason(reply: Reply) -> str:
    return "max_tokens" if reply.cut_off else "tool_use" if reply.calls else "end_turn"
