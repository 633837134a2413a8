"""The `tokenweir` command. Each subcommand imports what it needs when it runs."""

import gc
import logging
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tokenweir import TokenweirError, _core
from tokenweir._checks import Format
from tokenweir.cli._options import TokenCount
from tokenweir.cli._serve import run, serve
from tokenweir.cli._stats import stats
from tokenweir.cli._text import complain, print_json

if TYPE_CHECKING:
    from tokenweir.cli._comparison import Comparison

#: Besides 0, and click's 2 for a wrong command line.
EXIT_BAD_INPUT = 1
EXIT_OVER_LIMIT = 3

_FORMATS = click.Choice(_core.formats())
_Command = TypeVar("_Command", bound=Callable[..., Any])


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TokenweirError as error:
            complain(str(error))
            ctx.exit(EXIT_BAD_INPUT)


def _check_page(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    # `--html logs/*.jsonl` would otherwise write over the first log.
    if path and path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{str(path)!r} exists and is no .html file; name another")
    return path


_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, not tables.")


def _report_options(command: _Command) -> _Command:
    options = [
        click.option(
            "--policy",
            "policy_files",
            multiple=True,
            type=click.Path(path_type=Path),
            metavar="FILE.toml",
            help="Compare the policies in this file too. May be repeated.",
        ),
        click.option("--input-limit", type=TokenCount(), help="In place of the model's limit."),
        click.option("--requests", "every_request", is_flag=True, help="List every request."),
        _json_option,
        click.option(
            "--html",
            "page",
            type=click.Path(dir_okay=False, path_type=Path),
            callback=_check_page,
            metavar="FILE.html",
            help="Also write a self-contained page with charts.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tokenweir")
def main() -> None:
    """Count tokens, and see what clearing and compaction would do for your agent."""
    # The report shows the events, so they stay off standard error.
    logging.getLogger("tokenweir").addHandler(logging.NullHandler())
    # Parsed logs are large and hold no cycles, so frequent collections would only walk them.
    click.get_current_context().call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(200_000)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")


main.add_command(run)
main.add_command(serve)
main.add_command(stats)


@main.command()
@click.argument("files", nargs=-1, type=click.Path(allow_dash=True))
@click.option("-m", "--model", help="A model or vocabulary. Default: the request's, or o200k_base.")
@click.option("--format", type=_FORMATS, help="The input is a request in this format.")
@click.option("--text", "as_text", is_flag=True, help="Count a request body as bare text.")
@click.option("--top", default=5, type=click.IntRange(0), help="How many large items to list.")
@_json_option
def count(
    files: tuple[str, ...],
    model: str | None,
    format: Format | None,
    as_text: bool,
    top: int,
    as_json: bool,
) -> None:
    """Count the tokens of FILES or standard input.

    For a JSON request body or list of messages, show where the tokens go.
    """
    from tokenweir.cli import _count

    if format and as_text:
        raise click.UsageError("--format and --text exclude each other")
    if not files and sys.stdin.isatty():
        raise click.UsageError("name a file, or pipe text in")
    report = _count.count_files(files or ("-",), model, format, as_text=as_text, top=top)
    if as_json:
        print_json(report)
    else:
        _count.show(report)
    if report["errors"]:
        sys.exit(EXIT_BAD_INPUT)


@main.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(allow_dash=True))
@click.option("-m", "--model", help="In place of the model that the log names.")
@click.option("--format", type=_FORMATS, help="Of plain requests, if it cannot be told.")
@_report_options
def replay(
    paths: tuple[str, ...],
    model: str | None,
    format: Format | None,
    policy_files: tuple[Path, ...],
    input_limit: int | None,
    **output: Any,
) -> None:
    """Simulate each policy on the logs in PATHS, and compare saving and misses.

    PATHS are files or folders of Claude Code logs (~/.claude/projects), Codex logs
    (~/.codex/sessions), Gemini CLI or pi logs, ATIF trajectories, HAR captures, requests,
    lists of messages, or runs of SWE-agent, mini-swe-agent or tau-bench.
    """
    from tokenweir.cli._comparison import Comparison
    from tokenweir.cli._policies import load_policies

    comparison = Comparison(load_policies(policy_files), input_limit, model)
    comparison.add_paths(paths, format)
    _present(comparison, **output)


@main.command()
@_report_options
def demo(policy_files: tuple[Path, ...], input_limit: int | None, **output: Any) -> None:
    """Replay a built-in session that shows both tiers and the breaker.

    It needs no key and no network.
    """
    from tokenweir.cli._comparison import Comparison
    from tokenweir.cli._policies import load_policies
    from tokenweir.replay import DemoSummarizer, demo_log

    comparison = Comparison(load_policies(policy_files), input_limit, None)
    comparison.add(demo_log(), DemoSummarizer)
    _present(comparison, **output)


def _present(
    comparison: "Comparison", *, every_request: bool, as_json: bool, page: Path | None
) -> None:
    from tokenweir.cli._report import Report

    report = Report(comparison)
    if as_json:
        print_json(report.to_json())
    elif report.replays:
        from tokenweir.cli._tables import show

        show(report, every_request=every_request)
    if page and report.replays:
        from tokenweir.cli._page import render

        try:
            page.write_text(render(report), encoding="utf-8")
        except OSError as error:
            complain(f"{page}: {error.strerror}")
            sys.exit(EXIT_BAD_INPUT)
        complain(f"wrote {page}")
    if comparison.errors:
        sys.exit(EXIT_BAD_INPUT)
    if report.sums["default"]["over_limit"]:
        sys.exit(EXIT_OVER_LIMIT)
