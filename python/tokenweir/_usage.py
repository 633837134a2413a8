"""A provider's figures for one call, in no format's words."""

from dataclasses import dataclass, field
from typing import Any

from tokenweir import _core
from tokenweir._errors import InvalidOption


@dataclass(slots=True)
class Usage:
    """`record` takes this in place of a reply. `None` is a figure that was not reported."""

    #: The size of the prompt, cached tokens included.
    prompt: int | None = None
    #: All that was generated, reasoning included.
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    #: The lifetime of the cache entries that the call wrote.
    cache_seconds: int | None = None
    #: `prompt` adds up several passes, so it is a bill and not a context size.
    summed: bool = False
    #: The model that the reply names.
    model: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        cache = self.cache_read, self.cache_write, self.cache_seconds
        for figure in self.prompt, self.output, self.reasoning, *cache:
            if figure is not None and not (isinstance(figure, int) and figure >= 0):
                raise InvalidOption(f"Usage takes whole numbers of 0 or more: {figure!r}")
        if not isinstance(self.model, str | None):
            raise InvalidOption(f"Usage takes a model name as text: {self.model!r}")


def usages_in(format: str, reply: Any) -> list[Usage]:
    """Those of a reply, of a stream event, or of the bytes of either or of a whole stream."""
    if isinstance(reply, Usage):
        return [reply]
    given = bytes(reply) if isinstance(reply, bytearray | memoryview) else reply
    return [Usage(*figures, model=model) for figures, model in _core.read_usage(format, given)]
