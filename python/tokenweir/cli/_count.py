"""`tokenweir count`."""

import heapq
import re
from collections.abc import Sequence
from typing import Any

import click

from tokenweir import InvalidRequest, Ledger, TokenweirError, _core
from tokenweir._checks import Format
from tokenweir._models import VOCABULARIES, lookup, vocabulary_of
from tokenweir.cli._input import source_of
from tokenweir.cli._text import complain, console, inert, plural, table, with_progress
from tokenweir.replay import InvalidLog, read_text, request_in_text, tool_shares

Json = dict[str, Any]

_DEFAULT_VOCABULARY = "o200k_base"
_EXCERPT_CHARS = 48
_JSON_START = re.compile(r'\s*(\[\s*)*\{\s*"')
_BARE_JSON = "this JSON is no single request or list of messages, so it was counted as bare text"


def count_files(
    paths: Sequence[str], model: str | None, format: Format | None, *, as_text: bool, top: int
) -> Json:
    inputs, errors = [], []
    for path in with_progress(paths, "Counting") if len(paths) > 1 else paths:
        source, name = source_of(path)
        try:
            text = read_text(source, name)
            found, is_json = (None, False) if as_text else _request(text, name, format, model)
            if found:
                inputs.append({"name": name, **_count_request(*found, model, top)})
            else:
                notes = [_BARE_JSON] if is_json else []
                counted = _count_text(text, model or _DEFAULT_VOCABULARY)
                inputs.append({"name": name, **counted, "notes": notes})
        except TokenweirError as error:
            errors.append(str(error) if isinstance(error, InvalidLog) else f"{name}: {error}")
            complain(errors[-1])
    return {"tokens": sum(each["tokens"] for each in inputs), "inputs": inputs, "errors": errors}


def _request(
    text: str, name: str, format: Format | None, model: str | None
) -> tuple[tuple[Json, Format] | None, bool]:
    """The request that `text` holds with its format, and whether `text` looks like JSON.

    With a format, or in a .json file, it must be sound JSON.
    """
    is_json = _JSON_START.match(text) is not None
    try:
        return request_in_text(text, name, format, model), is_json
    except InvalidLog as error:
        if format or name.lower().removesuffix(".gz").endswith(".json"):
            raise InvalidLog(f"{error}; to count it as bare text, pass --text") from None
        return None, is_json


def _count_text(text: str, model: str) -> Json:
    vocabulary = vocabulary_of(model)
    is_exact = lookup(model).exact or (model == vocabulary and "estimate" not in model)
    tokens = _core.count(text, vocabulary)
    return {"kind": "text", "model": model, "tokens": tokens, "estimated": not is_exact}


def _count_request(request: Json, format: Format, model: str | None, top: int) -> Json:
    vocabulary = model if model in VOCABULARIES else None
    model = model if model and not vocabulary else _core.model_name(format, request)
    key = _core.history_key(format)
    if key not in request:
        raise InvalidRequest(key, f"is missing, so this is no {format} request")
    ledger = Ledger.from_request(request, format, model=model, tokenizer=vocabulary)
    limit = ledger.input_limit
    messages = request[key] if isinstance(request[key], list) else []
    counts, shares = ledger.counts(), tool_shares(ledger)
    # Some formats keep the system prompt among the messages.
    system = ledger.system_tokens + sum(
        tokens
        for message, tokens in zip(messages, counts, strict=False)
        if any(speaker == "system" for speaker, _ in _core.transcript(format, [message])[0])
    )
    named = system + ledger.tool_tokens + sum(share.tokens for share in shares)
    largest = heapq.nlargest(top, range(len(messages)), counts.__getitem__)
    return {
        "kind": "request",
        "format": format,
        "model": model or None,
        "tokens": ledger.tokens,
        "estimated": ledger.estimated,
        "input_limit": limit,
        "fill": limit and ledger.tokens / limit,
        "messages": len(ledger),
        "system_tokens": system,
        "tool_definition_tokens": ledger.tool_tokens,
        "tool_results": [share._asdict() for share in shares],
        "other_tokens": ledger.tokens - named,
        "largest": [
            {"path": f"{key}[{at}]", "tokens": counts[at], **_gist(format, messages[at])}
            for at in largest
        ],
    }


def _gist(format: Format, message: Any) -> dict[str, str]:
    """What the message's longest part is, and how it begins."""
    (parts,) = _core.transcript(format, [message])
    kind, text = max(parts, key=lambda part: len(part[1]), default=("other", ""))
    return {"kind": kind, "begins": " ".join(text[: 4 * _EXCERPT_CHARS].split())[:_EXCERPT_CHARS]}


def show(report: Json) -> None:
    inputs = report["inputs"]
    for each in inputs:
        if each["kind"] == "request":
            _show_request(each)
        else:
            click.echo(f"{each['tokens']}\t{inert(each['name'])}")
            for note in each["notes"]:
                complain(f"{each['name']}: {note}")
    if len(inputs) > 1:
        click.echo(f"{report['tokens']}\ttotal")
    if guessed := next((e for e in inputs if e["kind"] == "text" and e["estimated"]), None):
        complain(f"counts for {guessed['model']} are estimates")


def _show_request(request: Json) -> None:
    out, total = console(), request["tokens"]
    size = f"{'about ' * request['estimated']}{total:,} tokens"
    fill = f", {request['fill']:.1%} of {request['input_limit']:,}" if request["fill"] else ""
    out.print(inert(f"{request['name']}: {size}{fill}"), style="bold")
    model = request["model"] or "no model named"
    out.print(inert(f"{request['format']}, {model}, {plural(request['messages'], 'message')}"))
    parts = [
        ("System prompt", request["system_tokens"]),
        ("Tool definitions", request["tool_definition_tokens"]),
        *(
            (f"{each['tool']} ({plural(each['results'], 'result')})", each["tokens"])
            for each in request["tool_results"]
        ),
        ("Text, calls and framing", request["other_tokens"]),
    ]
    rows = [(name, f"{tokens:,}", f"{tokens / max(total, 1):.0%}") for name, tokens in parts]
    out.print("", table(["Part", "Tokens", "Share"], rows))
    if request["largest"]:
        items = [
            (each["path"], f"{each['tokens']:,}", each["kind"], each["begins"])
            for each in request["largest"]
        ]
        out.print("", table(["Largest", "Tokens", "Kind", "Begins"], items, "lrll"))
    out.print()
