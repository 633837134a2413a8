"""What the file of each SDK provides, and how a client finds its file."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping
from contextlib import aclosing
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from tokenweir._checks import Format
from tokenweir._engine.flow import Flow, arun, run
from tokenweir._errors import InvalidOption
from tokenweir._sdks.arguments import get, replaced, without
from tokenweir._summary import Summary, SummaryJob

if TYPE_CHECKING:
    from tokenweir.pool._warming import Sender

Json = dict[str, Any]

#: The stop reason of a summary whose model called a tool.
TOOL_CALL = "tool_use"
#: How many cache markers a request for Claude may have.
MOST_BREAKPOINTS = 4
#: Each package, and its file here.
_FILES = {
    "anthropic": "anthropic",
    "openai": "openai",
    "google.genai": "google_genai",
    "botocore": "boto3",
}

#: Takes a reply with usage, or an error that came inside a stream.
Report = Callable[[Any], Flow[None]]
#: Takes what the SDK returned, and returns it set up to report.
Observe = Callable[[Any, Report], Flow[Any]]


class Manage(Protocol):
    def __call__(
        self,
        format: Format,
        request: Json,
        send: Callable[[Json], Any],
        observe: Observe,
        sender: "Callable[[], Sender] | None" = None,
    ) -> Flow[Any]:
        """One model call. `request` holds the keyword arguments of the SDK's method."""


class Api(ABC):
    """How to ask one API for plain text, and how to read what it answers."""

    #: The client's method, such as `"responses.create"`.
    method: ClassVar[str]

    @abstractmethod
    def fresh(self, model: str, text: str) -> Json:
        """A request of one user message."""

    @abstractmethod
    def continued(self, job: SummaryJob, request: Json, text: str) -> Json | None:
        """The agent's `request` and one more user message, if that makes a valid request."""

    @abstractmethod
    def limited(self, request: Json, job: SummaryJob, tokens: int) -> Json:
        """`request` with room for this much output."""

    @abstractmethod
    def read(self, reply: Json) -> Summary: ...

    def with_options(self, request: Json, options: Mapping[str, Any]) -> Json:
        return {**request, **options}

    def for_another_service(self, request: Json) -> Json:
        """Without the agent's headers and query. The conversation cannot be read without betas."""
        headers = (request.get("extra_headers") or {}).items()
        betas = {name: value for name, value in headers if name.lower() == "anthropic-beta"}
        return replaced(without(request, "extra_query"), "extra_headers", betas)


class Sdk(ABC):
    """One client. Its SDK's file names the subclass `Client`."""

    #: By format. The first is for conversations in any other.
    apis: ClassVar[Mapping[str, Api]]
    is_async: bool

    def __init__(self, client: Any) -> None:
        self.client = client

    @abstractmethod
    def wrapped(self, manage: Manage) -> Any:
        """A copy of the client whose model calls go through `manage`."""

    @abstractmethod
    def ask(self, method: str, arguments: Json, timeout: float) -> Flow[Json]:
        """One try, since each retry would get the whole timeout. The reply is plain data."""

    def api_for(self, format: Format, model: str, is_own_model: bool) -> Api:
        return self.apis.get(format) or next(iter(self.apis.values()))

    def cannot_manage(self, why: str) -> InvalidOption:
        return InvalidOption(f"this {type(self.client).__name__} cannot be managed: {why}")


def sdk_of(client: Any) -> Sdk:
    """It goes by the names of the client's classes, so no SDK is imported for the asking."""
    if isinstance(client, Sdk):
        return client
    for kind in type(client).__mro__:
        for package, file in _FILES.items():
            if kind.__module__.startswith(f"{package}.") and kind.__name__.endswith("Client"):
                sdk: Sdk = import_module(f"tokenweir._sdks.{file}").Client(client)
                return sdk
    raise InvalidOption(
        f"client must be from anthropic, openai, google-genai or boto3, not {type(client).__name__}"
    )


def managed_method(
    manage: Manage, format: Format, send: Callable[[Json], Any], observe: Observe, is_async: bool
) -> Callable[..., Any]:
    def call(**request: Any) -> Any:
        return run(manage(format, request, send, observe))

    async def acall(**request: Any) -> Any:
        return await arun(manage(format, request, send, observe))

    return acall if is_async else call


def shallow_copy(original: Any, kind: type | None = None) -> Any:
    """`copy.copy` recurses for ever on a class with `__getattr__`, such as boto3's."""
    copy: Any = object.__new__(kind or type(original))
    vars(copy).update(vars(original))
    return copy


def observe_reply(reply: Any, report: Report) -> Flow[Any]:
    yield from report(reply)
    return reply


def observed(
    events: Iterable[Any], usage_in: Callable[[Any], Any], report: Report
) -> Iterator[Any]:
    """Usage is reported before its event is handed on, since the reader may stop there."""
    try:
        for event in events:
            if usage := usage_in(event):
                run(report(usage))
            yield event
    except Exception as error:
        run(report(error))
        raise


async def aobserved(
    events: AsyncGenerator[Any, None], usage_in: Callable[[Any], Any], report: Report
) -> AsyncGenerator[Any, None]:
    try:
        async with aclosing(events):
            async for event in events:
                if usage := usage_in(event):
                    await arun(report(usage))
                yield event
    except Exception as error:
        await arun(report(error))
        raise


def asking(history: list[Any], text: str, say: Callable[[bool, str], Json]) -> list[Any]:
    """`history` and the user's `text`, for a server that may demand alternating roles.

    `say(is_assistant, text)` makes a message.
    """
    pause = say(True, "I will pause here.")
    has_spoken = get(history[-1], "role") == pause["role"]
    return [*history, *([] if has_spoken else [pause]), say(False, text)]


def has_room_for_marker(*lists: Any) -> bool:
    """Whether a request with these messages, tools and system blocks may get one more."""
    return sum(map(_markers, lists)) < MOST_BREAKPOINTS


def _markers(holders: Any) -> int:
    return sum(
        bool(get(own, "cache_control") or get(own, "cachePoint")) + _markers(get(own, "content"))
        for own in (holders if isinstance(holders, list | tuple) else ())
    )
