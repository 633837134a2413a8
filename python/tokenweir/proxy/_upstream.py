"""The one server that requests go to."""

import asyncio
import re
import selectors
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from tokenweir import InvalidOption
from tokenweir._requests import merged_headers
from tokenweir.proxy import _bodies
from tokenweir.proxy._rejection import Rejection

#: A signed token can be longer than aiohttp's own limit.
LONGEST_HEADER = 1 << 16
_CONNECT_SECONDS = 10
#: Many servers close an idle connection after five seconds, and that could cross a request.
_IDLE_SECONDS = 4
#: A larger body is written in pieces, since the transport copies what it cannot send at once.
_PIECE = 1 << 20
_VERSION = re.compile(r"/v\d\w*")
#: These describe one connection, not the message.
_HOP_BY_HOP = (
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
)


def end_to_end(headers: MultiMapping[str], *dropped: str) -> CIMultiDict[str]:
    kept = CIMultiDict(headers)
    named = ",".join(kept.getall("connection", ())).split(",")
    for name in *_HOP_BY_HOP, *named, *dropped:
        kept.popall(name.strip(), None)
    return kept


class Outgoing(NamedTuple):
    headers: CIMultiDict[str]
    body: bytes

    def edited(self, body: bytes | None, added: Mapping[str, str]) -> "Outgoing":
        """With `body`, which is not packed, in place of its own, and with more header values."""
        headers = self.headers.copy()
        if body is not None:
            headers.popall("content-encoding", None)
        given = {name: ",".join(headers.popall(name, ())) for name in added}
        headers.extend(merged_headers(given, added))
        return Outgoing(headers, self.body if body is None else body)


def _http_url(text: str, name: str, example: str) -> URL:
    with suppress(ValueError):
        if (url := URL(text)).scheme in ("http", "https") and url.host:
            return url
    # The URL may hold a key, so no error quotes it.
    raise InvalidOption(f"{name} must be a URL, such as {example}")


class Upstream:
    def __init__(self, url: str, outbound_proxy: str | None = None) -> None:
        self.url = _http_url(url, "the upstream", "https://api.anthropic.com")
        self.outbound_proxy = None
        if outbound_proxy:
            self.outbound_proxy = _http_url(outbound_proxy, "--outbound-proxy", "http://proxy:3128")
        if self.url.user or self.url.password or self.url.query_string or self.url.fragment:
            raise InvalidOption("the upstream takes no user, password or query: clients send those")
        self._base = str(self.url).rstrip("/")
        self._last_part = "/" + self.url.raw_path.rstrip("/").rpartition("/")[2]

    @property
    def names_version(self) -> bool:
        return any(_VERSION.fullmatch(f"/{part}") for part in self.url.parts)

    def url_for(self, target: str) -> URL:
        """`target` is a path and query, as on the wire. A version that both name stands once."""
        if _VERSION.fullmatch(self._last_part) and target.startswith(f"{self._last_part}/"):
            target = target.removeprefix(self._last_part)
        return URL(self._base + target, encoded=True)


#: For one look at one socket, epoll would cost four system calls.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class _Connector(aiohttp.TCPConnector):
    """Looks at a kept connection before any byte goes out, so nothing has to be sent twice."""

    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=_IDLE_SECONDS)
        self._used: WeakSet[object] = WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        while True:
            connection = await super().connect(*arguments, **options)
            if connection.protocol not in self._used or _is_quiet(connection):
                self._used.add(connection.protocol)
                return connection
            connection.close()


def _is_quiet(connection: Connection) -> bool:
    """Between requests, all that there can be to read is the close that the loop has yet to see."""
    if connection.transport is None:
        return False
    with _Selector() as selector:
        selector.register(connection.transport.get_extra_info("socket"), selectors.EVENT_READ)
        return not selector.select(0)


def new_session(outbound_proxy: URL | None = None) -> aiohttp.ClientSession:
    """It adds nothing of its own: no header, no cookie, and no key or proxy of the environment."""
    return aiohttp.ClientSession(
        connector=_Connector(),
        proxy=outbound_proxy,
        # A reply may take as long as the client cares to wait.
        timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
        auto_decompress=False,
        max_field_size=LONGEST_HEADER,
    )


async def send(
    session: aiohttp.ClientSession, method: str, url: URL, outgoing: Outgoing
) -> aiohttp.ClientResponse:
    """Returns once the reply's headers are in."""
    headers, body = outgoing
    data: bytes | AsyncIterator[memoryview] | None = body or None
    if len(body) > _PIECE:
        headers, data = CIMultiDict(headers, **{"Content-Length": str(len(body))}), _pieces(body)
    try:
        return await session.request(method, url, headers=headers, data=data, allow_redirects=False)
    except aiohttp.ClientError as error:
        raise _no_answer(error) from None


async def _pieces(body: bytes) -> AsyncIterator[memoryview]:
    for at in range(0, len(body), _PIECE):
        yield memoryview(body)[at : at + _PIECE]
        await asyncio.sleep(0)


async def read_whole(reply: aiohttp.ClientResponse, limit: int) -> tuple[bytes, bytes]:
    """The body as it came, and unpacked."""
    try:
        async with reply:
            body = await _bodies.read(reply.content, reply.content_length, limit)
        return body, _bodies.unpack(body, reply.headers.get("content-encoding"), limit)
    except (aiohttp.ClientError, _bodies.TooLarge) as error:
        raise _no_answer(error) from None


def _no_answer(error: Exception) -> Rejection:
    # An error's message may quote the URL, and so a key.
    return Rejection(502, f"no answer from the upstream ({type(error).__name__})")
