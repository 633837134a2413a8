"""The figures that one request leaves for the next. They are part of `state()`."""

from dataclasses import dataclass


@dataclass(slots=True)
class Memory:
    #: When the last request began.
    began_ms: int | None = None
    #: An event has said that clearing waits for a tool loop's reasoning.
    is_deferring: bool = False
    #: What warm batches may still spend on rewriting the cache, in uncached input tokens.
    credit: int = 0
    #: The last request's `Measured`, and its reply's figures.
    sent_local: int | None = None
    sent_guesses: int = 0
    output: int | None = None
    reasoning: int | None = None
    billed: int = 0
    cached: int = 0
    #: The cache lifetime that usage has shown.
    cache_seconds: int | None = None
    #: The lifetime of our own last breakpoint; what an hour's would have saved over five
    #: minutes'; and the requests in a row that no cache could have served.
    marked_seconds: int | None = None
    hour_gain: int = 0
    cache_misses: int = 0
    #: A line for each recent edit: the batch numbers before and after it, its time and reason.
    occasions: str = ""
    #: Limits that a refusal taught, for the model of that name.
    learned_for: str = ""
    learned_tokens: int | None = None
    #: The output that was asked for, if the refusal counted it against the same window.
    learned_output: int = 0
    learned_bytes: int | None = None
    learned_until_ms: int = 0
    #: For noticing truncation: the last usage and its request's local count, the highest usage
    #: since the request last shrank, and how often usage has not grown with it since then.
    last_reported: int = 0
    last_local: int = 0
    most_reported: int = 0
    stalls: int = 0
    #: The model that replies showed to be behind a name in requests.
    served_for: str | None = None
    served_by: str = ""
    #: The last model that an event said to have no limit.
    unknown_model: str | None = None
    #: The last other cap that a refusal taught: for which model, on what, and until when.
    cap_for: str = ""
    cap_unit: str = ""
    cap: int = 0
    cap_until_ms: int = 0
    #: A model that a refusal showed to bind thinking.
    binding_model: str | None = None
    #: Refusals since the conversation last moved on.
    refusals: int = 0

    def model_behind(self, name: str) -> str:
        return self.served_by if name == self.served_for else name
