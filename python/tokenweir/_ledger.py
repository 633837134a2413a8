"""The counting core on its own, for those who write their own policy."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tokenweir import _core
from tokenweir._checks import Format, as_request, require
from tokenweir._engine.limits import InputLimit, checked_input_limit, given_limit, model_limit
from tokenweir._errors import InvalidOption
from tokenweir._models import lookup
from tokenweir._policy import Policy
from tokenweir._tokenizers import AnyTokenizer, plain_tokenizer

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class ResultRow(NamedTuple):
    """Results are known by position, since ids repeat."""

    message: int
    #: Which part of the message, counting from zero.
    part: int
    tool: str
    tokens: int


class Candidate(NamedTuple):
    message: int
    part: int
    #: The tokens that a marker in its place would save.
    saving: int


class Candidates:
    """Results that could be cleared, oldest first. It makes no Python object until asked."""

    def __init__(self, rows: bytes, count: int, saving: int) -> None:
        self._cells = memoryview(rows).cast("I")[: 3 * count]
        #: The tokens that clearing all of them would save.
        self.saving = saving

    def __len__(self) -> int:
        return len(self._cells) // 3

    def __getitem__(self, index: int) -> Candidate:
        start = 3 * range(len(self))[index]
        return Candidate(*self._cells[start : start + 3])

    def __iter__(self) -> Iterator[Candidate]:
        return map(Candidate, self._cells[0::3], self._cells[1::3], self._cells[2::3])

    def to_numpy(self) -> "NDArray[np.uint32]":
        """One row of message, part and saving for each."""
        import numpy as np

        return np.frombuffer(self._cells, np.uint32).reshape(-1, 3)


class Ledger:
    """Token counts of a growing history. It keeps no text, and serves one thread at a time."""

    def __init__(
        self,
        format: Format,
        model: str = "",
        *,
        input_limit: InputLimit | None = None,
        tokenizer: AnyTokenizer | None = None,
    ) -> None:
        if not (isinstance(format, str) and isinstance(model, str)):
            raise InvalidOption("format and model must be text")
        self._model = lookup(model, format)
        self._given_limit = given_limit(checked_input_limit(input_limit), model)
        counter = plain_tokenizer(tokenizer) or self._model.vocabulary
        self._core = _core.Ledger(format, self._model.family, counter, None)

    @classmethod
    def from_request(
        cls,
        request: Mapping[str, Any],
        format: Format,
        *,
        model: str | None = None,
        input_limit: InputLimit | None = None,
        tokenizer: AnyTokenizer | None = None,
    ) -> Self:
        """A ledger of the request's system prompt, tools and messages."""
        request = as_request(request)
        require(isinstance(format, str), "format", "text", format)
        model = model or _core.model_name(format, request)
        ledger = cls(format, model, input_limit=input_limit, tokenizer=tokenizer)
        counter = plain_tokenizer(tokenizer) or ledger._model.vocabulary
        ledger._core = _core.Ledger(format, ledger._model.family, counter, request)
        return ledger

    def append(self, message: Any) -> int:
        """Counts one more message, and returns its tokens."""
        return self._core.append(message)

    def extend(self, messages: Iterable[Any]) -> None:
        for message in messages:
            self._core.append(message)

    def truncate(self, length: int) -> None:
        """Forgets all but the first `length` messages."""
        if not isinstance(length, int) or length < 0:
            raise InvalidOption(f"length must be a whole number of 0 or more: {length!r}")
        self._core.truncate(min(length, len(self)))

    def __len__(self) -> int:
        return len(self._core)

    @property
    def tokens(self) -> int:
        """The size of the whole prompt."""
        return self._core.tokens

    @property
    def system_tokens(self) -> int:
        """Of a system prompt outside the messages."""
        return self._core.system_tokens

    @property
    def tool_tokens(self) -> int:
        """Of the tool definitions."""
        return self._core.tool_tokens

    @property
    def estimated(self) -> bool:
        """Whether some of `tokens` is a guess."""
        return self._core.estimated or not self._model.exact

    @property
    def input_limit(self) -> int | None:
        """`None` for an unknown model."""
        return self._given_limit or model_limit(self._model, self._core.max_output)

    @property
    def fill(self) -> float:
        return self.tokens / limit if (limit := self.input_limit) else 0.0

    @property
    def nbytes(self) -> int:
        """The memory that the arenas hold."""
        return self._core.heap_bytes

    def counts(self) -> Sequence[int]:
        """Each message's tokens."""
        return memoryview(self._core.counts()).cast("I")

    def to_numpy(self) -> "NDArray[np.uint32]":
        """`counts` as an array."""
        import numpy as np

        return np.frombuffer(self._core.counts(), np.uint32)

    def results(self, start: int = 0) -> list[ResultRow]:
        """The results in the messages from `start` on."""
        return [ResultRow(*result) for result in self._core.results() if result[0] >= start]

    def eviction_candidates(
        self,
        keep_recent: int = 5,
        *,
        exempt_tools: Sequence[str] = (),
        only_tools: Sequence[str] | None = None,
    ) -> Candidates:
        """What `Policy.classic()` may clear: results seen, not recent and larger than a marker."""
        rules = Policy.from_dict(
            {"keep_recent": keep_recent, "exempt_tools": exempt_tools, "only_tools": only_tools}
        )
        return Candidates(
            *self._core.candidates(rules.keep_recent, rules.exempt_tools, rules.only_tools)
        )


def count_request(
    request: Mapping[str, Any],
    format: Format,
    *,
    model: str | None = None,
    tokenizer: AnyTokenizer | None = None,
) -> int:
    """Tokens of a whole request, as the provider would bill it.

    `model` is for a body that names none, such as Gemini's.
    """
    return Ledger.from_request(request, format, model=model, tokenizer=tokenizer).tokens
