"""Gemini `generateContent`. Keys may be in camelCase or in snake_case."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tokenweir.testing import _clients
from tokenweir.testing._exchange import Call, Json, Received, Refused, Respond
from tokenweir.testing._prompt import FILE_TOKENS, Prompt
from tokenweir.testing._service import Caller, Service
from tokenweir.testing._wire import fingerprint, member, replaced, server_event, to_base64

_STATUSES = {
    400: "INVALID_ARGUMENT",
    404: "NOT_FOUND",
    413: "INVALID_ARGUMENT",
    429: "RESOURCE_EXHAUSTED",
}
_CACHE_SECONDS = 300
_SIGNED_THOUGHT_TOKENS = 10


def field(holder: Json, name: str) -> Any:
    first, *rest = name.split("_")
    return holder.get(name, holder.get(first + "".join(map(str.title, rest))))


class _Caller(Caller):
    method = "models.generate_content"
    default_model = "gemini-3-pro-preview"
    history_key = "contents"

    def opening(self, model: str, system: str) -> Json:
        return {"model": model, "config": replaced({}, "system_instruction", system)}

    def tool(self, name: str, description: str) -> Json:
        schema = {"parametersJsonSchema": {"type": "object"}}
        return {"functionDeclarations": [{"name": name, "description": description, **schema}]}

    def with_tools(self, parameters: Json, tools: list[Json]) -> Json:
        return {**parameters, "config": super().with_tools(parameters["config"], tools)}

    def user_message(self, text: str, images: Sequence[bytes]) -> Json:
        return {"role": "user", "parts": [{"text": text}, *map(_image, images)]}

    def messages_in(self, reply: Any) -> list[Any]:
        content = member(member(reply, "candidates")[0], "content")
        return [content] if member(content, "parts") else []

    def calls_in(self, message: Json) -> list[Call]:
        calls = _found(message["parts"], "function_call")
        return [Call(call["name"], call.get("args") or {}, call.get("id", "")) for call in calls]

    def results(self, outputs: Iterable[tuple[Call, Any]]) -> list[Json]:
        parts = []
        for call, output in outputs:
            answer: Json = {"id": call.id, "name": call.name, "response": {"output": output}}
            if isinstance(output, bytes):
                answer |= {"response": {"output": "An image."}, "parts": [_image(output)]}
            parts.append({"function_response": answer})
        return [{"role": "user", "parts": parts}]

    def client(self, respond: Respond, sdk_class: Any, is_async: bool, options: Json) -> Any:
        """One client serves both: its async half is `client.aio`."""
        import httpx2
        from google import genai

        transport = _clients.transport(respond)
        http_options: Any = {
            "base_url": _clients.BASE_URL,
            "httpx_client": httpx2.Client(transport=transport),
            "httpx_async_client": httpx2.AsyncClient(transport=transport),
        }
        options = {"api_key": "fake", "vertexai": False, **options}
        return (sdk_class or genai.Client)(http_options=http_options, **options)


def _image(image: bytes) -> Json:
    return {"inline_data": {"mime_type": "image/png", "data": to_base64(image)}}


class Gemini(Service):
    caller = _Caller()
    route = r"/models/(?P<model>[^/:]+):(generateContent|(?P<stream>streamGenerateContent))$"

    def read(self, received: Received) -> Prompt:
        given = received.body["contents"]
        contents: list[Json] = [
            {"role": "user", "parts": [{"text": each}]} if isinstance(each, str) else each
            for each in (given if isinstance(given, list) else [given])
        ]
        if not contents:
            raise Refused("contents is not specified")
        contents = [
            {**each, "parts": [each["parts"]]} if isinstance(each.get("parts"), dict) else each
            for each in contents
        ]
        for at, content in enumerate(contents):
            if content.get("role") not in (None, "", "user", "model", "function", "tool"):
                raise Refused(f"contents[{at}].role: use user or model.")
            if not content.get("parts") or not all(content["parts"]):
                raise Refused(f"contents[{at}].parts must not be empty.")
        turns = [
            (by_model, [part for content in run for part in content["parts"]])
            for by_model, run in itertools.groupby(contents, lambda c: c.get("role") == "model")
        ]
        _check_pairing(turns)
        prompt = self.new_prompt(received, {**received.body, "contents": contents})
        if prompt.facts.signs_calls:
            _check_signatures(turns)
        _check_computer_results(turns, _tools(prompt))
        _lay_out(prompt, contents)
        return prompt

    def roles(self, prompt: Prompt) -> list[str]:
        return [
            "assistant" if c.get("role") == "model" else "user" for c in prompt.body["contents"]
        ]

    def events(self, received: Received, reply: Json) -> Iterator[bytes]:
        (candidate,) = reply["candidates"]
        parts = candidate["content"]["parts"]
        for part in parts[:-1]:
            content = {"role": "model", "parts": [part]}
            yield server_event({"candidates": [{"index": 0, "content": content}]})
        content = {"role": "model", "parts": parts[-1:]}
        yield server_event({**reply, "candidates": [{**candidate, "content": content}]})

    def answer(self, received: Received, prompt: Prompt) -> Json:
        config = prompt.body.get("config") or field(prompt.body, "generation_config") or {}
        reply = self.generate(received, prompt, field(config, "max_output_tokens"))
        said: list[Json] = [{"text": reply.text}] if reply.text else []
        for call in reply.calls:
            said.append(
                {"functionCall": {"id": call.id, "name": call.name, "args": {**call.arguments}}}
            )
        spoken = sum(_tokens(prompt, part) for part in said)
        if reply.calls and (reply.thinking is not None or prompt.facts.signs_calls):
            signature = to_base64(fingerprint(reply.calls[0].id).encode())
            said[-len(reply.calls)]["thoughtSignature"] = signature
        thought = [{"text": reply.thinking, "thought": True}] if reply.thinking else []
        content = {"role": "model", "parts": thought + said}
        output = spoken + prompt.text(reply.thinking) + _signed(said)

        # The cache keeps the first block, which holds the tools, and the whole.
        blocks = range(len(prompt.blocks))
        self.cache.use(received, prompt, dict.fromkeys((0, blocks[-1]), _CACHE_SECONDS), blocks)
        finish = "MAX_TOKENS" if reply.cut_off else "STOP"
        return {
            "candidates": [{"index": 0, "content": content, "finishReason": finish}],
            "usageMetadata": {
                "promptTokenCount": received.tokens,
                "cachedContentTokenCount": received.cache_read,
                "candidatesTokenCount": spoken,
                "thoughtsTokenCount": output - spoken,
                "totalTokenCount": received.tokens + output,
            },
            "modelVersion": received.model,
            "responseId": f"fake{next(self.serial)}",
        }

    def too_long(self, received: Received, limit: int) -> Refused:
        return Refused(
            f"The input token count ({received.tokens}) exceeds the maximum number of tokens "
            f"allowed ({limit})."
        )

    def error_body(self, received: Received, refused: Refused) -> Json:
        status = _STATUSES.get(refused.status, "UNAVAILABLE")
        return {"error": {"code": refused.status, "message": refused.message, "status": status}}


def _found(parts: list[Json], kind: str) -> list[Any]:
    return [found for part in parts if (found := field(part, kind))]


def _setting(prompt: Prompt, name: str) -> Any:
    """The SDK's arguments have it under `config`, and the wire at the top."""
    return field(prompt.body, name) or field(prompt.body.get("config") or {}, name)


def _tools(prompt: Prompt) -> list[Json]:
    tools = _setting(prompt, "tools") or []
    return tools if isinstance(tools, list) else [tools]


def _functions(tools: list[Json]) -> list[Json]:
    return [each for found in _found(tools, "function_declarations") for each in found]


def _lay_out(prompt: Prompt, contents: list[Json]) -> None:
    system, tools = _setting(prompt, "system_instruction"), _tools(prompt)
    parts = system.get("parts") if isinstance(system, dict) else system
    tokens = sum(_tokens(prompt, part) for part in (parts if isinstance(parts, list) else [parts]))
    for function in _functions(tools):
        schema = function.get("parameters") or field(function, "parameters_json_schema")
        said = prompt.text(f"{function['name']} {function.get('description') or ''}")
        tokens += 15 + said + prompt.text(schema)
    prompt.add((system, tools), tokens)
    asks = (at for at, c in enumerate(contents) if _is_ask(c.get("role") == "model", c["parts"]))
    first_kept = 0 if prompt.facts.keeps_reasoning else max(asks, default=0)
    for at, content in enumerate(contents):
        parts = [part for part in content["parts"] if at >= first_kept or not part.get("thought")]
        tokens = 1 + sum(_tokens(prompt, part) for part in parts)
        tokens += _signed(parts) if at >= first_kept else 0
        prompt.add((content.get("role"), parts), tokens)


def _signed(parts: list[Json]) -> int:
    return _SIGNED_THOUGHT_TOKENS * len(_found(parts, "thought_signature"))


def _tokens(prompt: Prompt, part: Any) -> int:
    if not isinstance(part, dict):
        return prompt.text(part)
    if file := field(part, "inline_data") or field(part, "file_data"):
        kind = field(file, "mime_type") or ""
        if kind.startswith("image/"):
            return prompt.image(file.get("data"))
        return prompt.pdf(file.get("data")) if kind == "application/pdf" else FILE_TOKENS
    if call := field(part, "function_call") or field(part, "function_response"):
        fields = (call.get("args") or call.get("response") or {}).items()
        tokens = sum(3 + prompt.text(key) + prompt.text(value) for key, value in fields)
        files = sum(_tokens(prompt, each) for each in call.get("parts") or ())
        return prompt.facts.call_tokens // 2 + prompt.text(call.get("name")) + tokens + files
    return prompt.text(part.get("text", part))


def _check_pairing(turns: list[tuple[bool, list[Json]]]) -> None:
    waiting: list[Json] = []
    for at, (by_model, parts) in enumerate([*turns, (False, [])]):
        answers = _found(parts, "function_response")
        if answers and not waiting:
            raise Refused("A function response turn must come right after a function call turn.")
        if len(answers) != len(waiting):
            raise Refused(
                f"The turn after {len(waiting)} function calls has {len(answers)} function "
                f"responses. The numbers must be equal."
            )
        waiting = _found(parts, "function_call")
        if waiting and not (at and by_model):
            raise Refused("A function call turn must come after a user or function response turn.")


def _check_computer_results(turns: list[tuple[bool, list[Json]]], tools: list[Json]) -> None:
    uses = [use for tool in tools if (use := field(tool, "computer_use")) is not None]
    in_browser = any("BROWSER" in (use.get("environment") or "BROWSER") for use in uses)
    own = {function["name"] for function in _functions(tools)}
    for (_, asked), (_, given) in itertools.pairwise(turns if uses else ()):
        calls, answers = _found(asked, "function_call"), _found(given, "function_response")
        for call, answer in zip(calls, answers, strict=True):
            keys = (answer.get("response") or {}).keys()
            name, arguments = call["name"], call.get("args") or ()
            if in_browser and name not in own and not keys & {"url", "current_url", "error"}:
                raise Refused(f"The response to `{name}` must hold the page's `url`.")
            if "safety_decision" in arguments and "safety_acknowledgement" not in keys:
                raise Refused(f"The response to `{name}` needs `safety_acknowledgement`.")


def _is_ask(by_model: bool, parts: list[Json]) -> bool:
    return not by_model and not all(field(part, "function_response") for part in parts)


def _check_signatures(turns: list[tuple[bool, list[Json]]]) -> None:
    """Only the steps since the user last spoke are checked."""
    for by_model, parts in reversed(turns):
        if _is_ask(by_model, parts):
            return
        first = next((part for part in parts if field(part, "function_call")), None)
        if first is not None and not field(first, "thought_signature"):
            name = field(first, "function_call")["name"]
            raise Refused(f"The function call `{name}` is missing a thought_signature.")
