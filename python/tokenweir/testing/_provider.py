"""`FakeProvider`: takes requests, keeps a record of them, and plays a script."""

import json
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from threading import RLock
from typing import TYPE_CHECKING, Any

from tokenweir._checks import Tokenizer
from tokenweir._errors import InvalidOption, InvalidRequest
from tokenweir.testing._anthropic import Anthropic
from tokenweir.testing._exchange import Fault, Json, ProviderError, Received, Refused, Reply
from tokenweir.testing._gemini import Gemini
from tokenweir.testing._openai_chat import OpenAiChat
from tokenweir.testing._openai_responses import OpenAiResponses
from tokenweir.testing._service import Service
from tokenweir.testing._wire import encode

if TYPE_CHECKING:
    import httpx2

Script = Callable[[Received], str | Reply] | Iterable[str | Reply] | str | Reply

_SERVICES: dict[str, type[Service]] = {
    "anthropic": Anthropic,
    "openai-chat": OpenAiChat,
    "openai-responses": OpenAiResponses,
    "gemini": Gemini,
}


def checked_format(format: str) -> str:
    if format not in _SERVICES:
        raise InvalidOption(f"format must be one of {', '.join(_SERVICES)}: {format!r}")
    return format


class FakeProvider:
    """A provider that refuses what the real one would refuse.

    Args:
        format: `"anthropic"`, `"openai-chat"`, `"openai-responses"` or `"gemini"`.
        replies: One reply for every request, several to give in order, or a function of the
            request. When they run out, the reply is `"Done."`.
        summaries: The same, for what server-side compaction writes.
        faults: Returns the fault to inject into a valid request, or `None`.
        input_limit: For every model or by model name, in place of the model's own.
        max_request_bytes: In place of the provider's own cap.
        tokenizer: A vocabulary name or any `str -> int`, in place of the model's.
        clock: Returns Unix seconds. Cache entries expire by it.
        keep: How many of the latest requests `received` holds.
    """

    def __init__(
        self,
        format: str,
        replies: Script = (),
        *,
        summaries: Script = (),
        faults: Callable[[Received], Fault | None] | None = None,
        input_limit: int | Mapping[str, int] | None = None,
        max_request_bytes: int | None = None,
        tokenizer: Tokenizer | None = None,
        clock: Callable[[], float] = time.time,
        keep: int = 100,
    ) -> None:
        self.format = checked_format(format)
        self.received: deque[Received] = deque(maxlen=keep)
        #: How many requests came, and how many of them broke a rule.
        self.requests = self.refusals = 0
        self._clock, self._faults, self._lock = clock, faults, RLock()
        self._queued_faults: deque[Fault] = deque()
        self._replies = _Player(replies, "Done.")
        summary = _Player(summaries, "The work so far went as planned.")
        self._service = _SERVICES[format](
            input_limit, max_request_bytes, tokenizer, self._replies.next, summary.next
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
        if self.format != "openai-responses":
            raise InvalidOption("only openai-responses has a compact endpoint")
        return self._respond(self._receive("compact", *encode(request)))

    def check(self, request: Mapping[str, Any]) -> int:
        """The prompt's size if `create` would accept `request`. It leaves no trace."""
        received = self._receive("create", *encode(request))
        with self._refusing(received):
            self._service.admit(received)
        return received.tokens

    def transport(self) -> "httpx2.MockTransport":
        """For a sync or async `httpx2` client of your own."""
        from tokenweir.testing import _http

        return _http.transport(self.format, self._receive, self._respond)

    def client(self, **options: Any) -> Any:
        """The real SDK's client for this format, without retries. `options` go to the SDK."""
        from tokenweir.testing import _http

        return _http.client(self.format, self.transport(), options, is_async=False)

    def async_client(self, **options: Any) -> Any:
        from tokenweir.testing import _http

        return _http.client(self.format, self.transport(), options, is_async=True)

    def _receive(
        self, endpoint: str, raw: bytes, betas: frozenset[str], model: str = ""
    ) -> Received:
        body = json.loads(raw)
        return Received(
            endpoint, model or body.get("model") or "", body, betas, len(raw), self._clock()
        )

    def _respond(self, received: Received) -> Json:
        with self._lock:
            self.requests += 1
            self.received.append(received)
            try:
                with self._refusing(received):
                    prompt, ledger = self._service.admit(received)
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
                raise self._error(Refused("Try again later.", status=received.fault))
            return self._service.answer(received, prompt, ledger)

    @contextmanager
    def _refusing(self, received: Received) -> Iterator[None]:
        try:
            yield
        except (Refused, InvalidRequest, KeyError, TypeError, AttributeError) as error:
            # The rules index the body freely, so a missing or mistyped field ends up here.
            refused = error if isinstance(error, Refused) else Refused(f"Malformed body: {error!r}")
            received.refusal = refused.message
            raise self._error(refused) from (None if refused is error else error)

    def _error(self, refused: Refused) -> ProviderError:
        return ProviderError(refused.status, self._service.error_body(refused))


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
