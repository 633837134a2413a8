"""What the four services share: limits, sizes, the prompt cache and the output limit."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from tokenweir._checks import Tokenizer
from tokenweir._core import count
from tokenweir._ledger import Ledger
from tokenweir._models import Model, lookup
from tokenweir.testing._cache import PromptCache
from tokenweir.testing._exchange import Call, Json, Received, Refused, Reply
from tokenweir.testing._wire import fingerprint

_SMALLEST_CACHED_PREFIX = 1024


@dataclass
class Service(ABC):
    format: ClassVar[str]
    history_key: ClassVar[str]
    #: The parameters that come before the messages in the prompt.
    preamble_keys: ClassVar[tuple[str, ...]]

    input_limit: int | Mapping[str, int] | None
    max_request_bytes: int | None
    tokenizer: Tokenizer | None
    next_reply: Callable[[Received], Reply]
    next_summary: Callable[[Received], Reply]
    cache: PromptCache = field(default_factory=PromptCache)
    serial: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @abstractmethod
    def read(self, received: Received) -> Json:
        """The body as the model gets it. Raises `Refused` if it breaks a rule."""

    @abstractmethod
    def answer(self, received: Received, prompt: Json, ledger: Ledger) -> Json: ...

    @abstractmethod
    def too_long(self, tokens: int, limit: int) -> Refused: ...

    @abstractmethod
    def error_body(self, refused: Refused) -> Json: ...

    def model(self, received: Received) -> Model:
        return lookup(received.model, self.format)

    def admit(self, received: Received) -> tuple[Json, Ledger]:
        model = self.model(received)
        cap = self.max_request_bytes or model.max_request_bytes
        if cap is not None and received.size_bytes > cap:
            raise Refused(f"The request is over the size limit of {cap} bytes.", status=413)
        prompt = self.read(received)
        ledger = self.measure(received, prompt)
        given = self.input_limit
        limit = given.get(received.model) if isinstance(given, Mapping) else given
        limit = limit or model.input_limit
        if limit is not None and received.tokens > limit:
            raise self.too_long(received.tokens, limit)
        return prompt, ledger

    def measure(self, received: Received, prompt: Json) -> Ledger:
        ledger = Ledger.from_request(
            prompt, self.format, model=received.model, tokenizer=self.tokenizer
        )
        received.tokens = ledger.tokens
        return ledger

    def count(self, received: Received, text: str) -> int:
        tokenizer = self.tokenizer or self.model(received).vocabulary
        return count(text, tokenizer) if isinstance(tokenizer, str) else tokenizer(text)

    def generate(
        self, received: Received, max_output: int | None, *, summary: bool = False
    ) -> Reply:
        """The next reply, within the output limit and with an id for each call."""
        reply = (self.next_summary if summary else self.next_reply)(received)
        if max_output and (tokens := self.count(received, reply.text)) > max_output:
            text = reply.text[: len(reply.text) * max_output // tokens]
            return Reply(text, (), reply.thinking, cut_off=True)
        calls = [
            Call(c.name, c.arguments, c.id or f"call_{next(self.serial)}") for c in reply.calls
        ]
        return replace(reply, calls=calls)

    def output_tokens(self, ledger: Ledger, messages: Iterable[Json]) -> int:
        """What `messages` would add to the prompt."""
        before, length = ledger.tokens, len(ledger)
        ledger.extend(messages)
        added = ledger.tokens - before
        ledger.truncate(length)
        return max(added, 0)

    def as_cached(self, value: Any) -> Any:
        """A message or a parameter, less whatever does not bear on the cache."""
        return value

    def use_cache(
        self,
        received: Received,
        prompt: Json,
        ledger: Ledger,
        lifetimes: Mapping[int, float],
        readable: Iterable[int],
    ) -> None:
        """A position is a number of messages, so 0 is the system prompt and tools alone."""
        preamble = [self.as_cached(prompt.get(key)) for key in self.preamble_keys]
        prefixes = [fingerprint(received.model, preamble)]
        for message in prompt[self.history_key]:
            prefixes.append(fingerprint(prefixes[-1], self.as_cached(message)))
        start = ledger.system_tokens + ledger.tool_tokens
        sizes = [
            min(n, ledger.tokens) for n in itertools.accumulate(ledger.counts(), initial=start)
        ]
        writes = {
            at: life for at, life in lifetimes.items() if sizes[at] >= _SMALLEST_CACHED_PREFIX
        }
        hit = self.cache.read(prefixes, readable, received.time)
        self.cache.write(prefixes, writes, received.time)
        received.cache_read = 0 if hit is None else sizes[hit]
        received.cache_write = max([0, *(sizes[at] - received.cache_read for at in writes)])

    def cache_everything(
        self, received: Received, prompt: Json, ledger: Ledger, lifetime: float
    ) -> None:
        end = len(prompt[self.history_key])
        self.use_cache(received, prompt, ledger, {0: lifetime, end: lifetime}, range(end + 1))
