"""OpenAI Chat Completions."""

from tokenweir._ledger import Ledger
from tokenweir.testing._exchange import Json, Received, Refused
from tokenweir.testing._openai import OpenAi, check_arguments, check_parts
from tokenweir.testing._wire import to_json

_ROLES = ("developer", "system", "user", "assistant", "tool", "function")


class OpenAiChat(OpenAi):
    format = "openai-chat"
    history_key = "messages"
    preamble_keys = ("tools",)

    def read(self, received: Received) -> Json:
        messages = received.body["messages"]
        if not messages:
            raise Refused("Invalid 'messages': it is empty.", "empty_array")
        for at, message in enumerate(messages):
            _check_message(message, f"messages[{at}]", received.model)
        _check_pairing(messages)
        return received.body

    def answer(self, received: Received, prompt: Json, ledger: Ledger) -> Json:
        reply = self.generate(
            received, prompt.get("max_completion_tokens") or prompt.get("max_tokens")
        )
        message: Json = {
            "role": "assistant",
            "content": reply.text or (None if reply.calls else ""),
        }
        for call in reply.calls:
            function = {"name": call.name, "arguments": to_json(call.arguments)}
            entry = {"id": call.id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(entry)
        usage = self.spend(received, prompt, ledger, self.output_tokens(ledger, [message]))
        finish = "length" if reply.cut_off else "tool_calls" if reply.calls else "stop"
        return {
            "id": f"chatcmpl-{next(self.serial)}",
            "object": "chat.completion",
            "created": int(received.time),
            "model": received.model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                name.replace("input", "prompt").replace("output", "completion"): figure
                for name, figure in usage.items()
            },
        }


def _check_message(message: Json, path: str, model: str) -> None:
    content, calls = message.get("content"), message.get("tool_calls")
    if message["role"] not in _ROLES:
        raise Refused(f"Invalid value for '{path}.role'.", "invalid_value")
    if calls == []:
        raise Refused(f"Invalid '{path}.tool_calls': it is empty.", "empty_array")
    if content or not (calls or any(map(message.get, ("function_call", "refusal", "audio")))):
        check_parts(content, f"{path}.content")
    for call in calls or ():
        if "function" in call:
            check_arguments(call["function"]["arguments"], f"{path}.tool_calls")
    for part in content if isinstance(content, list) else ():
        if part["type"] == "input_audio" and "audio" not in model:
            raise Refused(f"Invalid '{path}'. This model takes no audio.", "invalid_value")


def _check_pairing(messages: list[Json]) -> None:
    waiting: list[str] = []
    for at, message in enumerate([*messages, {"role": "user"}]):
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                raise Refused(
                    f"Invalid 'messages[{at}]': a message with role 'tool' must be a response "
                    f"to a preceding message with 'tool_calls'."
                )
            waiting.remove(message["tool_call_id"])
        elif waiting:
            raise Refused(
                f"An assistant message with 'tool_calls' must be followed by a tool message "
                f"for each. Unanswered before messages[{at}]: {', '.join(waiting)}"
            )
        else:
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
