"""Windows for many conversations, and the interface that adapters build on."""

from tokenweir.pool._call import Call
from tokenweir.pool._effects import is_summarising
from tokenweir.pool._pool import WindowPool

__all__ = ["Call", "WindowPool", "is_summarising"]
