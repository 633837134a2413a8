"""The proxy behind `tokenweir serve`. It needs the extra `serve`, and is no public interface."""

from tokenweir.proxy._accounts import Accounts
from tokenweir.proxy._server import Proxy
from tokenweir.proxy._upstream import Upstream

__all__ = ["Accounts", "Proxy", "Upstream"]
