"""Makes a proxy from the command line's options, and runs it until it is told to stop."""

import asyncio
import ctypes
import gc
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from tokenweir import Policy, WindowPool
from tokenweir.cli._journal import Journal, Log, LogFormat
from tokenweir.cli._policies import load_policy
from tokenweir.cli._stores import open_store
from tokenweir.proxy import Proxy, Upstream
from tokenweir.stores import Store

#: The most live windows, and the most that they keep. The others are counted again when needed.
_WINDOWS, _WINDOW_BYTES = 1000, 256 << 20
_M_ARENA_MAX = -8

_Journal = TypeVar("_Journal", bound=Journal)


def new_proxy(
    journal_kind: type[_Journal],
    base: Policy,
    store: Store | None,
    *,
    policy_file: Path | None,
    input_limit: int | None,
    summarizer: str,
    keep_warm: bool,
    shadow: bool,
    log_format: LogFormat,
    **options: Any,
) -> tuple[Proxy, _Journal]:
    policy = load_policy(policy_file, base) if policy_file else base
    policy = replace(
        policy, shadow=policy.shadow or shadow, keep_warm=policy.keep_warm or keep_warm
    )
    journal = journal_kind(store, policy.shadow, log_format)
    pool = WindowPool(
        store,
        policy=policy,
        input_limit=input_limit,
        max_windows=_WINDOWS,
        max_bytes=_WINDOW_BYTES,
        telemetry=journal,
    )
    return Proxy(pool, journal, asks_model=summarizer == "model", **options), journal


def tune_process() -> None:
    """For a process whose one job is the proxy."""
    # The other commands collect seldom, but here an error's cycle can hold a request.
    gc.freeze()
    gc.set_threshold(1000)
    # The loop needs the GIL many times for each request, and would wait 5 ms for it each time.
    sys.setswitchinterval(0.0002)
    # glibc gives each thread a heap of its own, where what one body freed is of no use to the next.
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def serve_until_stopped(
    upstream: str, outbound_proxy: str | None, port: int, store: str | None, **options: Any
) -> None:
    target = Upstream(upstream, outbound_proxy)
    proxy, log = new_proxy(Log, Policy(), open_store(store) if store else None, **options)

    async def main() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        async with proxy.serving(target, port=port) as (url,):
            for number in signal.SIGINT, signal.SIGTERM:
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
            tune_process()
            log.opening(url, target)
            await stop.wait()

    asyncio.run(main())
    log.closing()
