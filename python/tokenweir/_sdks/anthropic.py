"""The `anthropic` package: its own API, and Claude on each cloud."""

from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, ClassVar

from tokenweir._engine.flow import arun, run
from tokenweir._sdks.arguments import get, replaced, setting, without
from tokenweir._sdks.base import Api, Json, Manage, has_room_for_marker
from tokenweir._sdks.stainless import REPLY_SETTINGS, Stainless, message
from tokenweir._summary import Summary, SummaryJob

_BETA = "anthropic-beta"
#: The types of tool that only the caller can run.
_CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "browser_", "memory_")


class Messages(Api):
    method = "beta.messages.create"

    def fresh(self, model: str, text: str) -> Json:
        return {"model": model, "messages": [message(False, text)]}

    def plain(self, job: SummaryJob, request: Json) -> Json:
        """`request` with no demands on the reply and no compaction of its own."""
        request = without(request, *REPLY_SETTINGS)
        output = without(setting(request, "output_config") or {}, "format", "task_budget")
        request = replaced(request, "output_config", output)
        edits = get(setting(request, "context_management"), "edits") or ()
        edits = [edit for edit in edits if not get(edit, "type").startswith("compact")]
        request = replaced(request, "context_management", edits and {"edits": edits})
        is_forced = get(setting(request, "tool_choice"), "type") in ("any", "tool")
        request = without(request, "tool_choice") if is_forced else request
        return _with_last_marked(request) if job.cache_seconds else request

    def continued(self, job: SummaryJob, request: Json, text: str) -> Json | None:
        if get(request["messages"][-1], "role") == "system":
            return None
        request = self.plain(job, request)
        # Changing `tool_choice` costs the cache, so do it only if the server could run a tool.
        kinds = (get(tool, "type") or "custom" for tool in setting(request, "tools") or ())
        if setting(request, "mcp_servers") or not all(k.startswith(_CLIENT_TOOLS) for k in kinds):
            request = replaced(request, "tool_choice", {"type": "none"})
        asked = message(False, [{"type": "text", "text": text}])
        return {**request, "messages": [*request["messages"], asked]}

    def limited(self, request: Json, job: SummaryJob, tokens: int) -> Json:
        thinking = get(setting(request, "thinking"), "budget_tokens") or 0
        return {**request, "max_tokens": tokens + thinking}

    def read(self, reply: Json) -> Summary:
        texts = [block["text"] for block in reply.get("content") or () if block["type"] == "text"]
        return Summary("".join(texts), reply.get("stop_reason"))


def _with_last_marked(request: Json) -> Json:
    """The cache is searched back from a breakpoint, and the agent's may lie beyond the cut."""
    *earlier, last = request["messages"]
    content = get(last, "content")
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
    if (
        not blocks
        or setting(request, "cache_control")
        or get(blocks[-1], "cache_control")
        or get(blocks[-1], "type") in ("thinking", "redacted_thinking")
        or not has_room_for_marker(
            *(setting(request, key) for key in ("system", "tools", "messages"))
        )
    ):
        return request
    block = blocks[-1] if isinstance(blocks[-1], Mapping) else blocks[-1].to_dict()
    blocks[-1] = {**block, "cache_control": {"type": "ephemeral"}}
    return {**request, "messages": [*earlier, {"role": get(last, "role"), "content": blocks}]}


MESSAGES = Messages()


class Client(Stainless):
    apis: ClassVar = {"anthropic": MESSAGES}

    def usage_reader(self) -> Callable[[Any], Any]:
        start: list[Any] = []

        def read(event: Any) -> list[Any] | None:
            """Usage comes in two halves, which are reported together."""
            if (kind := get(event, "type")) == "message_start":
                start[:] = [event]
            return [*start, event] if kind == "message_delta" else None

        return read

    def send_refresh(self, plain: Any, request: Json) -> Any:
        """`create` would refuse the arguments of a beta."""
        body = dict(request)
        options = {"headers": body.pop("extra_headers"), "extra_json": body.pop("extra_body", {})}
        return plain.post("/v1/messages", cast_to=object, body=body, options=options)

    def hook(self, copy: Any, manage: Manage) -> None:
        """Every way to create a message ends in `post`, with the caller's own message objects.

        The SDK's middleware would not do. It runs after the SDK has copied the whole history,
        and replacing a body there copies it again.
        """
        post, drive = copy.post, arun if self.is_async else run

        def managed_post(path: str, **arguments: Any) -> Any:
            body, options = arguments.get("body"), arguments.get("options", {})
            if path.partition("?")[0] != "/v1/messages" or not isinstance(body, Mapping):
                return post(path, **arguments)

            def send(request: Json) -> Any:
                body = dict(request)
                headers, extra = body.pop("extra_headers"), body.pop("extra_body", None)
                changed = {"headers": headers, **({"extra_json": extra} if extra else {})}
                return post(path, **{**arguments, "body": body, "options": {**options, **changed}})

            # As keyword arguments of `create`, which is what a summariser expects.
            request = {name: v for name, v in body.items() if type(v).__name__ != "Omit"}
            request["extra_headers"] = _with_default_betas(copy, options.get("headers") or {})
            if extra := options.get("extra_json"):
                request["extra_body"] = extra
            return drive(manage("anthropic", request, send, self.observe))

        # A resource keeps the client's `post` as it was when the resource was made.
        for resource in copy.messages, copy.beta.messages:
            holders = [name for name, value in vars(resource).items() if value == post]
            if not holders:
                raise self.cannot_manage("its messages are not sent through its own post()")
            vars(resource).update(dict.fromkeys(holders, managed_post))
        # By default the runner leaves the history on the server, where nobody would manage it.
        if runner := getattr(copy.beta.messages, "tool_runner", None):
            copy.beta.messages.tool_runner = wraps(runner)(partial(runner, thread=False))


def _with_default_betas(client: Any, headers: Json) -> Json:
    """A request's beta header replaces the client's, so ours must be added to that one."""
    if any(name.lower() == _BETA for name in headers):
        return headers
    return {k: v for k, v in client.default_headers.items() if k.lower() == _BETA} | {**headers}
