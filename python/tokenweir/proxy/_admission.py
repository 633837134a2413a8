"""Which requests the proxy takes."""

from collections.abc import Collection
from urllib.parse import urlsplit

from aiohttp.web import BaseRequest

from tokenweir.proxy._rejection import Rejection

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def admit(request: BaseRequest, host_names: Collection[str]) -> None:
    """`host_names` are ours, besides the address that the request came in on."""
    headers = request.headers
    host = headers.get("host", "").lower()
    # A page that has rebound its own name to this address still sends that name.
    if _name_in(host) not in (*host_names, request.get_extra_info("sockname", " ")[0]):
        raise Rejection(403, "the Host header is not this proxy's; see --allow-host")
    # A browser sends no Origin with a plain GET.
    is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if is_foreign or any(each.lower() != f"http://{host}" for each in headers.getall("origin", ())):
        raise Rejection(403, "requests from web pages are refused")
    if "websocket" in headers.get("upgrade", "").lower():
        raise Rejection(426, "WebSockets are not served; use HTTP")
    if not request.raw_path.startswith("/") or ".." in request.path.split("/"):
        raise Rejection(400, "the request must name a path under the upstream's")


def _name_in(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
