"""Listens, and gives each request to an `Exchange`."""

import asyncio
import gc
import logging
import traceback
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from aiohttp import ClientSession, web
from yarl import URL

from tokenweir import InvalidOption, WindowPool
from tokenweir.proxy import _own_paths
from tokenweir.proxy._accounts import Accounts
from tokenweir.proxy._admission import LOOPBACK, admit
from tokenweir.proxy._exchange import Exchange, Setup
from tokenweir.proxy._in_flight import InFlight
from tokenweir.proxy._rejection import Rejection
from tokenweir.proxy._upstream import LONGEST_HEADER, Upstream, new_session

#: With aiohttp's 128, a burst of connections would wait a second for the kernel to retry.
_BACKLOG = 1024


class Proxy:
    """The options are those of `tokenweir serve`, in bytes and seconds.

    `accounts` is the pool's observer.
    """

    def __init__(
        self,
        pool: WindowPool,
        accounts: Accounts,
        *,
        host: str = "127.0.0.1",
        host_names: Collection[str] = (),
        max_body: int = 128 << 20,
        max_in_flight: int = 256 << 20,
        drain: float = 5,
        asks_model: bool = False,
    ) -> None:
        self._setup, self._accounts = Setup(pool, accounts.say, max_body, asks_model), accounts
        self._host, self._names = host, {*LOOPBACK, *map(str.lower, (host, *host_names))}
        self._in_flight, self._drain = InFlight(max_in_flight), drain
        accounts.metrics.held_bytes.set_function(lambda: self._in_flight.bytes)

    @asynccontextmanager
    async def serving(self, *upstreams: Upstream, port: int = 0) -> AsyncIterator[list[str]]:
        """Serves while the context lasts, and gives a URL for each. The first is on `port`."""
        async with self._accounts.kept(), AsyncExitStack() as stack:
            urls: list[str] = []
            for upstream in upstreams:
                session = await stack.enter_async_context(new_session(upstream.outbound_proxy))
                runner = self._runner(upstream, session)
                await runner.setup()
                stack.push_async_callback(self._stop, runner)
                urls.append(await self._listen(runner, upstream, 0 if urls else port))
            yield urls

    def _runner(self, upstream: Upstream, session: ClientSession) -> web.ServerRunner:
        server = web.Server(
            partial(self._handle, upstream, session),
            handler_cancellation=True,
            auto_decompress=False,
            # A body is held whole anyway, so pausing to read it would only cost time.
            read_bufsize=1 << 22,
            # aiohttp's log quotes a request that it cannot parse, and so its key.
            logger=logging.Logger("tokenweir.proxy", logging.CRITICAL),
            access_log=None,
            max_line_size=LONGEST_HEADER,
            max_field_size=LONGEST_HEADER,
        )
        # aiohttp waits this long twice, and takes zero to mean for ever.
        return web.ServerRunner(server, shutdown_timeout=max(self._drain / 2, 0.001))

    async def _listen(self, runner: web.ServerRunner, upstream: Upstream, port: int) -> str:
        host = self._host
        try:
            await web.TCPSite(runner, host, port, backlog=_BACKLOG).start()
        except OSError as error:
            raise InvalidOption(f"cannot listen on {host}:{port}: {error.strerror}") from None
        port = runner.addresses[0][1]
        if upstream.url.port == port and upstream.url.host in self._names:
            raise InvalidOption("the upstream is this proxy itself")
        reached = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return str(URL.build(scheme="http", host=reached, port=port))

    async def _stop(self, runner: web.ServerRunner) -> None:
        for site in runner.sites:
            await site.stop()
        # asyncio leaves a connection that it was accepting just then open, as garbage.
        await asyncio.sleep(0.02)
        gc.collect()
        await runner.cleanup()
        await asyncio.gather(*self._setup.recordings)

    async def _handle(
        self, upstream: Upstream, session: ClientSession, request: web.BaseRequest
    ) -> web.StreamResponse:
        try:
            admit(request, self._names)
            if request.path.startswith(_own_paths.PREFIX):
                return await _own_paths.answer(request, self._accounts)
            with self._in_flight.share() as hold:
                url = upstream.url_for(request.raw_path)
                return await Exchange(self._setup, request, session, url, hold).run()
        except Exception as error:
            fault = f"the request could not be passed on ({type(error).__name__})"
            rejection = Rejection(*error.args if isinstance(error, Rejection) else (500, fault))
            # Its frames are in a cycle with it, and would hold the body past its share.
            traceback.clear_frames(error.__traceback__)
        self._accounts.metrics.errors.labels(rejection.status).inc()
        self._accounts.say(f"answered {rejection.status}: {rejection.message}")
        return rejection.response(request)
