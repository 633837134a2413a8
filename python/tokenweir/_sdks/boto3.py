"""boto3's `bedrock-runtime` client, with the Converse API."""

import inspect
from collections.abc import Iterator
from functools import partial, wraps
from typing import Any, ClassVar

from tokenweir._checks import Format
from tokenweir._engine.flow import Flow, Send
from tokenweir._sdks.arguments import get, replaced, without
from tokenweir._sdks.base import (
    Api,
    Json,
    Manage,
    Report,
    Sdk,
    asking,
    has_room_for_marker,
    managed_method,
    observe_reply,
    observed,
    shallow_copy,
)
from tokenweir._summary import Summary, SummaryJob

_FORMAT: Format = "bedrock-converse"
#: What shapes the agent's own replies and would spoil a summary.
_REPLY_SETTINGS = ("inferenceConfig", "additionalModelResponseFieldPaths")


def _message(is_assistant: bool, text: str) -> Json:
    return {"role": "assistant" if is_assistant else "user", "content": [{"text": text}]}


class Converse(Api):
    method = "converse"

    def fresh(self, model: str, text: str) -> Json:
        return {"modelId": model, "messages": [_message(False, text)]}

    def continued(self, job: SummaryJob, request: Json, text: str) -> Json:
        request = without(request, *_REPLY_SETTINGS)
        output = without(request.get("outputConfig") or {}, "textFormat")
        request, tools = replaced(request, "outputConfig", output), request.get("toolConfig", {})
        if tools.get("toolChoice", {}).keys() - {"auto"}:
            request["toolConfig"] = without(tools, "toolChoice")
        if guardrail := request.get("guardrailConfig"):
            request["guardrailConfig"] = without(guardrail, "streamProcessingMode")
        messages = asking(request["messages"], text, _message)
        # The cache is searched back from a cache point, and the agent's may lie beyond the cut.
        # Ours is behind the question, since not every block may have one behind it.
        lists = request.get("system"), tools.get("tools"), messages
        if job.cache_seconds and has_room_for_marker(*lists):
            messages[-1]["content"].append({"cachePoint": {"type": "default"}})
        return {**request, "messages": messages}

    def limited(self, request: Json, job: SummaryJob, tokens: int) -> Json:
        fields = request.get("additionalModelRequestFields") or {}
        thinking = fields.get("thinking") or fields.get("reasoning_config")
        most = tokens + (get(thinking, "budget_tokens") or 0)
        return {**request, "inferenceConfig": {"maxTokens": most}}

    def read(self, reply: Json) -> Summary:
        blocks = reply.get("output", {}).get("message", {}).get("content", ())
        return Summary("".join(block.get("text", "") for block in blocks), reply.get("stopReason"))


class Client(Sdk):
    apis: ClassVar = {_FORMAT: Converse()}
    is_async = False

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        if (service := client.meta.service_model.service_name) != "bedrock-runtime":
            raise self.cannot_manage(f"it is for {service}, not bedrock-runtime")
        if inspect.iscoroutinefunction(client.close):
            raise self.cannot_manage("it is aiobotocore's, not boto3's")

    def wrapped(self, manage: Manage) -> Any:
        """botocore's events cannot send a request again, so the hook is on the methods."""
        copy = shallow_copy(self.client)
        copy._tokenweir = manage
        for name, observe in ("converse", observe_reply), ("converse_stream", _observe_stream):
            hook = managed_method(manage, _FORMAT, partial(self._send, name), observe, False)
            setattr(copy, name, wraps(getattr(self.client, name))(hook))
        return copy

    def ask(self, method: str, arguments: Json, timeout: float) -> Flow[Json]:
        """boto3 takes a timeout and retries only for a whole client, so the client's own hold."""
        return dict((yield Send(partial(self._send, method), arguments)))

    def _send(self, method: str, request: Json) -> Any:
        # The class's method, since the client may be one that was wrapped before.
        return getattr(type(self.client), method)(self.client, **request)


def _observe_stream(response: Json, report: Report) -> Flow[Json]:
    yield from ()
    return {**response, "stream": _ObservedStream(response["stream"], report)}


class _ObservedStream:
    def __init__(self, stream: Any, report: Report) -> None:
        self._stream, self._report = stream, report

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), name)

    def __iter__(self) -> Iterator[Json]:
        return observed(self._stream, lambda event: event.get("metadata"), self._report)
