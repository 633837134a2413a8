"""Windows for many conversations, and the interface that adapters build on."""

from tokenweir._engine.flow import is_summarising
from tokenweir.pool._call import Call
from tokenweir.pool._options import PoolOptions
from tokenweir.pool._pool import CallOptions, WindowPool

__all__ = ["Call", "CallOptions", "PoolOptions", "WindowPool", "is_summarising"]
