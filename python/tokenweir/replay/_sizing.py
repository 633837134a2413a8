"""The size that the provider would have reported for an edited request.

A log's usage describes the request as it was sent, and counts things that the log lacks: a system
prompt and tools, which stay whatever is edited, and reminders or sealed reasoning, which lie among
the messages and go with them when they are summarised.

The counts here are replay's own, so a window that overstates its saving is not believed.
"""

from collections.abc import Iterable, Sequence

from tokenweir._events import Event
from tokenweir._ledger import Ledger
from tokenweir.replay._log import Json, Step

#: A request that grows by less, or out of these proportions, says nothing about the vocabulary.
_SMALLEST_STEP = 32
_RATIOS = (0.3, 3.5)


class Sizer:
    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        #: Of the history as the log has it, and of what is sent for it.
        self.logged: Ledger
        self.sent: Ledger
        #: The unrecorded tokens of the first request, and of the latest.
        self._fixed: int | None = None
        self._unrecorded = 0
        #: Unrecorded tokens that went with summarised messages.
        self._summarised = 0
        #: Reported and counted tokens: of the last request with usage, and summed over the growth.
        self._last = (0, 0)
        self._growth = (1000, 1000)
        #: Unrecorded tokens are left out, since a given limit has no room for them.
        self.left_out = False
        #: The logged tokens of all requests with usage.
        self.counted = 0

    def begin(self, step: Step, parameters: Json, model: str) -> None:
        """Starts counting afresh, for a new model, system prompt or tools."""
        request = {**parameters, step.history_key: []}
        self.logged, self.sent = (
            Ledger.from_request(request, step.format, model=model, input_limit=self._limit)
            for _ in range(2)
        )

    def observe(self, reported: int, *, is_exact: bool) -> None:
        """Takes the provider's count of the logged request."""
        counted = self.logged.tokens
        more, ours = reported - self._last[0], counted - self._last[1]
        is_telling = self._last[0] and ours >= _SMALLEST_STEP
        if not is_exact and is_telling and _RATIOS[0] < more / ours < _RATIOS[1]:
            self._growth = self._growth[0] + more, self._growth[1] + ours
        self._last, self.counted = (reported, counted), self.counted + counted
        self._unrecorded = reported - self._scaled(counted)
        if self._fixed is None:
            self._fixed = max(self._unrecorded, 0)
            self.left_out = self._limit is not None and self._fixed > self._limit / 2

    def size(self, events: Iterable[Event], *, has_summary: bool) -> int:
        tokens = self.sent.tokens
        if self.left_out:
            return tokens
        if self._unrecorded < 0:
            # The host sent less than it logged, so every part is taken to be smaller.
            reported, counted = self._last
            return tokens * reported // counted

        loose = max(self._unrecorded - (self._fixed or 0), 0)
        self._summarised = min(self._summarised, loose) if has_summary else 0
        for event in events:
            if event.kind == "compacted":
                gone = max(event.tokens_before - event.tokens_after, 0)
                share = gone / max(gone + self._scaled(sum(self.sent.counts())), 1)
                self._summarised += round((loose - self._summarised) * share)
        return self._scaled(tokens) + self._unrecorded - self._summarised

    def prefix(self, length: int, tokens: int) -> int:
        """Of a request of `tokens`, those up to the end of `length` messages."""
        sent = self.sent
        if length >= len(sent):
            return tokens
        unrecorded = 0 if self.left_out else max(min(self._fixed or 0, self._unrecorded), 0)
        preamble = min(self._scaled(sent.system_tokens + sent.tool_tokens) + unrecorded, tokens)
        if length == 0:
            return preamble
        counts = sent.counts()
        return preamble + (tokens - preamble) * sum(counts[:length]) // max(sum(counts), 1)

    def _scaled(self, tokens: int) -> int:
        return tokens * self._growth[0] // self._growth[1]


def recount(ledger: Ledger, messages: Sequence[Json], shared: int, length: int) -> None:
    """Makes `ledger` hold the first `length` of `messages`; `shared` of them are unchanged."""
    ledger.truncate(shared)
    ledger.extend(messages[len(ledger) : length])
