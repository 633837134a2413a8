"""Count, clear and compact an LLM agent's context before every model call."""

from typing import TYPE_CHECKING

from tokenweir._core import count
from tokenweir._errors import (
    ContextOverflow,
    InvalidOption,
    InvalidRequest,
    InvalidState,
    SummaryDeferred,
    SummaryFailed,
    TokenweirError,
    UnknownModel,
    UnknownRef,
)
from tokenweir._events import Event, Plan, Totals
from tokenweir._ledger import Ledger, count_request
from tokenweir._policy import Policy
from tokenweir._recall import recall_tool
from tokenweir._summary import Summary, SummaryJob
from tokenweir._window import ContextWindow

if TYPE_CHECKING:
    from tokenweir.integrations._conversation import Conversation
    from tokenweir.integrations._wrap import wrap
    from tokenweir.pool import WindowPool

__all__ = [
    "ContextOverflow",
    "ContextWindow",
    "Conversation",
    "Event",
    "InvalidOption",
    "InvalidRequest",
    "InvalidState",
    "Ledger",
    "Plan",
    "Policy",
    "Summary",
    "SummaryDeferred",
    "SummaryFailed",
    "SummaryJob",
    "TokenweirError",
    "Totals",
    "UnknownModel",
    "UnknownRef",
    "WindowPool",
    "count",
    "count_request",
    "recall_tool",
    "wrap",
]

_LAZY = {
    "Conversation": "tokenweir.integrations._conversation",
    "wrap": "tokenweir.integrations._wrap",
    "WindowPool": "tokenweir.pool",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'tokenweir' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(_LAZY[name]), name)
