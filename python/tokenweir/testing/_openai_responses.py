"""OpenAI Responses, with `responses.compact`."""

import base64
import re

from tokenweir._ledger import Ledger
from tokenweir.testing._exchange import Json, Received, Refused
from tokenweir.testing._openai import OpenAi, check_arguments, check_parts
from tokenweir.testing._wire import fingerprint, to_json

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


class OpenAiResponses(OpenAi):
    format = "openai-responses"
    history_key = "input"
    preamble_keys = ("tools", "instructions")

    def read(self, received: Received) -> Json:
        body = received.body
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
        return {**body, "input": items}

    def answer(self, received: Received, prompt: Json, ledger: Ledger) -> Json:
        head = {"id": f"resp_{next(self.serial)}", "created_at": int(received.time)}
        if received.endpoint == "compact":
            return {**head, **self._compact(received, prompt, ledger)}
        reply = self.generate(received, prompt.get("max_output_tokens"))
        thought: list[Json] = []
        if reply.thinking is not None and (reply.text or reply.calls):
            summary = [{"type": "summary_text", "text": reply.thinking}]
            item: Json = {
                "type": "reasoning",
                "id": f"rs_fake{next(self.serial)}",
                "summary": summary,
            }
            thought.append({**item, "encrypted_content": _seal(reply.thinking)})
        said: list[Json] = []
        if reply.text:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            said.append({"type": "message", "id": "msg", "role": "assistant", "content": content})
        for call in reply.calls:
            function = {"call_id": call.id, "name": call.name, "arguments": to_json(call.arguments)}
            said.append({"type": "function_call", "id": "fc", **function})
        for at, item in enumerate(said):
            item["id"] += f"_{at}_{thought[0]['id'] if thought else next(self.serial)}"
            item["status"] = "completed"

        output = self.output_tokens(ledger, thought + said)
        reasoning = output - self.output_tokens(ledger, said) if thought else 0
        return {
            **head,
            "object": "response",
            "model": received.model,
            "status": "incomplete" if reply.cut_off else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if reply.cut_off else None,
            "output": thought + said,
            "parallel_tool_calls": True,
            "tool_choice": prompt.get("tool_choice") or "auto",
            "tools": prompt.get("tools") or [],
            "usage": self.spend(received, prompt, ledger, output, reasoning),
        }

    def _compact(self, received: Received, prompt: Json, ledger: Ledger) -> Json:
        """The user's messages come back whole, and all the rest as one sealed item."""
        text = self.generate(received, None, summary=True).text
        output = []
        for item in prompt["input"] if text else ():
            if item.get("role") == "user":
                content = item["content"]
                parts = (
                    [{"type": "input_text", "text": content}]
                    if isinstance(content, str)
                    else content
                )
                message = {
                    "type": "message",
                    "role": "user",
                    "content": parts,
                    "status": "completed",
                }
                output.append({"id": f"msg_{next(self.serial)}", **message})
        if text:
            id = f"cmp_{next(self.serial)}"
            output.append({"type": "compaction", "id": id, "encrypted_content": _seal(text)})
        usage = self.spend(received, prompt, ledger, self.count(received, text))
        return {"object": "response.compaction", "output": output, "usage": usage}


def _seal(text: str) -> str:
    blob = base64.b64encode(text.encode(errors="surrogatepass")).decode()
    return f"{_SEALED}{fingerprint(blob)}.{blob}"


def _check_item(item: Json, path: str) -> None:
    if "role" in item and item.get("type", "message") == "message":
        if item["role"] not in ("developer", "system", "user", "assistant"):
            raise Refused(f"Invalid value for '{path}.role'.", "invalid_value")
        check_parts(item.get("content"), f"{path}.content")
    elif item.get("type") == "function_call":
        check_arguments(item["arguments"], f"{path}.arguments")
    elif item.get("type") == "function_call_output" and item.get("output") is None:
        raise Refused(f"Missing required parameter: '{path}.output'.", "missing_required_parameter")
    elif (sealed := item.get("encrypted_content") or "").startswith(_SEALED):
        check, _, blob = sealed.removeprefix(_SEALED).partition(".")
        if check != fingerprint(blob):
            raise Refused(f"'{path}' could not be decrypted.", "invalid_encrypted_content")


def _check_pairing(items: list[Json], on_server: bool) -> None:
    waiting: list[str] = []
    for item in items:
        kind, call = item.get("type") or "", item.get("call_id") or item.get("id") or ""
        by_client = item.get("execution") == "client"
        if kind in _CALLS or (kind == "tool_search_call" and by_client):
            waiting.append(call)
        elif kind in _OUTPUTS and (by_client or kind != "tool_search_output"):
            if call in waiting:
                waiting.remove(call)
            elif not on_server:
                raise Refused(f"No tool call found for function call output with call_id {call}.")
    if waiting:
        raise Refused(f"No tool output found for function call {waiting[0]}.")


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
