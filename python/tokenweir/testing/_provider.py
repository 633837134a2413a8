"""`FakeProvider`: takes requests, keeps a record of them, and plays a script."""

import json
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from threading import RLock
from typing import TYPE_CHECKING, Any, get_args
from urllib.parse import unquote, urlsplit

from tokenweir import Format, InvalidOption
from tokenweir.testing import _clients
from tokenweir.testing._exchange import Answer, Fault, Json, ProviderError, Received, Refused, Reply
from tokenweir.testing._formats import service_of
from tokenweir.testing._gateway import Markers
from tokenweir.testing._server import serving
from tokenweir.testing._wire import encode, split_betas, to_bytes

if TYPE_CHECKING:
    import httpx2

Script = Callable[[Received], str | Reply] | Iterable[str | Reply] | str | Reply

#: The rules index the body freely, so a missing or mistyped field raises one of these.
_MALFORMED = (LookupError, TypeError, AttributeError, ValueError)
_JSON = {"content-type": "application/json"}


class FakeProvider:
    """A provider that refuses what the real one would refuse.

    Args:
        format: `"anthropic"`, `"openai-chat"`, `"openai-responses"`, `"gemini"` or
            `"bedrock-converse"`.
        replies: One reply for every request, several to give in order, or a function of the
            request. When they run out, the reply is `"Done."`.
        summaries: The same, for what server-side compaction writes.
        faults: Returns the fault to inject into a valid request, or `None`.
        input_limit: For every model or by model name, in place of the model's own.
        max_request_bytes: In place of the provider's own cap.
        max_images: The same, for the images in a request.
        max_field_chars: The same, for the length of one text at OpenAI.
        alternate_roles: Demands that user and assistant take turns, as some chat templates do.
        markers: What a gateway in front does with cache markers: `"pass"`, `"strip"`, `"refuse"`
            or `"refuse-in-results"`.
        aliases: The model that a name stands for, such as an application profile's ARN.
        tokenizer: A vocabulary name or any `str -> int`, in place of the model's.
        clock: Returns Unix seconds. Cache entries expire by it.
        keep: How many of the latest requests `received` holds.
    """

    def __init__(
        self,
        format: Format,
        replies: Script = (),
        *,
        summaries: Script = (),
        faults: Callable[[Received], Fault | None] | None = None,
        input_limit: int | Mapping[str, int] | None = None,
        max_request_bytes: int | None = None,
        max_images: int | None = None,
        max_field_chars: int | None = None,
        alternate_roles: bool = False,
        markers: Markers = "pass",
        aliases: Mapping[str, str] | None = None,
        tokenizer: str | Callable[[str], int] | None = None,
        clock: Callable[[], float] = time.time,
        keep: int = 100,
    ) -> None:
        if markers not in get_args(Markers):
            raise InvalidOption(f"markers must be one of {get_args(Markers)}: {markers!r}")
        self.format: Format = format
        self.received: deque[Received] = deque(maxlen=keep)
        #: How many requests came, and how many of them broke a rule.
        self.requests = self.refusals = 0
        self._clock, self._faults, self._lock = clock, faults, RLock()
        self._queued_faults: deque[Fault] = deque()
        self._replies = _Player(replies, "Done.")
        summary = _Player(summaries, "The work so far went as planned.")
        caps = {
            "max_request_bytes": max_request_bytes,
            "max_images": max_images,
            "max_field_chars": max_field_chars,
        }
        overrides = {name: cap for name, cap in caps.items() if cap is not None}
        self._service = service_of(format)(
            input_limit,
            overrides,
            tokenizer,
            alternate_roles,
            markers,
            aliases or {},
            self._replies.next,
            summary.next,
        )

    def queue(self, *replies: str | Reply) -> None:
        """Gives these replies next, ahead of `replies`."""
        self._replies.queued += replies

    def fail(self, *faults: Fault) -> None:
        """Injects these faults into the next valid requests, one each."""
        for fault in faults:
            if fault not in ("timeout", "empty") and fault not in range(400, 600):
                raise InvalidOption(f"a fault is an error status, 'timeout' or 'empty': {fault!r}")
        self._queued_faults += faults

    def create(self, request: Mapping[str, Any]) -> Json:
        """The reply's body for `request`, which holds the SDK's keyword arguments.

        Raises:
            ProviderError: The request is refused, or an HTTP error was injected.
            TimeoutError: A timeout was injected.
        """
        return self._respond(self._receive("create", *encode(request)))

    def compact(self, request: Mapping[str, Any]) -> Json:
        """OpenAI's `responses.compact`."""
        if "(?P<compact>" not in self._service.route:
            raise InvalidOption(f"{self.format} has no compact endpoint")
        return self._respond(self._receive("compact", *encode(request)))

    def check(self, request: Mapping[str, Any]) -> int:
        """The prompt's size if `create` would accept `request`. It leaves no trace."""
        received = self._receive("create", *encode(request))
        with self._refusing(received):
            self._service.admit(received)
        return received.tokens

    def transport(self) -> "httpx2.MockTransport":
        """For a sync or async `httpx2` client of your own."""
        return _clients.transport(self._answer_http)

    def client(self, sdk_class: Any = None, /, **options: Any) -> Any:
        """The real SDK's client for this format, without retries. `options` go to the SDK.

        `sdk_class` picks another client of the Anthropic or OpenAI SDK, sync or async, such as
        `anthropic.AnthropicBedrock`. It gets dummy credentials.
        """
        return self._service.caller.client(self._answer_http, sdk_class, False, options)

    def async_client(self, **options: Any) -> Any:
        return self._service.caller.client(self._answer_http, None, True, options)

    def serve(
        self, between_events: Callable[[], object] | None = None
    ) -> AbstractContextManager[str]:
        """Serves HTTP on a free loopback port while the context lasts, and gives the base URL.

        `between_events` is called between the events of a stream, and may wait.
        """
        return serving(self._answer_http, between_events)

    def _answer_http(self, path: str, headers: Mapping[str, str], raw: bytes) -> Answer:
        headers = {name.lower(): value for name, value in headers.items()}
        route = re.search(self._service.route, unquote(urlsplit(path).path))
        if route is None:
            message = f"The fake {self.format} provider does not serve {path}."
            return Answer(404, _JSON, [to_bytes({"error": {"code": 404, "message": message}})])
        named = route.groupdict()
        endpoint = "compact" if named.get("compact") else "create"
        betas = split_betas(headers.get("anthropic-beta", ""))
        received = self._receive(endpoint, raw, betas, named.get("model"))
        received.path, received.headers = path, headers
        try:
            reply = self._respond(received)
        except TimeoutError:
            answer = Answer(200, {}, [])
        except ProviderError as error:
            more = self._service.error_headers(received, error.status_code)
            answer = Answer(error.status_code, _JSON | more, [to_bytes(error.body)])
        else:
            if named.get("stream") or received.body.get("stream"):
                answer = self._service.stream(received, reply)
            else:
                answer = Answer(200, _JSON, [to_bytes(reply)])
        return answer._replace(received=received)

    def _receive(
        self, endpoint: str, raw: bytes, betas: frozenset[str], model: str | None = None
    ) -> Received:
        received = Received(endpoint, model or "", {}, betas, len(raw), self._clock())
        # A body that cannot be read stays empty, and is refused for what it lacks.
        with suppress(*_MALFORMED):
            received.body = {**json.loads(raw)}
            received.model = model or received.body.get(self._service.model_key) or ""
            received.betas |= frozenset(self._service.betas_in(received.body))
        return received

    def _respond(self, received: Received) -> Json:
        with self._lock:
            self.requests += 1
            self.received.append(received)
            try:
                with self._refusing(received):
                    prompt = self._service.admit(received)
            except ProviderError:
                self.refusals += 1
                raise
            if self._queued_faults:
                received.fault = self._queued_faults.popleft()
            elif self._faults is not None:
                received.fault = self._faults(received)
            if received.fault == "timeout":
                raise TimeoutError("the provider did not answer in time")
            if isinstance(received.fault, int):
                raise self._error(received, Refused("Try again later.", status=received.fault))
            return self._service.answer(received, prompt)

    @contextmanager
    def _refusing(self, received: Received) -> Iterator[None]:
        try:
            yield
        except (Refused, *_MALFORMED) as error:
            refused = error if isinstance(error, Refused) else Refused(f"Malformed body: {error!r}")
            received.refusal = refused.message
            raise self._error(received, refused) from (None if refused is error else error)

    def _error(self, received: Received, refused: Refused) -> ProviderError:
        return ProviderError(refused.status, self._service.error_body(received, refused))


class _Player:
    def __init__(self, script: Script, default: str) -> None:
        self.queued: deque[str | Reply] = deque()
        self._source: Callable[[Received], str | Reply]
        if isinstance(script, str | Reply):
            self._source = lambda _: script
        elif callable(script):
            self._source = script
        else:
            rest = iter(script)
            self._source = lambda _: next(rest, default)

    def next(self, received: Received) -> Reply:
        if received.fault == "empty":
            return Reply()
        reply = self.queued.popleft() if self.queued else self._source(received)
        return Reply(reply) if isinstance(reply, str) else reply
