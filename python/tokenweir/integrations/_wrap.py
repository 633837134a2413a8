"""`wrap`: an Anthropic or OpenAI client that manages its own context.

The client is a copy of the caller's, of the same class, with a few methods shadowed on the
instance. They sit above the SDK's retries, so a retry is not a new turn.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial, wraps
from itertools import product
from typing import Any, NamedTuple, TypeVar

from tokenweir._checks import require
from tokenweir._engine.flow import Flow, arun, run
from tokenweir._errors import InvalidOption
from tokenweir.integrations._conversation import Conversation, current
from tokenweir.integrations._replies import observe
from tokenweir.pool import WindowPool, is_summarising

Client = TypeVar("Client")
Request = dict[str, Any]

_BETA = "anthropic-beta"
#: How the SDKs ask themselves for a raw response. A summariser must not inherit that.
_RAW_HEADERS = ("X-Stainless-Raw-Response", "____stainless_override_cast_to")
#: The SDKs take any iterable for these.
_LISTS = ("messages", "input", "tools", "system")
_KINDS = {"SyncAPIClient": False, "AsyncAPIClient": True}


def wrap(
    client: Client,
    *,
    conversation: str | Conversation | None = None,
    pool: WindowPool | None = None,
    **options: Any,
) -> Client:
    """A copy of `client` that prepares each request, records usage and recovers from overflow.

    Args:
        conversation: The one that every request belongs to, outside any `with Conversation()`.
        pool: A pool to share. Wrapping a wrapped client without options shares its pool.
        options: Those of `WindowPool`: `store`, `policy`, `summarizer`, `input_limit` and so on.
    """
    bases = (base for base in type(client).__mro__ if base.__name__ in _KINDS)
    base = next(bases, object)
    install = _INSTALLERS.get(base.__module__.partition(".")[0])
    if install is None:
        kind = type(client).__name__
        raise InvalidOption(f"client must be from the anthropic or openai package, not {kind}")
    require(pool is None or isinstance(pool, WindowPool), "pool", "a WindowPool", pool)
    if pool is not None and options:
        raise InvalidOption(f"give {min(options)!r} to the pool, not to wrap")
    if pool is None:
        earlier = vars(client).get("_tokenweir")
        pool = earlier.pool if earlier and not options else WindowPool(**options)
    if conversation is not None and not isinstance(conversation, Conversation):
        require(isinstance(conversation, str), "conversation", "text", conversation)
        conversation = Conversation(conversation)
    manager = _Manager(pool, conversation, _KINDS[base.__name__], install)
    return manager.copy(client)  # type: ignore[no-any-return]


class _Manager(NamedTuple):
    pool: WindowPool
    conversation: Conversation | None
    is_async: bool
    install: Callable[["_Manager", Any], None]

    def copy(self, original: Any, **options: Any) -> Any:
        client = type(original).copy(original, **options)
        client._tokenweir = self
        client.copy = client.with_options = partial(self.copy, client)
        self.install(self, client)
        return client

    def call(self, format: str, request: Request, send: Callable[[Request], Any]) -> Any:
        """The SDK's result, or a coroutine for it."""
        if self.is_async:
            return self._acall(format, request, send)
        return send(request) if is_summarising() else run(self._flow(format, request, send))

    async def _acall(self, format: str, request: Request, send: Callable[[Request], Any]) -> Any:
        return await (
            send(request) if is_summarising() else arun(self._flow(format, request, send))
        )

    def _flow(self, format: str, request: Request, send: Callable[[Request], Any]) -> Flow[Any]:
        for key in _LISTS:
            value = request.get(key)
            if not isinstance(value, list | str | Mapping | None) and isinstance(value, Iterable):
                request[key] = list(value)
        headers = request.get("extra_headers") or {}
        if raw := {name: headers[name] for name in _RAW_HEADERS if name in headers}:
            request["extra_headers"] = {k: v for k, v in headers.items() if k not in raw}
            send = partial(_with_headers, send, raw)
        conversation = current() or self.conversation or Conversation()
        call = yield from conversation._prepare(self.pool, format, request)
        result = yield from call.sending(send)
        yield from observe(call, result, self.is_async)
        return result


def _with_headers(send: Callable[[Request], Any], headers: Request, request: Request) -> Any:
    return send({**request, "extra_headers": {**request["extra_headers"], **headers}})


def _install_openai(manager: _Manager, client: Any) -> None:
    """These methods copy the whole history before they post it, so we go ahead of them.

    `stream` and the raw-response forms call them.
    """

    def managed(format: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def send(request: Request) -> Any:
            return method(**request)

        def call(**request: Any) -> Any:
            return manager.call(format, request, send)

        async def acall(**request: Any) -> Any:
            return await manager.call(format, request, send)

        return wraps(method)(acall if manager.is_async else call)

    def install(root: Any) -> Any:
        resources = {"openai-chat": root.chat.completions, "openai-responses": root.responses}
        for (format, resource), name in product(resources.items(), ("create", "parse")):
            if hasattr(resource, name):
                setattr(resource, name, managed(format, getattr(resource, name)))
        return root

    def beta() -> Any:
        client.beta = install(type(client).beta.func(client))
        return client.beta

    install(client).beta = _OnFirstUse(beta)


class _OnFirstUse:
    """Stands in for OpenAI's beta namespace, which is slow to import and seldom used."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = cache(load)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._load(), name)


def _install_anthropic(manager: _Manager, client: Any) -> None:
    """Every way to create a message ends in `post`, with the caller's own message objects."""
    post = client.post

    def managed_post(path: str, **arguments: Any) -> Any:
        body, options = arguments.get("body"), arguments.get("options", {})
        if path.partition("?")[0] != "/v1/messages" or not isinstance(body, Mapping):
            return post(path, **arguments)

        def send(request: Request) -> Any:
            body = dict(request)
            headers, extra = body.pop("extra_headers"), body.pop("extra_body", None)
            changed = {"headers": headers, **({"extra_json": extra} if extra else {})}
            return post(path, **{**arguments, "body": body, "options": {**options, **changed}})

        # As keyword arguments of `create`, which is what a summariser expects.
        request = {name: value for name, value in body.items() if type(value).__name__ != "Omit"}
        request["extra_headers"] = _with_default_betas(client, options.get("headers") or {})
        if extra := options.get("extra_json"):
            request["extra_body"] = extra
        return manager.call("anthropic", request, send)

    client.post = managed_post
    # By default the runner leaves the history on the server, where nobody would manage it.
    messages = getattr(getattr(client, "beta", None), "messages", None)
    if runner := getattr(messages, "tool_runner", None):
        messages.tool_runner = wraps(runner)(partial(runner, thread=False))  # type: ignore[union-attr]


def _with_default_betas(client: Any, headers: Request) -> Request:
    """A request's beta header replaces the client's, so ours must be added to that one."""
    if any(name.lower() == _BETA for name in headers):
        return headers
    return {k: v for k, v in client.default_headers.items() if k.lower() == _BETA} | {**headers}


_INSTALLERS = {"anthropic": _install_anthropic, "openai": _install_openai}
