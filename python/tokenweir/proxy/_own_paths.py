"""The paths that the proxy answers itself."""

import json

from aiohttp import web
from prometheus_client.exposition import choose_encoder

from tokenweir._books import since_day
from tokenweir.proxy._accounts import Accounts, tag_of
from tokenweir.proxy._rejection import Rejection
from tokenweir.proxy._routes import owner_of
from tokenweir.proxy._threads import in_thread

PREFIX = "/tokenweir/"


async def answer(request: web.BaseRequest, accounts: Accounts) -> web.Response:
    match request.method, request.path.removeprefix(PREFIX):
        case "GET" | "HEAD", "health":
            return web.json_response({"status": "ok"})
        case "GET" | "HEAD", "metrics":
            accounts.settle()
            encode, kind = choose_encoder(request.headers.get("accept", ""))
            body = encode(accounts.metrics.registry)
            return web.Response(body=body, headers={"content-type": kind})
        case "GET" | "HEAD", "stats":
            return web.json_response(text=await _stats(request, accounts))
    raise Rejection(404, f"under {PREFIX}, GET health, stats or metrics")


async def _stats(request: web.BaseRequest, accounts: Accounts) -> str:
    try:
        since = since_day(request.query["since"]) if "since" in request.query else None
    except ValueError:
        raise Rejection(400, "since must be a date or days, such as 2026-12-31 or 7d") from None
    try:
        found = await accounts.report(since)
    except Exception as error:
        raise Rejection(503, f"the store is unavailable ({type(error).__name__})") from None
    found["your_credential"] = tag_of(owner_of(request))
    # The C encoder would hold the GIL through years of rows.
    return await in_thread(lambda: "".join(json.JSONEncoder().iterencode(found)))
