"""The size that the provider would have reported for an edited request.

A log's usage describes the request as it was sent, and counts things that the log lacks: a system
prompt and tools, which stay whatever is edited, and reminders or sealed reasoning, which lie among
the messages and go with them when they are summarised.
"""

from collections.abc import Iterable

from tokenweir import _core
from tokenweir._events import Event


class Sizer:
    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        #: The unrecorded tokens of the first request, and of the latest.
        self._fixed: int | None = None
        self._unrecorded = 0
        #: Unrecorded tokens that went with summarised messages.
        self._summarised = 0
        #: Unrecorded tokens are left out, since a given limit has no room for them.
        self.left_out = False

    def size(
        self, status: _core.Status, reported: int | None, ratio: float, events: Iterable[Event]
    ) -> int:
        """`ratio` is the provider's tokens for each of ours."""
        if reported:
            self._unrecorded = reported - round(status.unedited_tokens * ratio)
            if self._fixed is None:
                self._fixed = max(self._unrecorded, 0)
                self.left_out = self._limit is not None and self._fixed > self._limit / 2
        if self.left_out:
            return status.tokens
        visible = round(status.tokens * ratio)
        if self._unrecorded < 0:
            # The host sent less than it logged, so every part is taken to be smaller.
            return visible + self._unrecorded * status.tokens // max(status.unedited_tokens, 1)

        loose = max(self._unrecorded - (self._fixed or 0), 0)
        is_edited = status.tokens < status.unedited_tokens
        self._summarised = min(self._summarised, loose) if is_edited else 0
        for event in events:
            if event.kind == "compacted":
                gone = max(event.tokens_before - event.tokens_after, 0)
                share = gone / max(gone + status.message_tokens, 1)
                self._summarised += round((loose - self._summarised) * share)
        return visible + self._unrecorded - self._summarised

    def preamble(self, status: _core.Status) -> int:
        """The tokens of the system prompt and tools."""
        unrecorded = 0 if self.left_out else max(min(self._fixed or 0, self._unrecorded), 0)
        return status.tokens - status.message_tokens + unrecorded
