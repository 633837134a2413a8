"""The `openai` package: OpenAI, Azure, Bedrock and every compatible server."""

from collections.abc import Callable
from functools import cache, partial, wraps
from operator import attrgetter
from typing import Any, ClassVar

from tokenweir._checks import Format
from tokenweir._models import lookup
from tokenweir._sdks.arguments import get, replaced, setting, without
from tokenweir._sdks.base import (
    TOOL_CALL,
    Api,
    Json,
    Manage,
    asking,
    has_room_for_marker,
    managed_method,
)
from tokenweir._sdks.stainless import REPLY_SETTINGS, Stainless, message
from tokenweir._summary import Summary, SummaryJob

_RESOURCES: dict[Format, str] = {"openai-chat": "chat.completions", "openai-responses": "responses"}


def _is_openais(model: str) -> bool:
    return lookup(model).family.startswith(("gpt", "o"))


def _plain(request: Json, model: str) -> Json:
    """`request` with no demands on the reply, and with every setting that the cache depends on."""
    text = without(setting(request, "text") or {}, "format")
    request = replaced(without(request, *REPLY_SETTINGS), "text", text)
    if not lookup(model).family.startswith("claude"):
        return replaced(request, "tool_choice", setting(request, "tools") and "none")
    # Claude's cache depends on `tool_choice`, so it goes only if it forces a call.
    is_forced = setting(request, "tool_choice") not in (None, "auto", "none")
    return without(request, "tool_choice") if is_forced else request


def _thinking_budget(request: Json) -> int:
    """A gateway passes it on to Claude, whose output limit must be higher."""
    budget = get(setting(request, "thinking"), "budget_tokens")
    return budget or get(setting(request, "reasoning"), "max_tokens") or 0


class Chat(Api):
    method = "chat.completions.create"

    def fresh(self, model: str, text: str) -> Json:
        return {"model": model, "messages": [message(False, text)]}

    def continued(self, job: SummaryJob, request: Json, text: str) -> Json:
        messages = asking(request["messages"], text, message)
        # The cache is searched back from a marker. Ours is on the question, since some gateways
        # refuse one on a tool's message.
        is_free = has_room_for_marker(messages, setting(request, "tools"))
        takes_markers = job.cache_seconds and not _is_openais(job.model)
        if takes_markers and is_free and not setting(request, "cache_control"):
            block = {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}
            messages[-1] = message(False, [block])
        return {**_plain(request, job.model), "messages": messages}

    def limited(self, request: Json, job: SummaryJob, tokens: int) -> Json:
        # OpenAI's reasoning models take only the new name, and some other servers only the old.
        model = request["model"]
        uses_new = model == job.model and setting(job.request, "max_completion_tokens")
        name = "max_completion_tokens" if uses_new or _is_openais(model) else "max_tokens"
        return {**request, name: tokens + _thinking_budget(request)}

    def read(self, reply: Json) -> Summary:
        choice = (reply.get("choices") or [{}])[0]
        said = choice.get("message") or {}
        stop = "refusal" if said.get("refusal") else choice.get("finish_reason")
        return Summary(said.get("content") or "", TOOL_CALL if said.get("tool_calls") else stop)


class Responses(Api):
    method = "responses.create"

    def fresh(self, model: str, text: str) -> Json:
        return {"model": model, "input": [message(False, text)], "store": False}

    def continued(self, job: SummaryJob, request: Json, text: str) -> Json:
        # A new user turn makes some models drop the open turn's reasoning, and with it the cache.
        asked = {"role": "developer" if _is_openais(job.model) else "user", "content": text}
        return {**_plain(request, job.model), "input": [*request["input"], asked]}

    def limited(self, request: Json, job: SummaryJob, tokens: int) -> Json:
        return {**request, "max_output_tokens": tokens + _thinking_budget(request)}

    def read(self, reply: Json) -> Summary:
        items = reply.get("output") or ()
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        stop = get(reply.get("incomplete_details"), "reason") or reply.get("status")
        if any(part["type"] == "refusal" for part in parts):
            stop = "refusal"
        elif any(item.get("call_id") for item in items):
            stop = TOOL_CALL
        return Summary("".join(part.get("text", "") for part in parts), stop)


def _usage_in(event: Any) -> Any:
    choice = (get(event, "choices") or [None])[0]
    if get(get(choice, "delta"), "content") and not get(choice, "finish_reason"):
        return None  # Some servers put a running total in every chunk.
    # Groq reports under a key of its own, and Moonshot in the choice.
    holders = event, get(event, "response"), get(event, "x_groq"), choice
    return event if any(get(holder, "usage") for holder in holders) else None


class Client(Stainless):
    apis: ClassVar = {"openai-chat": Chat(), "openai-responses": Responses()}

    def api_for(self, format: Format, model: str, is_own_model: bool) -> Api:
        # Some of OpenAI's models have only Responses, and most other servers only Chat.
        keeps_format = is_own_model or _is_openais(model)
        return super().api_for(format if keeps_format else "openai-chat", model, is_own_model)

    def usage_reader(self) -> Callable[[Any], Any]:
        return _usage_in

    def send_refresh(self, plain: Any, request: Json) -> Any:
        return getattr(plain.responses, "parse" if "text_format" in request else "create")(
            **request
        )

    def hook(self, copy: Any, manage: Manage) -> None:
        """`create` and `parse` copy the whole history before they post it, so we go ahead of them.

        `stream` and the raw-response forms call them.
        """

        def hooked(root: Any) -> Any:
            for format, path in _RESOURCES.items():
                resource = attrgetter(path)(root)
                if resource is not attrgetter(path)(root) or resource is attrgetter(path)(
                    self.client
                ):
                    raise self.cannot_manage(f"its {path} cannot be replaced on a copy")
                for name in filter(partial(hasattr, resource), ("create", "parse")):
                    setattr(resource, name, self._managed(manage, format, getattr(resource, name)))
            return root

        def beta() -> Any:
            copy.beta = hooked(type(copy).beta.func(copy))
            return copy.beta

        hooked(copy).beta = _OnFirstUse(beta)

    def _managed(self, manage: Manage, format: Format, method: Callable[..., Any]) -> Any:
        def send(request: Json) -> Any:
            return method(**request)

        return wraps(method)(managed_method(manage, format, send, self.observe, self.is_async))


class _OnFirstUse:
    """Stands in for OpenAI's beta namespace, which is slow to import and seldom used."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = cache(load)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._load(), name)
