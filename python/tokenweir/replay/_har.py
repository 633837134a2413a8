"""HAR captures: the model calls among a program's HTTP traffic. No header is read."""

import base64
import json
import re
from dataclasses import replace
from urllib.parse import unquote

from tokenweir._checks import Format
from tokenweir._errors import TokenweirError
from tokenweir._models import lookup
from tokenweir._usage import Usage, usages_in
from tokenweir.replay._billing import Billed, billed
from tokenweir.replay._layouts import Facts, Found
from tokenweir.replay._log import Json
from tokenweir.replay._records import Record
from tokenweir.replay._shapes import history_key_of, request_in

#: How each format's paths end. Some name the model.
_PATHS: dict[Format, str] = {
    "anthropic": r"(?:/v1/messages|/models?/(.+)(?::(?:streamR|r)awPredict|/invoke[\w-]*))$",
    "openai-chat": r"(?:/deployments/(.+))?/chat/completions$",
    "openai-responses": r"/responses$",
    "gemini": r"(?:/models/(.+))?:(?:streamG|g)enerateContent$",
    "bedrock-converse": r"/model/(.+)/converse(?:-stream)?$",
}
#: In Bedrock's binary streams: an event of Anthropic's in base64, and Converse's usage. What a
#: model writes cannot match, since JSON escapes the quotes in it.
_BEDROCK_CHUNK = re.compile(rb'"bytes": ?"((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/=]{4}))"')
_CONVERSE_USAGE = re.compile(rb'"usage": ?\{(?:[^{}]|\{[^{}]*\})*\}')


def entries(record: Record) -> list[Record] | None:
    log = record.value.get("log") if isinstance(record.value, dict) else None
    is_capture = isinstance(log, dict) and "entries" in log
    return record.inside("log", log).each("entries") if is_capture else None


def call_in(record: Record) -> Found | None:
    """`None` for other traffic, and for a call that failed."""
    request, response = (record.need(record.value, key, dict) for key in ("request", "response"))
    path = unquote(record.need(request, "url", str).partition("?")[0])
    matches = ((format, re.search(end, path[-400:])) for format, end in _PATHS.items())
    format, match = next((each for each in matches if each[1]), (None, None))
    if not (format and match and (request.get("postData") or request.get("method") == "POST")):
        return None
    # Tools write 0 or -1 for a request that got no answer.
    if not str(response.get("status")).strip().startswith("2"):
        return None
    try:
        sent = json.loads(_body(record, request, "postData"))
    except (ValueError, RecursionError):
        raise record.error("the request's body is missing or no JSON; capture bodies too") from None
    if not (body := request_in(sent)):
        return None
    reply = _body(record, response, "content")
    usage = _usage(format, _as_events(reply) if path.endswith("-stream") else reply)
    # A deployment or an alias may have any name, and then the reply tells the model.
    names = [record.maybe(sent, "model", str), *match.groups(), usage.model if usage else None]
    model = max(filter(None, names), key=lambda name: bool(lookup(name).input_limit), default=None)
    if model and "model" in body:
        body["model"] = model
    time = record.time(record.value, ["startedDateTime"])
    facts = Facts(record.line, time, None, model, f"har:{time}", usage)
    return Found(record, body[history_key_of(body) or ""], facts, body, format, is_call=True)


def _as_events(stream: bytes) -> bytes:
    """Bedrock's frames are searched and not walked, as tools that save them as text damage them."""
    events = [*map(base64.b64decode, _BEDROCK_CHUNK.findall(stream))]
    events += [b"{%s}" % usage for usage in _CONVERSE_USAGE.findall(stream)]
    return b"\n".join(b"data: " + event for event in events)


def _usage(format: Format, reply: bytes) -> Usage | None:
    try:
        usages = usages_in(format, reply)
    except TokenweirError:
        return None
    if not (sized := [each for each in usages if each.prompt]):
        return None
    first, last = sized[0], sized[-1]
    if format != "anthropic":
        return last
    # Its stream opens with the prompt as sent, and ends with the sum of the call's passes.
    passes = zip(billed(last), last.other_passes, billed(first), strict=True)
    others = Billed(*(max(own + more - opening, 0) for own, more, opening in passes))
    return replace(first, output=usages[-1].output, other_passes=others)


def _body(record: Record, holder: Json, key: str) -> bytes:
    content = record.maybe(holder, key, dict) or {}
    text = (record.maybe(content, "text", str) or "").encode(errors="replace")
    try:
        return base64.b64decode(text) if content.get("encoding") == "base64" else text
    except ValueError:
        raise record.error(f'"{key}" is not valid base64') from None
