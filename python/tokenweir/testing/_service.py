"""What a format must give: the provider's side of a call, and the caller's."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import tokenweir
from tokenweir.testing import _aws
from tokenweir.testing._cache import PromptCache
from tokenweir.testing._exchange import Answer, Call, Json, Received, Refused, Reply, Respond
from tokenweir.testing._facts import Facts, facts_of
from tokenweir.testing._gateway import Markers, forwarded
from tokenweir.testing._prompt import Prompt
from tokenweir.testing._wire import EVENT_STREAM, replaced


class Caller(ABC):
    """How an agent writes requests and reads replies. An image is the bytes of a PNG file."""

    default_model: ClassVar[str]
    history_key: ClassVar[str] = "messages"
    #: The way from the SDK's client to the method that takes a request.
    method: ClassVar[str]

    @abstractmethod
    def opening(self, model: str, system: str) -> Json:
        """The request before the user has spoken."""

    @abstractmethod
    def tool(self, name: str, description: str) -> Json: ...

    def with_tools(self, parameters: Json, tools: list[Json]) -> Json:
        """A copy of `parameters` with these tools, and no others."""
        return replaced(parameters, "tools", tools)

    @abstractmethod
    def user_message(self, text: str, images: Sequence[bytes]) -> Json: ...

    @abstractmethod
    def messages_in(self, reply: Any) -> list[Any]:
        """What goes into the history for a reply, which is a dict or an SDK object."""

    @abstractmethod
    def calls_in(self, message: Json) -> list[Call]: ...

    @abstractmethod
    def results(self, outputs: Iterable[tuple[Call, Any]]) -> list[Json]: ...

    @abstractmethod
    def client(self, respond: Respond, sdk_class: Any, is_async: bool, options: Json) -> Any:
        """The real SDK's client, whose requests all go to `respond`."""


@dataclass
class Service(ABC):
    caller: ClassVar[Caller]
    #: Matches the paths that it serves. It may have the groups `model`, `stream` and `compact`.
    route: ClassVar[str]
    model_key: ClassVar[str] = "model"
    #: What keeps a quiet stream open.
    ping: ClassVar[bytes] = b""

    input_limit: int | Mapping[str, int] | None
    #: Facts to use in place of the model's own.
    overrides: Json
    tokenizer: str | Callable[[str], int] | None
    alternate_roles: bool
    markers: Markers
    #: The model that each alias stands for.
    aliases: Mapping[str, str]
    next_reply: Callable[[Received], Reply]
    next_summary: Callable[[Received], Reply]
    cache: PromptCache = field(default_factory=PromptCache)
    serial: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @abstractmethod
    def read(self, received: Received) -> Prompt:
        """Raises `Refused` if the request breaks a rule."""

    @abstractmethod
    def roles(self, prompt: Prompt) -> list[str]:
        """The speakers that a strict chat template wants to alternate."""

    @abstractmethod
    def answer(self, received: Received, prompt: Prompt) -> Json: ...

    @abstractmethod
    def events(self, received: Received, reply: Json) -> Iterator[bytes]:
        """A finished reply as the stream that would have carried it."""

    @abstractmethod
    def too_long(self, received: Received, limit: int) -> Refused: ...

    @abstractmethod
    def error_body(self, received: Received, refused: Refused) -> Json: ...

    def betas_in(self, body: Json) -> Iterable[str]:
        return ()

    def on_bedrock(self, received: Received) -> bool:
        return False

    def stream(self, received: Received, reply: Json) -> Answer:
        chunks = [*self.events(received, reply)]
        if self.on_bedrock(received):
            return Answer(200, {"content-type": _aws.EVENT_STREAM}, chunks)
        return Answer(200, {"content-type": EVENT_STREAM}, chunks, self.ping)

    def error_headers(self, received: Received, status: int) -> dict[str, str]:
        more = _aws.error_headers(status) if self.on_bedrock(received) else {}
        # A client that retries need not wait.
        return {"retry-after-ms": "1", **more}

    def check_media(self, prompt: Prompt) -> None:
        most = prompt.facts.max_images
        if most is not None and len(prompt.image_sizes) > most:
            raise Refused(f"Exceeded maximum number of images ({most}) allowed in the request.")

    def model(self, received: Received) -> str:
        return self.aliases.get(received.model, received.model)

    def facts(self, received: Received) -> Facts:
        return replace(facts_of(self.model(received)), **self.overrides)

    def new_prompt(self, received: Received, body: Json) -> Prompt:
        facts = self.facts(received)
        given = self.tokenizer or facts.vocabulary
        if isinstance(given, str):
            return Prompt(body, facts, lambda text: tokenweir.count(text, given))
        return Prompt(body, facts, given)

    def admit(self, received: Received) -> Prompt:
        cap = self.facts(received).max_request_bytes
        if cap is not None and received.size_bytes > cap:
            raise Refused(f"The request is over the size limit of {cap} bytes.", status=413)
        sent, received.body = received.body, forwarded(received.body, self.markers)
        try:
            prompt = self.read(received)
        finally:
            # The record is of what the client sent.
            received.body = sent
        received.tokens = prompt.tokens
        if self.alternate_roles:
            roles = itertools.dropwhile("system".__eq__, self.roles(prompt))
            if any(map(str.__ne__, roles, itertools.cycle(("user", "assistant")))):
                raise Refused("After the system message, roles must alternate user/assistant.")
        self.check_media(prompt)
        given = self.input_limit
        limit = given.get(received.model) if isinstance(given, Mapping) else given
        limit = limit or prompt.facts.input_limit
        if limit is not None and received.tokens > limit:
            raise self.too_long(received, limit)
        return prompt

    def generate(
        self, received: Received, prompt: Prompt, max_output: int | None, *, summary: bool = False
    ) -> Reply:
        """The next reply, within the output limit and with an id for each call."""
        reply = (self.next_summary if summary else self.next_reply)(received)
        if max_output and (tokens := prompt.text(reply.text)) > max_output:
            text = reply.text[: len(reply.text) * max_output // tokens]
            return Reply(text, (), reply.thinking, cut_off=True)
        calls = [replace(c, id=c.id or f"call_{next(self.serial)}") for c in reply.calls]
        return replace(reply, calls=calls)
