"""How to ask each API for plain text, and how to read what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from tokenweir._models import lookup
from tokenweir._summary import Summary, SummaryJob
from tokenweir.summarizers._driver import Call, Json

TOOL_CALL = "tool_use"
_MOST_BREAKPOINTS = 4
#: What shapes the agent's own replies and would spoil a summary. The rest bears on the cache.
_REPLY_SETTINGS = (
    "audio",
    "background",
    "compaction",
    "max_completion_tokens",
    "max_output_tokens",
    "max_tokens",
    "modalities",
    "n",
    "output_format",
    "prediction",
    "response_format",
    "stop",
    "stop_sequences",
    "stream",
    "stream_options",
    "text",
    "text_format",
    "truncation",
)


def get(holder: Any, name: str) -> Any:
    """A field of a dict or of an SDK object, or `None`."""
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def setting(request: Mapping[str, Any], name: str) -> Any:
    """`extra_body` wins, as in the SDKs, whose sentinels for "not given" are false."""
    return get(request.get("extra_body"), name) or request.get(name) or None


def without(request: Mapping[str, Any], *names: str) -> Json:
    kept = {name: value for name, value in request.items() if name not in names}
    if kept.get("extra_body"):
        kept["extra_body"] = without(kept["extra_body"], *names)
    return kept


def replaced(request: Mapping[str, Any], name: str, value: Any) -> Json:
    """An empty `value` removes the parameter."""
    return {**without(request, name), **({name: value} if value else {})}


def is_openais(model: str) -> bool:
    return lookup(model).family.startswith(("gpt", "o"))


def _user(content: Any) -> Json:
    return {"role": "user", "content": content}


class Api(ABC):
    method: ClassVar[str]

    @abstractmethod
    def fresh(self, model: str, text: str) -> Json:
        """A request of one user message."""

    @abstractmethod
    def continued(self, job: SummaryJob, text: str) -> Json | None:
        """The job's own request and one more user message, if that makes a valid request."""

    @abstractmethod
    def output_limit(self, request: Json, job: SummaryJob, tokens: int) -> Json: ...

    @abstractmethod
    def read(self, reply: Json) -> Summary: ...

    def call(self, request: Json, job: SummaryJob, tokens: int, options: Mapping[str, Any]) -> Call:
        return Call(self.method, {**request, **self.output_limit(request, job, tokens), **options})


class Messages(Api):
    method = "beta.messages.create"

    def fresh(self, model: str, text: str) -> Json:
        return {"model": model, "messages": [_user(text)]}

    def plain(self, job: SummaryJob) -> Json:
        """The job's request, with no demands on the reply and no compaction of its own."""
        request = without(job.request, *_REPLY_SETTINGS)
        output = without(setting(request, "output_config") or {}, "format", "task_budget")
        request = replaced(request, "output_config", output)
        edits = get(setting(request, "context_management"), "edits") or ()
        edits = [edit for edit in edits if not get(edit, "type").startswith("compact")]
        request = replaced(request, "context_management", edits and {"edits": edits})
        is_forced = get(setting(request, "tool_choice"), "type") in ("any", "tool")
        return without(request, "tool_choice") if is_forced else request

    def continued(self, job: SummaryJob, text: str) -> Json | None:
        request = self.plain(job)
        if get(request["messages"][-1], "role") == "system":
            return None
        # Changing `tool_choice` costs the cache, so do it only if the server could run a tool.
        kinds = {get(tool, "type") for tool in setting(request, "tools") or ()}
        if kinds - {None, "custom"} or setting(request, "mcp_servers"):
            request = replaced(request, "tool_choice", {"type": "none"})
        block: Json = {"type": "text", "text": text}
        # The agent's own breakpoint is often in the tail, which this request leaves out.
        if job.cache_seconds and not setting(request, "cache_control") and _can_mark(request):
            block["cache_control"] = {"type": "ephemeral"}
        return {**request, "messages": [*request["messages"], _user([block])]}

    def output_limit(self, request: Json, job: SummaryJob, tokens: int) -> Json:
        return {"max_tokens": tokens + (get(setting(request, "thinking"), "budget_tokens") or 0)}

    def read(self, reply: Json) -> Summary:
        texts = [block["text"] for block in reply.get("content") or () if block["type"] == "text"]
        return Summary("".join(texts), reply.get("stop_reason"))


def _can_mark(request: Json) -> bool:
    lists = [setting(request, "system"), setting(request, "tools")]
    lists += [get(message, "content") for message in request["messages"]]
    blocks = (block for each in lists if isinstance(each, list | tuple) for block in each)
    return sum(bool(get(block, "cache_control")) for block in blocks) < _MOST_BREAKPOINTS


def _openai_continued(job: SummaryJob, history_key: str, text: str) -> Json:
    request = without(job.request, *_REPLY_SETTINGS, "context_management")
    request = replaced(request, "tool_choice", setting(request, "tools") and "none")
    return {**request, history_key: [*request[history_key], _user(text)]}


class Chat(Api):
    method = "chat.completions.create"

    def fresh(self, model: str, text: str) -> Json:
        return {"model": model, "messages": [_user(text)]}

    def continued(self, job: SummaryJob, text: str) -> Json:
        return _openai_continued(job, "messages", text)

    def output_limit(self, request: Json, job: SummaryJob, tokens: int) -> Json:
        # OpenAI's reasoning models take only the new name, and some other servers only the old.
        model = request["model"]
        uses_new = model == job.model and setting(job.request, "max_completion_tokens")
        return {"max_completion_tokens" if uses_new or is_openais(model) else "max_tokens": tokens}

    def read(self, reply: Json) -> Summary:
        choice = (reply.get("choices") or [{}])[0]
        message = choice.get("message") or {}
        stop = "refusal" if message.get("refusal") else choice.get("finish_reason")
        return Summary(
            message.get("content") or "", TOOL_CALL if message.get("tool_calls") else stop
        )


class Responses(Api):
    method = "responses.create"

    def fresh(self, model: str, text: str) -> Json:
        return {"model": model, "input": [_user(text)], "store": False}

    def continued(self, job: SummaryJob, text: str) -> Json:
        return _openai_continued(job, "input", text)

    def output_limit(self, request: Json, job: SummaryJob, tokens: int) -> Json:
        return {"max_output_tokens": tokens}

    def read(self, reply: Json) -> Summary:
        items = reply.get("output") or ()
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        stop = get(reply.get("incomplete_details"), "reason") or reply.get("status")
        if any(part["type"] == "refusal" for part in parts):
            stop = "refusal"
        elif any(item.get("call_id") for item in items):
            stop = TOOL_CALL
        return Summary("".join(part.get("text", "") for part in parts), stop)


MESSAGES = Messages()
APIS: dict[str, Api] = {
    "anthropic": MESSAGES,
    "openai-chat": Chat(),
    "openai-responses": Responses(),
}
