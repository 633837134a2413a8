"""The commands `serve` and `run`, which take the same options."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

import click

from tokenweir import InvalidOption
from tokenweir.cli._options import TokenCount
from tokenweir.cli._stores import store_option


def _address(ctx: click.Context, param: click.Parameter, host: str) -> str:
    if not host:
        # To a socket, that means every interface.
        raise click.BadParameter("it is empty")
    return host


def _in_bytes(ctx: click.Context, param: click.Parameter, mebibytes: int) -> int:
    return mebibytes << 20


@contextmanager
def _needing_extra(command: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InvalidOption(f"{command} needs {error.name}: install the extra `serve`") from None


@click.command(context_settings={"show_default": True})
@click.option("--upstream", required=True, metavar="URL", help="Such as https://api.anthropic.com")
@click.option("--port", default=8787, type=click.IntRange(0, 65535), metavar="N")
@click.option("--host", default="127.0.0.1", callback=_address, help="The address to listen on.")
@click.option(
    "--allow-host",
    "host_names",
    multiple=True,
    metavar="NAME",
    help="Another name by which clients reach the proxy. May be repeated.",
)
@click.option(
    "--policy",
    "policy_file",
    type=click.Path(path_type=Path),
    metavar="FILE.toml",
    help="A file with one policy.",
)
@click.option("--input-limit", type=TokenCount(), help="In place of the model's limit.")
@click.option(
    "--summarizer",
    type=click.Choice(["digest", "model"]),
    default="digest",
    help="With `model`, the conversation's own model writes summaries, at the caller's expense.",
)
@click.option("--keep-warm", is_flag=True, help="Renew the cache during pauses, with paid calls.")
@click.option("--shadow", is_flag=True, help="Change no request, and report what would be done.")
@store_option("A SQLite file or a Redis URL, for state and totals that outlast or span processes.")
@click.option(
    "--max-body",
    default=128,
    type=click.IntRange(1, 1024),
    callback=_in_bytes,
    metavar="MIB",
    help="The largest request, packed or unpacked.",
)
@click.option(
    "--max-in-flight",
    default=256,
    type=click.IntRange(1),
    callback=_in_bytes,
    metavar="MIB",
    help="The total of the requests under way. Past it, a client is told to retry.",
)
@click.option(
    "--outbound-proxy",
    envvar="TOKENWEIR_OUTBOUND_PROXY",
    show_envvar=True,
    metavar="URL",
    help="An HTTP proxy through which to reach the upstream.",
)
@click.option(
    "--drain",
    default=5,
    type=click.IntRange(0, 86400),
    metavar="SECONDS",
    help="How long the replies under way get to end when it stops.",
)
@click.option("--log-format", default="text", type=click.Choice(["text", "json"]))
def serve(**options: Any) -> None:
    """Run a proxy that manages the context of any client that takes a base URL."""
    with _needing_extra("serve"):
        from tokenweir.cli._serving import serve_until_stopped

    serve_until_stopped(**options)


_UNDER_RUN: dict[str | None, dict[str, Any]] = {
    "upstream": {"required": False, "help": "Default: where COMMAND would have sent its requests."},
    "port": {"default": 0, "show_default": "a free one"},
    "store": {"help": "A SQLite file or a Redis URL. Default: a file in your data folder."},
    "log_format": {"help": "Of the last line."},
}


def _for_run(of_serve: click.Parameter) -> click.Parameter:
    option = copy(of_serve)
    vars(option).update(_UNDER_RUN.get(option.name, {}))
    return option


@click.command(
    params=list(map(_for_run, serve.params)),
    context_settings={"allow_interspersed_args": False, "show_default": True},
    options_metavar="[OPTIONS] --",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(**options: Any) -> None:
    """Run COMMAND, such as claude or codex, through a proxy of its own."""
    with _needing_extra("run"):
        from tokenweir.cli._running import run_through_proxy

    run_through_proxy(**options)
