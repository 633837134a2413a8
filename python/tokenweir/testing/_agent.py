"""`Agent`: keeps a history in any format, so that one test can cover all four."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tokenweir import _core
from tokenweir._errors import InvalidOption
from tokenweir.testing._exchange import Call, Json
from tokenweir.testing._gemini import field
from tokenweir.testing._provider import checked_format
from tokenweir.testing._wire import to_json

_MODELS = {
    "anthropic": "claude-opus-5-5",
    "openai-chat": "gpt-5",
    "openai-responses": "gpt-5",
    "gemini": "gemini-3-pro-preview",
}
_HISTORY_KEYS = {"openai-responses": "input", "gemini": "contents"}


class Agent:
    """The client's side of a conversation. `parameters` go into every request."""

    def __init__(
        self,
        format: str,
        model: str | None = None,
        *,
        system: str = "",
        tools: Sequence[str] = ("shell",),
        **parameters: Any,
    ) -> None:
        self.format = checked_format(format)
        self.history_key = _HISTORY_KEYS.get(format, "messages")
        self.messages: list[Any] = []
        #: The calls in the last reply that have no result yet.
        self.pending: list[Call] = []
        self.parameters: Json = {"model": model or _MODELS[format]}
        preamble = (
            self.parameters.setdefault("config", {}) if format == "gemini" else self.parameters
        )
        if tools:
            preamble["tools"] = [
                _core.tool_definition(format, name, f"Runs {name}.", {"type": "object"})
                for name in tools
            ]
        if system and format == "openai-chat":
            self.messages.append({"role": "system", "content": system})
        elif system:
            keys = {"anthropic": "system", "gemini": "system_instruction"}
            preamble[keys.get(format, "instructions")] = system
        if format == "anthropic":
            self.parameters["max_tokens"] = 4096
        self.parameters |= parameters

    def request(self) -> Json:
        """The SDK's keyword arguments, with the whole history."""
        return {**self.parameters, self.history_key: list(self.messages)}

    def send(self, client: Any, request: Mapping[str, Any]) -> Any:
        """Calls an SDK client's method for this format. Await the result if the client is async."""
        if self.format == "anthropic":
            return client.messages.create(**request)
        if self.format == "openai-chat":
            return client.chat.completions.create(**request)
        if self.format == "openai-responses":
            return client.responses.create(**request)
        return client.models.generate_content(**request)

    def add_user(self, text: str) -> None:
        self.messages.append(_core.user_message(self.format, text))

    def add_reply(self, reply: Any) -> list[Call]:
        """Appends a reply, a dict or an SDK object, unless it is empty. Returns its calls."""
        if self.format == "anthropic":
            content = _get(reply, "content")
            added = [{"role": "assistant", "content": content}] if content else []
        elif self.format == "openai-responses":
            added = _get(reply, "output")
        elif self.format == "openai-chat":
            message = _get(_get(reply, "choices")[0], "message")
            added = [message] if _get(message, "content") or _get(message, "tool_calls") else []
        else:
            content = _get(_get(reply, "candidates")[0], "content")
            added = [content] if _get(content, "parts") else []
        self.messages += added
        self.pending = [call for each in json.loads(to_json(added)) for call in self._calls(each)]
        return list(self.pending)

    def _calls(self, message: Json) -> list[Call]:
        if self.format == "anthropic":
            blocks = [block for block in message["content"] if block["type"] == "tool_use"]
            return [Call(block["name"], block["input"], block["id"]) for block in blocks]
        if self.format == "gemini":
            found = filter(None, (field(part, "function_call") for part in message["parts"]))
            return [
                Call(call["name"], call.get("args") or {}, call.get("id", "")) for call in found
            ]
        if self.format == "openai-chat":
            functions = [(call["function"], call["id"]) for call in message.get("tool_calls") or ()]
        else:
            functions = (
                [(message, message["call_id"])] if message["type"] == "function_call" else []
            )
        return [Call(each["name"], json.loads(each["arguments"]), id) for each, id in functions]

    def add_results(self, *outputs: Any) -> None:
        """Appends one output for each pending call, in order."""
        if not outputs or len(outputs) != len(self.pending):
            raise InvalidOption(f"got {len(outputs)} outputs for {len(self.pending)} pending calls")
        results = [self._result(*pair) for pair in zip(self.pending, outputs, strict=True)]
        if self.format == "anthropic":
            results = [{"role": "user", "content": results}]
        elif self.format == "gemini":
            results = [{"role": "user", "parts": results}]
        self.messages += results
        self.pending = []

    def _result(self, call: Call, output: Any) -> Json:
        if self.format == "anthropic":
            return {"type": "tool_result", "tool_use_id": call.id, "content": output}
        if self.format == "openai-chat":
            return {"role": "tool", "tool_call_id": call.id, "content": output}
        if self.format == "openai-responses":
            return {"type": "function_call_output", "call_id": call.id, "output": output}
        return {
            "function_response": {"id": call.id, "name": call.name, "response": {"output": output}}
        }


def _get(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name)
