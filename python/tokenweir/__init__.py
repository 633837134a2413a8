"""Count, clear and compact an LLM agent's context before every model call."""

from tokenweir._core import count

__all__ = ["count"]
