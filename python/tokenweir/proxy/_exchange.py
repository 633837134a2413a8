"""One request, from the client to the upstream and back."""

import asyncio
import traceback
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from aiohttp import ClientError, ClientResponse, ClientSession, web
from yarl import URL

from tokenweir import InvalidRequest, Plan, WindowPool, _core
from tokenweir._engine.flow import Flow
from tokenweir._fallback import or_unmanaged, send_or_fall_back, take_outcome
from tokenweir._refusals import ErrorResponse, read_refusal
from tokenweir.pool import Call, CallOptions
from tokenweir.proxy import _bodies
from tokenweir.proxy._accounts import PAYER, Payer
from tokenweir.proxy._in_flight import Hold
from tokenweir.proxy._own_calls import AsCaller
from tokenweir.proxy._rejection import Rejection
from tokenweir.proxy._restating import restated
from tokenweir.proxy._routes import Route, owner_of, route_of
from tokenweir.proxy._summarizing import own_model
from tokenweir.proxy._threads import in_thread, run_in_threads
from tokenweir.proxy._upstream import Outgoing, end_to_end, read_whole, send
from tokenweir.proxy._watching import Watcher

_UPLOAD_SECONDS = 120
#: A larger body is never planned in a moment.
_USUAL_BYTES = 2 << 20
#: Others wait this long for a reply to be recorded. An overflow in a stream may set off a summary.
_RECORDING_SECONDS = 1
#: A model's name outlasts its request, in routes and totals.
_LONGEST_MODEL = 512


@dataclass(frozen=True, slots=True)
class Setup:
    """What all the exchanges of one proxy share."""

    pool: WindowPool
    #: Takes a line for the operator.
    say: Callable[[str], object]
    max_body: int
    #: The conversation's own model writes summaries, and not the digest.
    asks_model: bool
    reader: _core.BodyReader = field(default_factory=partial(_core.BodyReader, for_server=True))
    #: Each ends once a reply's usage is recorded. The values are their credentials.
    recordings: dict[asyncio.Task[Any], str] = field(default_factory=dict)


class _Refused(ErrorResponse):
    """The upstream's error, held back while another try may mend it."""

    def __init__(self, reply: ClientResponse, body: bytes, plain: bytes) -> None:
        super().__init__(reply.status, plain)
        self.answer = web.Response(
            status=reply.status, reason=reply.reason, headers=end_to_end(reply.headers), body=body
        )


class Exchange:
    def __init__(
        self, setup: Setup, request: web.BaseRequest, session: ClientSession, url: URL, hold: Hold
    ) -> None:
        self._setup, self._request, self._hold = setup, request, hold
        headers = end_to_end(request.headers, "host", "content-length", "expect")
        self._caller = AsCaller(session, url, headers, setup.max_body)
        self._payer = Payer(owner_of(request))
        PAYER.set(self._payer)

    async def run(self) -> web.StreamResponse:
        request, caller, route = self._request, self._caller, route_of(self._request)
        original = Outgoing(caller.headers, await self._read_body())
        if route is None:
            reply = await send(caller.session, request.method, caller.url, original)
            return await self._relay(reply)
        if route.is_from_agent:
            caller.headers["accept-encoding"] = "identity"
        try:
            reply, call = await self._send_managed(route, original)
        except _Refused as refused:
            # Its frames are in a cycle with it, and would hold the body past its share.
            traceback.clear_frames(refused.__traceback__)
            return refused.answer
        return await (self._relay_and_record(reply, call, route) if call else self._relay(reply))

    async def _read_body(self) -> bytes:
        request, limit = self._request, self._setup.max_body
        is_waiting = request.headers.get("expect", "").lower() == "100-continue"
        if is_waiting and (request.content_length or 0) <= limit:
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                return await _bodies.read(
                    request.content, request.content_length, limit, self._hold
                )
        except TimeoutError:
            raise Rejection(408, f"the body did not end within {_UPLOAD_SECONDS} s") from None

    async def _send_managed(
        self, route: Route, original: Outgoing
    ) -> tuple[ClientResponse, Call | None]:
        pool, encoding = self._setup.pool, original.headers.get("content-encoding")
        plain, limit, credential = original.body, self._setup.max_body, self._payer.credential
        if encoding:
            plain = await in_thread(partial(_bodies.unpack, plain, encoding, limit, self._hold))
        # This request may follow one of those replies, and is planned with its usage.
        if earlier := [task for task, own in self._setup.recordings.items() if own == credential]:
            await asyncio.wait(earlier)
        if route.is_compaction:
            # The summary replaces the client's history, so it is made from all of it if that fits.
            try:
                return await self._send(original), None
            except _Refused as refused:
                if read_refusal(refused) is None:
                    raise

        def planning() -> Flow[Call]:
            body = self._setup.reader.read(route.format, plain, route.model)
            # A side request to another model must not bring its limit to the main conversation.
            model = _core.model_name(route.format, body)
            if len(model) > _LONGEST_MODEL:
                raise InvalidRequest("model", "is too long")
            self._payer.model, source = model, f"{route.is_compaction} {model}"
            options: CallOptions = {"source": source, "credential": credential}
            if self._setup.asks_model:
                options["summarizer"] = own_model(self._caller, route)
            call = pool.call(route.format, body, None, options)
            return (yield from call.preparing())

        def outgoing(plan: Plan) -> Outgoing:
            return original.edited(None if plan.body == plain else plan.body, plan.headers)

        flow = send_or_fall_back(pool, planning(), original, self._send, outgoing)
        return await run_in_threads(flow, is_brief=len(plain) < _USUAL_BYTES)

    async def _send(self, outgoing: Outgoing) -> ClientResponse:
        reply = await send(self._caller.session, "POST", self._caller.url, outgoing)
        if reply.status >= 400:
            raise _Refused(reply, *await read_whole(reply, self._setup.max_body))
        return reply

    async def _relay_and_record(
        self, reply: ClientResponse, call: Call, route: Route
    ) -> web.StreamResponse:
        pool, watcher = self._setup.pool, Watcher(route.format, reply, self._setup.max_body)
        sender = partial(self._caller.refresher, route, asyncio.get_running_loop())

        def recording() -> Flow[None]:
            with or_unmanaged(pool):
                yield from take_outcome(pool, call, watcher.outcome(), sender)

        can_restate = reply.content_type == "text/event-stream" and route.is_from_agent
        is_packed = reply.headers.get("content-encoding", "identity") != "identity"
        left_out = call.plan.left_out if can_restate and not is_packed else 0
        try:
            return await self._relay(reply, watcher.see, left_out)
        finally:
            # Some clients leave as soon as they have the last event, so it has a task of its own.
            task = asyncio.create_task(run_in_threads(recording(), is_brief=True))
            waiting = asyncio.create_task(asyncio.wait([task], timeout=_RECORDING_SECONDS))
            self._setup.recordings[waiting] = self._payer.credential
            waiting.add_done_callback(self._setup.recordings.pop)

    async def _relay(
        self, reply: ClientResponse, see: Callable[[bytes], object] = len, left_out: int = 0
    ) -> web.StreamResponse:
        async def seen() -> AsyncIterator[bytes]:
            async for chunk in reply.content.iter_any():
                see(chunk)
                yield chunk

        headers, chunks = end_to_end(reply.headers), seen()
        if left_out > 0:
            headers.popall("content-length", None)
            chunks = restated(chunks, left_out, self._setup.max_body)
        response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=headers)
        # Leaving this block early closes the upstream's connection, which cancels its work.
        async with reply:
            try:
                await response.prepare(self._request)
                async for chunk in chunks:
                    await response.write(chunk)
                await response.write_eof()
            except (ClientError, ConnectionError):
                # Ending the body properly would pass a part off as the whole.
                if (transport := self._request.transport) and not transport.is_closing():
                    self._setup.say("the upstream broke off its reply")
                    transport.close()
        return response
