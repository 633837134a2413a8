"""OpenAI Chat Completions."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tokenweir import InvalidOption
from tokenweir.testing import _markers
from tokenweir.testing._exchange import Call, Json, Received, Refused
from tokenweir.testing._formats import chat_claude, openai_cache
from tokenweir.testing._formats.openai import (
    MESSAGE_TOKENS,
    OpenAi,
    OpenAiCaller,
    add_parts,
    check_arguments,
    check_length,
    check_parts,
    content_tokens,
    image_url,
    kind_of,
)
from tokenweir.testing._prompt import Prompt
from tokenweir.testing._wire import halves, member, server_event, to_json

_ROLES = ("developer", "system", "user", "assistant", "tool", "function")


class _Caller(OpenAiCaller):
    method = "chat.completions.create"

    def opening(self, model: str, system: str) -> Json:
        messages = [{"role": "system", "content": system}] if system else []
        return {"model": model, "messages": messages}

    def tool(self, name: str, description: str) -> Json:
        return {"type": "function", "function": self.function(name, description)}

    def user_message(self, text: str, images: Sequence[bytes]) -> Json:
        shown = [{"type": "image_url", "image_url": {"url": image_url(each)}} for each in images]
        content = [{"type": "text", "text": text}, *shown] if images else text
        return {"role": "user", "content": content}

    def messages_in(self, reply: Any) -> list[Any]:
        message = member(member(reply, "choices")[0], "message")
        return [message] if member(message, "content") or member(message, "tool_calls") else []

    def calls_in(self, message: Json) -> list[Call]:
        return [
            Call(call["function"]["name"], json.loads(call["function"]["arguments"]), call["id"])
            for call in message.get("tool_calls") or ()
        ]

    def results(self, outputs: Iterable[tuple[Call, Any]]) -> list[Json]:
        results = [{"role": "tool", "tool_call_id": c.id, "content": each} for c, each in outputs]
        if any(isinstance(result["content"], bytes) for result in results):
            raise InvalidOption("a result in openai-chat cannot hold an image")
        return results


class OpenAiChat(OpenAi):
    caller = _Caller()
    route = r"/chat/completions$"
    explains_tools = True

    def read(self, received: Received) -> Prompt:
        messages = received.body["messages"]
        if not messages:
            raise Refused("Invalid 'messages': it is empty.", "empty_array")
        for at, message in enumerate(messages):
            _check_message(message, f"messages[{at}]", received.model)
        _check_pairing(messages)
        prompt = self.open_prompt(received, received.body, None)
        openai_cache.check_options(prompt, is_responses=False)
        for at, message in enumerate(messages):
            content, role, start = message.get("content"), message["role"], len(prompt.blocks)
            check_length(prompt, content, f"messages[{at}].content")
            opening = MESSAGE_TOKENS
            if content or not message.get("tool_calls"):
                add_parts(prompt, role, opening, content, kind_of(role))
                opening = 0
            for function in _functions(message):
                prompt.add(function, opening + _call_tokens(prompt, function), kind="call")
                opening = 0
            if prompt.facts.needs_markers:
                chat_claude.mark_message(prompt, message, start)
        if prompt.facts.needs_markers:
            chat_claude.mark_request(prompt)
        return prompt

    def roles(self, prompt: Prompt) -> list[str]:
        """Calls and results are left out, as in Mistral's templates."""
        return [
            message["role"].replace("developer", "system")
            for message in prompt.body["messages"]
            if message["role"] != "tool" and not message.get("tool_calls")
        ]

    def events(self, received: Received, reply: Json) -> Iterator[bytes]:
        yield from map(server_event, _chunks(received.body, reply))
        yield b"data: [DONE]\n\n"

    def answer(self, received: Received, prompt: Prompt) -> Json:
        most = prompt.body.get("max_completion_tokens") or prompt.body.get("max_tokens")
        reply = self.generate(received, prompt, most)
        message: Json = {
            "role": "assistant",
            "content": reply.text or (None if reply.calls else ""),
        }
        for call in reply.calls:
            function = {"name": call.name, "arguments": to_json(call.arguments)}
            entry = {"id": call.id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(entry)
        if prompt.facts.needs_markers:
            _markers.use(self.cache, received, prompt)
        else:
            openai_cache.use(self.cache, received, prompt)
        usage = {
            name.replace("input", "prompt").replace("output", "completion"): figure
            for name, figure in self.usage(received, _tokens(prompt, message)).items()
        }
        finish = "length" if reply.cut_off else "tool_calls" if reply.calls else "stop"
        return {
            "id": f"chatcmpl-{next(self.serial)}",
            "object": "chat.completion",
            "created": int(received.time),
            "model": received.model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": chat_claude.usage(received, usage) if prompt.facts.needs_markers else usage,
        }


def _functions(message: Json) -> list[tuple[str, str]]:
    """The name and arguments of each call."""
    called = (call.get("function") or call["custom"] for call in message.get("tool_calls") or ())
    return [(each["name"], each.get("arguments") or each.get("input")) for each in called]


def _call_tokens(prompt: Prompt, function: tuple[str, str]) -> int:
    return prompt.facts.call_tokens + content_tokens(prompt, [*function])


def _tokens(prompt: Prompt, message: Json) -> int:
    calls = (_call_tokens(prompt, function) for function in _functions(message))
    return MESSAGE_TOKENS + content_tokens(prompt, message.get("content")) + sum(calls)


def _chunks(body: Json, reply: Json) -> Iterator[Json]:
    head = {**reply, "object": "chat.completion.chunk", "usage": None}
    message, finish = reply["choices"][0]["message"], reply["choices"][0]["finish_reason"]
    deltas: list[Json] = [{"role": "assistant"}]
    deltas += [{"content": half} for half in halves(message["content"] or "")]
    calls = message.get("tool_calls", ())
    deltas += [{"tool_calls": [{"index": at, **call}]} for at, call in enumerate(calls)]
    for delta in [*deltas, {}]:
        choice = {"index": 0, "delta": delta, "finish_reason": None if delta else finish}
        yield {**head, "choices": [choice]}
    if (body.get("stream_options") or {}).get("include_usage"):
        yield {**head, "choices": [], "usage": reply["usage"]}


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
