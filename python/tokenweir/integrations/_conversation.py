"""`Conversation`: names the conversation that a wrapped client's requests belong to."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, Self, Unpack

from tokenweir import _recall
from tokenweir._checks import Format
from tokenweir._engine.flow import Flow
from tokenweir._engine.window import ContextWindow
from tokenweir._errors import InvalidRequest
from tokenweir._events import Plan
from tokenweir.pool import Call, CallOptions, WindowPool


class _Block(NamedTuple):
    conversation: "Conversation"
    outer: "_Block | None"


_innermost: ContextVar[_Block | None] = ContextVar("tokenweir_conversation", default=None)


class Conversation:
    """Use it as a `with` block around a wrapped client's calls, or give it to `wrap`.

    Without an `id`, content decides. `options` (`policy`, `summarizer`, `source`) stand in for
    those given to `wrap`.
    """

    def __init__(self, id: str | None = None, **options: Unpack[CallOptions]) -> None:
        self.id = id
        self._options = options
        self._call: Call | None = None
        self._wants_summary = False
        self._focus: str | None = None

    def __enter__(self) -> Self:
        _innermost.set(_Block(self, _innermost.get()))
        return self

    def __exit__(self, *_: object) -> None:
        block = _innermost.get()
        _innermost.set(block.outer if block else None)

    @property
    def plan(self) -> Plan | None:
        """The plan of the latest request."""
        return self._call.plan if self._call else None

    @property
    def window(self) -> ContextWindow:
        if self._call is None:
            raise InvalidRequest("request", "is missing: this conversation has not sent one yet")
        return self._call.window

    def compact_next(self, focus: str | None = None) -> None:
        """Has the next request summarised, whatever its fill."""
        self._wants_summary, self._focus = True, focus

    def answer_recall(self, call: Any) -> Any | None:
        """The result for a call to `recall_tool`; `None` for a call to any other tool."""
        return self.window.answer_recall(call)

    def recall(self, ref: str, offset: int = 0) -> str:
        """Fetch the original of a tool result that was cleared, shortened or summarised.

        Args:
            ref: The ref in its marker, such as r012345678901234.
            offset: The character to start at. Long results come in pages.
        """
        read_page = self._call.window.recall_page if self._call else None
        return _recall.look_up(read_page, {"ref": ref, "offset": offset})[0]

    async def arecall(self, ref: str, offset: int = 0) -> str:
        return self.recall(ref, offset)

    arecall.__doc__ = recall.__doc__

    def _planning(self, pool: WindowPool, format: Format, request: Mapping[str, Any]) -> Flow[Call]:
        """A bad id or option is raised here, and not taken for a fault in the flow."""
        return self._plan(pool.call(format, request, self.id, self._options))

    def _plan(self, call: Call) -> Flow[Call]:
        wants_summary, self._wants_summary = self._wants_summary, False
        self._call = yield from call.compacting(self._focus) if wants_summary else call.preparing()
        return call


def current() -> Conversation | None:
    block = _innermost.get()
    return block.conversation if block else None
