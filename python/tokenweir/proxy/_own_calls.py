"""Calls that the proxy makes itself, with a caller's headers and so its credential."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from aiohttp import ClientSession
from multidict import CIMultiDict
from yarl import URL

from tokenweir._refresh import Refresh, is_subscription
from tokenweir._refusals import ErrorResponse
from tokenweir._sdks.arguments import reusable
from tokenweir.pool._warming import Sender
from tokenweir.proxy._routes import Route
from tokenweir.proxy._upstream import Outgoing, read_whole, send

#: How Claude Code and Codex mark a subagent's requests.
_SUBAGENT_HEADERS = ("x-claude-code-agent-id", "x-openai-subagent")
_REFRESH_SECONDS = 60


class AsCaller(NamedTuple):
    session: ClientSession
    url: URL
    headers: CIMultiDict[str]
    max_body: int

    async def post(self, body: bytes, headers: Mapping[str, str]) -> bytes:
        outgoing = Outgoing(CIMultiDict(reusable(self.headers)), b"").edited(body, headers)
        outgoing.headers.update({"accept": "application/json", "accept-encoding": "identity"})
        reply = await send(self.session, "POST", self.url, outgoing)
        _, plain = await read_whole(reply, self.max_body)
        if reply.status >= 300:
            raise ErrorResponse(reply.status, plain)
        return plain

    def refresher(self, route: Route, loop: asyncio.AbstractEventLoop) -> Sender:
        def refresh(due: Refresh) -> bytes:
            """Only the call itself is on the loop, which must not wait for a window's lock."""
            posting = asyncio.wait_for(self.post(due.body, due.headers), _REFRESH_SECONDS)
            return asyncio.run_coroutine_threadsafe(posting, loop).result()

        obstacles = {
            "subscription": is_subscription(self.headers),
            "subagent": any(name in self.headers for name in _SUBAGENT_HEADERS),
            "cloud": route.model is not None,
            "compaction": route.is_compaction,
        }
        obstacle = next(filter(obstacles.get, obstacles), None)
        return Sender(refresh, lambda: self.session.closed, obstacle)
