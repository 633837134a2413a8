"""The agent's side."""

from collections.abc import Iterable, Sequence
from typing import Any

from tokenweir.testing import _clients
from tokenweir.testing._exchange import Call, Json, Respond
from tokenweir.testing._service import Caller
from tokenweir.testing._wire import member, replaced, to_base64

_KEY, _REGION = {"api_key": "fake"}, {"aws_region": "us-east-1"}
#: By the end of the client's class name. With these, none looks for credentials elsewhere.
_ACCESS: dict[str, Json] = {
    "Bedrock": {"aws_access_key": "fake", "aws_secret_key": "fake", **_REGION},
    "Mantle": {**_KEY, **_REGION},
    "AWS": {**_KEY, **_REGION, "workspace_id": "fake"},
    "Vertex": {"access_token": "fake", "project_id": "fake", "region": "global"},
    "GoogleCloud": {"token_provider": lambda: "fake", "project": "fake", "workspace_id": "fake"},
}


class AnthropicCaller(Caller):
    method = "messages.create"
    default_model = "claude-opus-5-5"

    def opening(self, model: str, system: str) -> Json:
        return replaced({"model": model, "max_tokens": 4096}, "system", system)

    def tool(self, name: str, description: str) -> Json:
        return {"name": name, "description": description, "input_schema": {"type": "object"}}

    def user_message(self, text: str, images: Sequence[bytes]) -> Json:
        content = [{"type": "text", "text": text}, *map(_image, images)] if images else text
        return {"role": "user", "content": content}

    def messages_in(self, reply: Any) -> list[Any]:
        content = member(reply, "content")
        return [{"role": "assistant", "content": content}] if content else []

    def calls_in(self, message: Json) -> list[Call]:
        blocks = [block for block in message["content"] if block["type"] == "tool_use"]
        return [Call(block["name"], block["input"], block["id"]) for block in blocks]

    def results(self, outputs: Iterable[tuple[Call, Any]]) -> list[Json]:
        blocks = [
            {
                "type": "tool_result",
                "tool_use_id": call.id,
                "content": [_image(output)] if isinstance(output, bytes) else output,
            }
            for call, output in outputs
        ]
        return [{"role": "user", "content": blocks}]

    def client(self, respond: Respond, sdk_class: Any, is_async: bool, options: Json) -> Any:
        import anthropic

        sdk_class = sdk_class or (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)
        names = [base.__name__ for base in sdk_class.__mro__]
        access = next((_ACCESS[end] for n in names for end in _ACCESS if n.endswith(end)), _KEY)
        options = {"base_url": _clients.BASE_URL, **access, **options}
        return _clients.stainless(sdk_class, respond, options)


def _image(image: bytes) -> Json:
    source = {"type": "base64", "media_type": "image/png", "data": to_base64(image)}
    return {"type": "image", "source": source}
