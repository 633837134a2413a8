"""What we know about each model."""

from typing import NamedTuple


class Model(NamedTuple):
    name: str
    #: The most input that the model takes; `None` for a model that the table lacks.
    input_limit: int | None
    #: The window that input and requested output must fit together, if the provider demands that.
    shared_window: int | None
    #: The vocabulary to count with.
    vocabulary: str
    #: False if `vocabulary` only stands in for the real one, so a ratio is learnt from usage.
    exact: bool
    #: Selects the framing constants.
    family: str
    #: Dollars a million uncached input tokens, if known.
    input_price: float | None
    #: Cache prices as multiples of the input price: read, write, write for an hour or more.
    cache_read: float
    cache_write: float
    cache_write_long: float
    #: An edit to the history invalidates the thinking after it.
    binds_thinking: bool
    #: The provider's cap on the size of a request body.
    max_request_bytes: int | None
