"""Keeps a proxy up for as long as a command runs."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn
from urllib.request import getproxies, proxy_bypass

from tokenweir import InvalidOption, Policy
from tokenweir.cli._journal import LastLine
from tokenweir.cli._run_child import exit_as, run_child
from tokenweir.cli._run_clients import OPENAI, Client, client_for
from tokenweir.cli._serving import new_proxy, tune_process
from tokenweir.cli._stores import open_store, own_store
from tokenweir.cli._text import complain
from tokenweir.proxy import Upstream
from tokenweir.stores import Store

#: An agent writes a better summary than our digest. Counts are estimates, hence the margin.
_FOR_AGENTS = Policy(compact_at=0.99)


def run_through_proxy(
    command: Sequence[str],
    upstream: str | None,
    outbound_proxy: str | None,
    port: int,
    store: str | None,
    **options: Any,
) -> NoReturn:
    client = client_for(command, os.environ)
    targets = {name: _upstream(client, name, upstream, outbound_proxy) for name in client.variables}
    if not outbound_proxy and any(map(_needs_outbound_proxy, targets.values())):
        complain("your system's HTTPS proxy is used only if you give it as --outbound-proxy")
    policy = _FOR_AGENTS if client.compacts else Policy()
    opened = open_store(store) if store else _own_store()
    proxy, last_line = new_proxy(LastLine, policy, opened, **options)

    async def main() -> int:
        async with proxy.serving(*targets.values(), port=port) as listening:
            urls = dict(zip(targets, listening, strict=True))
            if upstream and OPENAI in urls and targets[OPENAI].url.path == "/":
                urls[OPENAI] += "/v1"
            with TemporaryDirectory("-tokenweir") as scratch:
                client.point_at(urls, Path(scratch))
                tune_process()
                return await run_child(client.command, client.env)

    status = asyncio.run(main())
    # The terminal may be gone, and the status is still the command's.
    with suppress(OSError):
        last_line.closing()
    exit_as(status)


def _upstream(client: Client, variable: str, given: str | None, outbound: str | None) -> Upstream:
    if given is not None:
        return Upstream(given, outbound)
    url = client.upstream(variable)
    try:
        return Upstream(url, outbound)
    except InvalidOption as error:
        raise InvalidOption(f"{variable}, or the agent's setting for it: {error}") from None


def _needs_outbound_proxy(upstream: Upstream) -> bool:
    url = upstream.url
    return url.scheme == "https" and "https" in getproxies() and not proxy_bypass(url.host or "")


def _own_store() -> Store | None:
    path = own_store()
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        return open_store(str(path))
    except (OSError, InvalidOption) as error:
        # The command would have run without us.
        complain(f"state and totals will not be kept: {error}")
        return None
