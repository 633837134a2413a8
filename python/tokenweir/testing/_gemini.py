"""Gemini `generateContent`. Keys may be in camelCase or in snake_case."""

import base64
import itertools
from typing import Any

from tokenweir._ledger import Ledger
from tokenweir.testing._exchange import Json, Received, Refused
from tokenweir.testing._service import Service
from tokenweir.testing._wire import fingerprint

_STATUSES = {
    400: "INVALID_ARGUMENT",
    404: "NOT_FOUND",
    413: "INVALID_ARGUMENT",
    429: "RESOURCE_EXHAUSTED",
}
_CACHE_SECONDS = 300


def field(holder: Json, name: str) -> Any:
    first, *rest = name.split("_")
    return holder.get(name, holder.get(first + "".join(map(str.title, rest))))


class Gemini(Service):
    format = "gemini"
    history_key = "contents"
    preamble_keys = ("tools", "systemInstruction", "system_instruction", "config")

    def read(self, received: Received) -> Json:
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
        if self._signs(received):
            _check_signatures(turns)
        return {**received.body, "contents": contents}

    def _signs(self, received: Received) -> bool:
        return self.model(received).family.startswith("gemini-3")

    def answer(self, received: Received, prompt: Json, ledger: Ledger) -> Json:
        config = prompt.get("config") or field(prompt, "generation_config") or {}
        reply = self.generate(received, field(config, "max_output_tokens"))
        said: list[Json] = [{"text": reply.text}] if reply.text else []
        for call in reply.calls:
            said.append(
                {"functionCall": {"id": call.id, "name": call.name, "args": {**call.arguments}}}
            )
        spoken = self.output_tokens(ledger, [{"role": "model", "parts": said}]) if said else 0
        if reply.calls and (reply.thinking is not None or self._signs(received)):
            signature = base64.b64encode(fingerprint(reply.calls[0].id).encode()).decode()
            said[-len(reply.calls)]["thoughtSignature"] = signature
        thought = [{"text": reply.thinking, "thought": True}] if reply.thinking else []
        content = {"role": "model", "parts": thought + said}
        output = self.output_tokens(ledger, [content]) if said else 0

        self.cache_everything(received, prompt, ledger, _CACHE_SECONDS)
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

    def too_long(self, tokens: int, limit: int) -> Refused:
        return Refused(
            f"The input token count ({tokens}) exceeds the maximum number of tokens "
            f"allowed ({limit})."
        )

    def error_body(self, refused: Refused) -> Json:
        status = _STATUSES.get(refused.status, "UNAVAILABLE")
        return {"error": {"code": refused.status, "message": refused.message, "status": status}}


def _names(parts: list[Json], kind: str) -> list[str]:
    return sorted(found.get("name") or "" for part in parts if (found := field(part, kind)))


def _check_pairing(turns: list[tuple[bool, list[Json]]]) -> None:
    waiting: list[str] = []
    for at, (by_model, parts) in enumerate([*turns, (False, [])]):
        answers = _names(parts, "function_response")
        if answers and not waiting:
            raise Refused("A function response turn must come right after a function call turn.")
        if len(answers) != len(waiting):
            raise Refused(
                f"The turn after {len(waiting)} function calls has {len(answers)} function "
                f"responses. The numbers must be equal."
            )
        waiting = _names(parts, "function_call")
        if waiting and not (at and by_model):
            raise Refused("A function call turn must come after a user or function response turn.")


def _check_signatures(turns: list[tuple[bool, list[Json]]]) -> None:
    """Only the steps since the user last spoke are checked."""
    for by_model, parts in reversed(turns):
        if not by_model and not all(field(part, "function_response") for part in parts):
            return
        first = next((part for part in parts if field(part, "function_call")), None)
        if first is not None and not field(first, "thought_signature"):
            name = field(first, "function_call")["name"]
            raise Refused(f"The function call `{name}` is missing a thought_signature.")
