"""OpenAI Responses, with `responses.compact`."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tokenweir.testing._exchange import Call, Json, Received, Refused, Reply
from tokenweir.testing._formats import openai_cache
from tokenweir.testing._formats.openai import (
    MESSAGE_TOKENS,
    OpenAi,
    OpenAiCaller,
    add_parts,
    as_read,
    check_arguments,
    check_length,
    check_parts,
    content_tokens,
    image_url,
    kind_of,
)
from tokenweir.testing._prompt import Prompt, decoded
from tokenweir.testing._wire import (
    bare,
    fingerprint,
    halves,
    member,
    replaced,
    server_event,
    to_base64,
    to_json,
)

#: Calls that the client must answer.
_CALLS = (
    "function_call",
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "apply_patch_call",
    "shell_call",
)
_OUTPUTS = (*(f"{kind}_output" for kind in _CALLS), "tool_search_output")
#: The id of an item that came after reasoning ends with its place and the reasoning's id.
_LED_BY = re.compile(r"_(rs_fake\d+)$")
_SEALED = "fake."
#: What the output of a kind of result must be, where a string will not do.
_OUTPUT_TYPES = {"computer_call_output": dict, "shell_call_output": list}


class _Caller(OpenAiCaller):
    method = "responses.create"
    history_key = "input"

    def opening(self, model: str, system: str) -> Json:
        return replaced({"model": model}, "instructions", system)

    def tool(self, name: str, description: str) -> Json:
        return {"type": "function", **self.function(name, description), "strict": False}

    def user_message(self, text: str, images: Sequence[bytes]) -> Json:
        content = [{"type": "input_text", "text": text}, *map(_image, images)] if images else text
        return {"role": "user", "content": content}

    def messages_in(self, reply: Any) -> list[Any]:
        return list(member(reply, "output"))

    def calls_in(self, message: Json) -> list[Call]:
        if message["type"] != "function_call":
            return []
        return [Call(message["name"], json.loads(message["arguments"]), message["call_id"])]

    def results(self, outputs: Iterable[tuple[Call, Any]]) -> list[Json]:
        return [
            {
                "type": "function_call_output",
                "call_id": call.id,
                "output": [_image(output)] if isinstance(output, bytes) else output,
            }
            for call, output in outputs
        ]


def _image(image: bytes) -> Json:
    return {"type": "input_image", "image_url": image_url(image), "detail": "auto"}


class OpenAiResponses(OpenAi):
    caller = _Caller()
    route = r"/responses(?P<compact>/compact)?$"

    def read(self, received: Received) -> Prompt:
        body = received.body
        if received.endpoint == "compact" and "stream" in body:
            raise Refused("Unknown parameter: 'stream'.", "unknown_parameter")
        items = body.get("input") or []
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        on_server = any(map(body.get, ("previous_response_id", "conversation", "prompt")))
        if not (items or on_server):
            raise Refused("Missing required parameter: 'input'.", "missing_required_parameter")
        for at, item in enumerate(items):
            _check_item(item, f"input[{at}]")
        _check_pairing(items, on_server)
        _check_reasoning(items)
        prompt = self.open_prompt(received, {**body, "input": items}, body.get("instructions"))
        for at, item in enumerate(items):
            key = "output" if "output" in item else "content"
            check_length(prompt, item.get(key), f"input[{at}].{key}")
        openai_cache.check_options(prompt, is_responses=True)
        received.is_refresh = bool(openai_cache.options_of(body).get("prewarm"))
        _lay_out(prompt, items)
        received.dropped_thinking = len(prompt.report.get("input_transformations", ()))
        return prompt

    def roles(self, prompt: Prompt) -> list[str]:
        """As in Chat Completions, a message that comes with calls is left out."""
        items: list[Json] = prompt.body["input"]
        return [
            item["role"].replace("developer", "system")
            for item, following in zip(items, [*items[1:], {}], strict=False)
            if "role" in item
            and not (item["role"] == "assistant" and following.get("type") in _CALLS)
        ]

    def events(self, received: Received, reply: Json) -> Iterator[bytes]:
        for at, event in enumerate(_events(reply)):
            yield server_event({**event, "sequence_number": at}, event["type"])

    def answer(self, received: Received, prompt: Prompt) -> Json:
        head = {"id": f"resp_{next(self.serial)}", "created_at": int(received.time)}
        if received.endpoint == "compact":
            return {**head, **self._compact(received, prompt)}
        if [item.get("type") for item in prompt.body["input"][-1:]] == ["compaction_trigger"]:
            done = self._compact(received, prompt)
            ending = {"object": "response", "status": "completed", "output": done["output"][-1:]}
            return {**head, **done, **ending, "model": received.model}
        most = prompt.body.get("max_output_tokens")
        reply = Reply() if received.is_refresh else self.generate(received, prompt, most)
        thought: list[Json] = []
        if reply.thinking is not None and (reply.text or reply.calls):
            summary = [{"type": "summary_text", "text": reply.thinking}]
            item: Json = {
                "type": "reasoning",
                "id": f"rs_fake{next(self.serial)}",
                "summary": summary,
            }
            thought.append({**item, "encrypted_content": _seal(reply.thinking, prompt.chain)})
        said: list[Json] = []
        if reply.text:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            said.append({"type": "message", "id": "msg", "role": "assistant", "content": content})
        said += map(_call, reply.calls)
        for at, item in enumerate(said):
            item["id"] += f"_{at}_{thought[0]['id'] if thought else next(self.serial)}"
            item["status"] = "completed"

        reasoning = sum(_tokens(prompt, item) for item in thought)
        output = reasoning + sum(_tokens(prompt, item) for item in said)
        return {
            **head,
            **prompt.report,
            "object": "response",
            "model": received.model,
            "status": "incomplete" if reply.cut_off else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if reply.cut_off else None,
            "output": thought + said,
            "parallel_tool_calls": True,
            "tool_choice": prompt.body.get("tool_choice") or "auto",
            "tools": prompt.body.get("tools") or [],
            "usage": self.spend(received, prompt, output, reasoning),
        }

    def spend(self, received: Received, prompt: Prompt, output: int, reasoning: int = 0) -> Json:
        """Uses the cache, and returns the usage."""
        openai_cache.use(self.cache, received, prompt)
        usage, long = self.usage(received, output, reasoning), received.cache_write_long
        if prompt.facts.takes_breakpoints:
            lives = {"ttl_30m_tokens": received.cache_write - long, "ttl_12h_tokens": long}
            usage["input_tokens_details"]["cache_write_tokens_details"] = lives
        return usage

    def _compact(self, received: Received, prompt: Prompt) -> Json:
        """The user's messages come back whole, and all the rest as one sealed item."""
        text = self.generate(received, prompt, None, summary=True).text
        output = [
            {"id": f"msg_{next(self.serial)}", **_as_kept(item["content"])}
            for item in prompt.body["input"]
            if text and item.get("role") == "user"
        ]
        if text:
            id = f"cmp_{next(self.serial)}"
            output.append({"type": "compaction", "id": id, "encrypted_content": _seal(text)})
        usage = self.spend(received, prompt, prompt.text(text))
        return {"object": "response.compaction", "output": output, "usage": usage}


def _as_kept(content: Any) -> Json:
    parts = [{"type": "input_text", "text": content}] if isinstance(content, str) else content
    return {"type": "message", "role": "user", "content": parts, "status": "completed"}


def _call(call: Call) -> Json:
    namespace, _, name = call.name.rpartition(".")
    item = replaced({"call_id": call.id, "name": name}, "namespace", namespace)
    if call.input is not None:
        return {"type": "custom_tool_call", "id": "ctc", **item, "input": call.input}
    return {"type": "function_call", "id": "fc", **item, "arguments": to_json(call.arguments)}


def _seal(text: str, prefix: str = "") -> str:
    sealed = f"{prefix}.{to_base64(text.encode(errors='surrogatepass'))}"
    return f"{_SEALED}{fingerprint(sealed)}.{sealed}"


def _unseal(item: Json) -> tuple[str, str]:
    """The prefix and the text that `_seal` was given. Of another's seal there is only a size."""
    sealed = item.get("encrypted_content") or ""
    if not sealed.startswith(_SEALED):
        return "", " so" * (len(sealed) // 8)
    *_, prefix, blob = sealed.split(".")
    return prefix, decoded(blob).decode(errors="surrogatepass")


def _lay_out(prompt: Prompt, items: list[Json]) -> None:
    """Adds the items, less the reasoning that is too old or that an edit has cut loose."""
    asked = (prompt.body.get("reasoning") or {}).get("context")
    keeps = prompt.facts.keeps_reasoning if asked in (None, "auto") else asked == "all_turns"
    turn = max((at for at, item in enumerate(items) if item.get("role") == "user"), default=0)
    by_code = {i.get("call_id") for i in items if (i.get("caller") or {}).get("type") == "program"}
    prompt.chain = fingerprint()
    for at, item in enumerate(items):
        read = {k: v for k, v in bare(item).items() if k not in ("id", "status", "type")}
        read |= {key: as_read(read[key]) for key in ("content", "output") if key in read}
        if item.get("type") != "reasoning":
            prompt.chain = fingerprint(prompt.chain, read)
        elif prompt.facts.binds_reasoning and _unseal(item)[0] not in ("", prompt.chain):
            entry = {"type": "reasoning", "action": "removed", "reason": "prefix_mismatch"}
            removed = prompt.report.setdefault("input_transformations", [])
            removed.append({**entry, "id": item.get("id")})
            continue
        elif at < turn and not keeps:
            continue
        # What a program called for goes to the program, and never to the model.
        if item.get("type") not in _OUTPUTS or item.get("call_id", "") not in by_code:
            _add(prompt, item, read)


def _add(prompt: Prompt, item: Json, read: Json) -> None:
    if "prompt_cache_breakpoint" in item:
        raise Refused("Unknown parameter: 'prompt_cache_breakpoint'.", "unknown_parameter")
    if "role" in item:
        key, kind = "content", kind_of(item["role"])
    elif item.get("type") in _OUTPUTS:
        key, kind = "output", "result"
    else:
        prompt.add(read, _tokens(prompt, item))
        return
    tokens = _tokens(prompt, replaced(item, key, None))
    add_parts(prompt, replaced(read, key, None), tokens, item.get(key), kind)


def _tokens(prompt: Prompt, item: Json) -> int:
    if item.get("type") in ("reasoning", "compaction"):
        return MESSAGE_TOKENS + prompt.text(_unseal(item)[1])
    if "role" in item:
        return MESSAGE_TOKENS + content_tokens(prompt, item.get("content"))
    keys = "name", "arguments", "input", "action", "operation", "output", "tools"
    return prompt.facts.call_tokens + content_tokens(
        prompt, [item[key] for key in keys if key in item]
    )


def _events(reply: Json) -> Iterator[Json]:
    start: Json = {**reply, "status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": start}
    for index, item in enumerate(reply["output"]):
        blanks: Json = {"message": {"content": []}, "function_call": {"arguments": ""}}
        added = {**item, **blanks.get(item["type"], {})}
        yield {"type": "response.output_item.added", "output_index": index, "item": added}
        place = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "function_call":
            kind = "response.function_call_arguments"
            for half in halves(item["arguments"]):
                yield {"type": f"{kind}.delta", **place, "delta": half}
            whole = {"name": item["name"], "arguments": item["arguments"]}
            yield {"type": f"{kind}.done", **place, **whole}
        elif item["type"] == "message":
            part, place = item["content"][0], {**place, "content_index": 0}
            yield {"type": "response.content_part.added", **place, "part": {**part, "text": ""}}
            kind = "response.output_text"
            for half in halves(part["text"]):
                yield {"type": f"{kind}.delta", **place, "delta": half, "logprobs": []}
            yield {"type": f"{kind}.done", **place, "text": part["text"], "logprobs": []}
            yield {"type": "response.content_part.done", **place, "part": part}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{reply['status']}", "response": reply}


def _check_item(item: Json, path: str) -> None:
    if "role" in item and item.get("type", "message") == "message":
        if item["role"] not in ("developer", "system", "user", "assistant"):
            raise Refused(f"Invalid value for '{path}.role'.", "invalid_value")
        check_parts(item.get("content"), f"{path}.content")
    elif item.get("type") == "function_call":
        check_arguments(item["arguments"], f"{path}.arguments")
    elif item.get("type") == "function_call_output" and item.get("output") is None:
        raise Refused(f"Missing required parameter: '{path}.output'.", "missing_required_parameter")
    elif not isinstance(item.get("output"), _OUTPUT_TYPES.get(item.get("type", ""), object)):
        raise Refused(f"Invalid type for '{path}.output'.", "invalid_type")
    elif (sealed := item.get("encrypted_content") or "").startswith(_SEALED):
        check, _, blob = sealed.removeprefix(_SEALED).partition(".")
        if check != fingerprint(blob):
            raise Refused(f"'{path}' could not be decrypted.", "invalid_encrypted_content")


def _tool_kind(item_type: str) -> str:
    """A result must be of its call's kind. A tool search takes a function's result too."""
    return (
        item_type.removesuffix("_output").removesuffix("_call").replace("tool_search", "function")
    )


def _check_pairing(items: list[Json], on_server: bool) -> None:
    waiting: list[tuple[str, str]] = []
    for item in items:
        kind, call = item.get("type") or "", item.get("call_id") or item.get("id") or ""
        by_client = item.get("execution") == "client"
        if kind in _CALLS or (kind == "tool_search_call" and by_client):
            waiting.append((call, _tool_kind(kind)))
        elif kind in _OUTPUTS and (by_client or kind != "tool_search_output"):
            answered = call, _tool_kind(kind)
            if answered in waiting:
                waiting.remove(answered)
            elif not on_server:
                raise Refused(f"No tool call found for function call output with call_id {call}.")
    if waiting:
        raise Refused(f"No tool output found for function call {waiting[0][0]}.")


def _check_reasoning(items: list[Json]) -> None:
    reasoning = None
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=False):
        id = item.get("id") or ""
        if item.get("type") == "reasoning":
            reasoning = id
            kind, next_id = following.get("type") or "", following.get("id")
            by_model = following.get("role", "assistant") == "assistant" and not kind.endswith(
                "_output"
            )
            is_another = id.startswith("rs_fake") and next_id and not next_id.endswith(f"_0_{id}")
            if is_another or not by_model:
                raise Refused(
                    f"Item '{id}' of type 'reasoning' was provided without its required "
                    f"following item."
                )
        elif (leader := _LED_BY.search(id)) and leader[1] != reasoning:
            raise Refused(
                f"Item '{id}' was provided without its required 'reasoning' item: '{leader[1]}'."
            )
