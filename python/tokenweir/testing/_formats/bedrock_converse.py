"""Bedrock Converse. As Bedrock does, it checks the shape and then hands on a Messages request."""

import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tokenweir import InvalidOption
from tokenweir.testing import _aws, _clients
from tokenweir.testing._exchange import Call, Json, Received, Refused, Respond
from tokenweir.testing._formats.anthropic.service import Anthropic
from tokenweir.testing._prompt import Prompt, decoded
from tokenweir.testing._service import Caller
from tokenweir.testing._wire import halves, replaced, to_json

_PARAMETERS = {
    *("modelId", "messages", "system", "inferenceConfig", "toolConfig", "outputConfig"),
    *("guardrailConfig", "performanceConfig", "serviceTier", "projectIdentifier"),
    *("additionalModelRequestFields", "additionalModelResponseFieldPaths"),
    *("promptVariables", "requestMetadata"),
}
_IN_RESULTS = {"json", "text", "image", "document", "video", "searchResult"}
_MOST_IN_A_MESSAGE = {"image": 20, "document": 5}
_DEFAULT_MAX_TOKENS = 64_000


class _Caller(Caller):
    method = "converse"
    default_model = "us.anthropic.claude-opus-5-5"

    def opening(self, model: str, system: str) -> Json:
        return replaced({"modelId": model}, "system", system and [{"text": system}])

    def tool(self, name: str, description: str) -> Json:
        schema = {"json": {"type": "object"}}
        return {"toolSpec": {"name": name, "description": description, "inputSchema": schema}}

    def with_tools(self, parameters: Json, tools: list[Json]) -> Json:
        return replaced(parameters, "toolConfig", tools and {"tools": tools})

    def user_message(self, text: str, images: Sequence[bytes]) -> Json:
        return {"role": "user", "content": [{"text": text}, *map(_content, images)]}

    def messages_in(self, reply: Any) -> list[Any]:
        message = reply["output"]["message"]
        return [message] if message["content"] else []

    def calls_in(self, message: Json) -> list[Call]:
        uses = [block["toolUse"] for block in message["content"] if "toolUse" in block]
        return [Call(use["name"], use["input"], use["toolUseId"]) for use in uses]

    def results(self, outputs: Iterable[tuple[Call, Any]]) -> list[Json]:
        blocks = []
        for call, output in outputs:
            content = output if isinstance(output, list) else [_content(output)]
            blocks.append({"toolResult": {"toolUseId": call.id, "content": content}})
        return [{"role": "user", "content": blocks}]

    def client(self, respond: Respond, sdk_class: Any, is_async: bool, options: Json) -> Any:
        if is_async or sdk_class:
            raise InvalidOption("boto3 has one client for bedrock-converse, and it is not async")
        import boto3  # type: ignore[import-untyped]
        from botocore.awsrequest import AWSResponse  # type: ignore[import-untyped]
        from botocore.config import Config  # type: ignore[import-untyped]
        from botocore.exceptions import ReadTimeoutError  # type: ignore[import-untyped]
        from urllib3 import HTTPResponse

        def send(request: Any, **_: Any) -> Any:
            headers = {
                k: v if isinstance(v, str) else v.decode() for k, v in request.headers.items()
            }
            answer = respond(request.url.removeprefix(_clients.BASE_URL), headers, request.body)
            if not answer.chunks:
                raise ReadTimeoutError(endpoint_url=request.url)
            raw = HTTPResponse(io.BytesIO(b"".join(answer.chunks)), preload_content=False)
            return AWSResponse(request.url, answer.status, answer.headers, raw)

        # With keys, a region and a mode of its own, boto3 asks no metadata service for them.
        session = boto3.Session("fake", "fake", region_name="us-east-1")
        config = Config(retries={"total_max_attempts": 1}, defaults_mode="legacy")
        options = {"endpoint_url": _clients.BASE_URL, "config": config, **options}
        client = session.client("bedrock-runtime", **options)
        client.meta.events.register_last("before-send", send)
        return client


def _content(value: Any) -> Json:
    if isinstance(value, bytes):
        return {"image": {"format": "png", "source": {"bytes": value}}}
    return {"text" if isinstance(value, str) else "json": value}


class Converse(Anthropic):
    caller = _Caller()
    route = r"/model/(?P<model>.+)/converse(?P<stream>-stream)?$"
    model_key = "modelId"

    def on_bedrock(self, received: Received) -> bool:
        return True

    def betas_in(self, body: Json) -> Iterable[str]:
        return super().betas_in(body.get("additionalModelRequestFields") or {})

    def read(self, received: Received) -> Prompt:
        _check_shape(received.body)
        ttls = self.facts(received).cache_point_ttls
        _check_cache_points(received.body, ttls, is_nova="nova" in self.model(received))
        return self.read_body(received, _as_messages(received.body))

    def answer(self, received: Received, prompt: Prompt) -> Json:
        reply = super().answer(received, prompt)
        usage, written = reply["usage"], received.cache_write
        lives = {"1h": received.cache_write_long, "5m": written - received.cache_write_long}
        details = [{"ttl": ttl, "inputTokens": tokens} for ttl, tokens in lives.items() if tokens]
        figures = {
            "inputTokens": usage["input_tokens"],
            "outputTokens": usage["output_tokens"],
            "totalTokens": received.tokens + usage["output_tokens"],
            "cacheReadInputTokens": received.cache_read,
            "cacheWriteInputTokens": written,
        }
        return {
            "output": {
                "message": {"role": "assistant", "content": [*map(_said, reply["content"])]}
            },
            "stopReason": reply["stop_reason"],
            "usage": replaced(figures, "cacheDetails", details),
            "metrics": {"latencyMs": 1},
        }

    def events(self, received: Received, reply: Json) -> Iterator[bytes]:
        yield _aws.event("messageStart", {"role": "assistant"})
        for at, block in enumerate(reply["output"]["message"]["content"]):
            place = {"contentBlockIndex": at}
            if use := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
                yield _aws.event("contentBlockStart", {**place, "start": start})
            for delta in _deltas(block):
                yield _aws.event("contentBlockDelta", {**place, "delta": delta})
            yield _aws.event("contentBlockStop", place)
        yield _aws.event("messageStop", {"stopReason": reply["stopReason"]})
        yield _aws.event("metadata", {"usage": reply["usage"], "metrics": reply["metrics"]})

    def too_long(self, received: Received, limit: int) -> Refused:
        if "claude" in self.model(received):
            words = super().too_long(received, limit).message
        else:
            words = "Input Tokens Exceeded: Number of input tokens exceeds maximum length."
        return Refused(f"The model returned the following errors: {words}")


def _check_shape(body: Json) -> None:
    for key in body.keys() - _PARAMETERS:
        raise Refused(f'Unknown parameter in input: "{key}"')
    if (body.get("inferenceConfig") or {}).get("maxTokens", 1) < 1:
        raise Refused("inferenceConfig.maxTokens must have a value greater than or equal to 1.")
    messages, names = body["messages"], []
    if not messages or messages[0]["role"] != "user":
        raise Refused("A conversation must start with a user message.")
    for at, message in enumerate(messages):
        kinds = [kind for block in message["content"] for kind in block]
        if len(kinds) != len(message["content"]):
            raise Refused(f"messages.{at}.content: each block must set exactly one key.")
        if {"toolUse", "toolResult"} & {*kinds} and not body.get("toolConfig"):
            raise Refused("The toolConfig field must be defined when using toolUse and toolResult.")
        if "document" in kinds and "text" not in kinds:
            raise Refused(f"messages.{at}: a text block must be included when using documents.")
        for kind, most in _MOST_IN_A_MESSAGE.items():
            if kinds.count(kind) > most:
                raise Refused(f"messages.{at}: you can include up to {most} {kind}s.")
        names += [block["document"]["name"] for block in message["content"] if "document" in block]
    if len(names) != len({*names}):
        raise Refused("Messages can't contain duplicate document names.")


def _check_cache_points(body: Json, ttls: tuple[str, ...], *, is_nova: bool) -> None:
    tools = (body.get("toolConfig") or {}).get("tools") or ()
    content = (block for message in body["messages"] for block in message["content"])
    blocks: list[Json] = [{}, *tools, *(body.get("system") or ()), *content]
    for before, block in itertools.pairwise(blocks):
        if "cachePoint" not in block:
            continue
        if not ttls:
            raise Refused("This model does not support prompt caching.", status=403)
        if block["cachePoint"].get("ttl", "5m") not in ttls:
            raise Refused("This model does not support the ttl of a cachePoint.")
        if is_nova and before.keys() & {"toolSpec", "toolUse", "toolResult"}:
            raise Refused("Malformed input request: extraneous key [cachePoint] is not permitted.")


def _as_messages(body: Json) -> Json:
    config, more = body.get("toolConfig") or {}, body.get("additionalModelRequestFields") or {}
    ((choice, named),) = (config.get("toolChoice") or {"auto": {}}).items()
    thinking = more.get("thinking") or more.get("reasoning_config")
    return {
        **more,
        "thinking": thinking if isinstance(thinking, dict) else None,
        "max_tokens": (body.get("inferenceConfig") or {}).get("maxTokens", _DEFAULT_MAX_TOKENS),
        "tools": _blocks(config.get("tools") or ()),
        "tool_choice": {"type": choice, **named},
        "system": _blocks(body.get("system") or ()),
        "messages": [{**each, "content": _blocks(each["content"])} for each in body["messages"]],
    }


def _blocks(given: Iterable[Json]) -> list[Json]:
    """A cache point becomes a marker on the block before it."""
    blocks: list[Json] = []
    for each in given:
        ((kind, value),) = each.items()
        if kind != "cachePoint":
            blocks.append(_block(kind, value))
        elif not blocks or "cache_control" in blocks[-1]:
            raise Refused("There is nothing available to cache. Remove the invalid cache point.")
        else:
            blocks[-1]["cache_control"] = value
    return blocks


def _block(kind: str, value: Any) -> Json:
    match kind:
        case "text":
            return {"type": "text", "text": value}
        case "json":
            return {"type": "text", "text": to_json(value)}
        case "toolSpec":
            schema = value["inputSchema"]["json"]
            return {**value, "inputSchema": None, "input_schema": schema}
        case "toolUse" | "toolResult" if value.get("type"):
            return {"type": f"server_{kind}", kind: value}
        case "toolUse":
            return {
                "type": "tool_use",
                "id": value["toolUseId"],
                "name": value["name"],
                "input": value["input"],
            }
        case "toolResult":
            if not all(len(each) == 1 and each.keys() <= _IN_RESULTS for each in value["content"]):
                raise Refused(f"toolResult.content: each must be one of {sorted(_IN_RESULTS)}.")
            # A tool may have had nothing to say.
            content = _blocks(each for each in value["content"] if each.get("text", "?").strip())
            id = value["toolUseId"]
            is_error = value.get("status") == "error"
            return {
                "type": "tool_result",
                "tool_use_id": id,
                "content": content,
                "is_error": is_error,
            }
        case "reasoningContent" if "reasoningText" in value:
            text, signature = (
                value["reasoningText"]["text"],
                value["reasoningText"].get("signature"),
            )
            return {"type": "thinking", "thinking": text, "signature": signature}
        case "reasoningContent":
            return {"type": "redacted_thinking", "data": value["redactedContent"]}
        case "searchResult":
            return {**value, "type": "search_result", "content": _blocks(value["content"])}
        case "citationsContent":
            text = "".join(each["text"] for each in value["content"])
            return {
                "type": "text",
                "text": text,
                "citations": [*map(_citation, value["citations"])],
            }
        case "document" if value.get("format", "txt") in ("txt", "md", "csv", "html"):
            source = value["source"]
            text = source.get("text") or decoded(source.get("bytes")).decode(errors="replace")
            return {"type": kind, "source": {"type": "text", "data": text}}
        case "image" | "document" | "video" | "audio":
            return {
                "type": kind,
                "source": {"type": "base64", "data": value["source"].get("bytes")},
            }
    return {"type": kind, kind: value}


def _citation(citation: Json) -> Json:
    (place,) = citation["location"].values()
    return {
        "source": citation.get("source") if "searchResultIndex" in place else None,
        "search_result_index": place.get("searchResultIndex"),
        "document_index": place.get("documentIndex"),
    }


def _said(block: Json) -> Json:
    if block["type"] == "thinking":
        reasoning = {"text": block["thinking"], "signature": block["signature"]}
        return {"reasoningContent": {"reasoningText": reasoning}}
    if block["type"] == "tool_use":
        use = {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}
        return {"toolUse": use}
    return {"text": block["text"]}


def _deltas(block: Json) -> list[Json]:
    if "text" in block:
        return [{"text": half} for half in halves(block["text"])]
    if "toolUse" in block:
        return [{"toolUse": {"input": half}} for half in halves(to_json(block["toolUse"]["input"]))]
    reasoning = block["reasoningContent"]["reasoningText"]
    parts = [
        *({"text": half} for half in halves(reasoning["text"])),
        replaced(reasoning, "text", ""),
    ]
    return [{"reasoningContent": part} for part in parts]
