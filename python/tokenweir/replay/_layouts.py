"""Where request lines, lists of messages and named agents' runs keep their histories and facts."""

from typing import Any, NamedTuple

from tokenweir._checks import Format
from tokenweir._usage import Usage
from tokenweir.replay._log import FORMATS, Json, read_usage
from tokenweir.replay._records import EXPORT, Record
from tokenweir.replay._shapes import history_key_of, is_history, is_reply, request_in, text_under

_USAGE_KEYS = ("usage", "usageMetadata", "usage_metadata")
_MODEL_KEYS = ("model", "modelId", "modelVersion")
#: What a log adds to a request or a message.
RECORD_KEYS = ("timestamp", "time", "response", "conversation", *_USAGE_KEYS)
#: The keys of a message under which we know what a number means.
_KNOWN_KEYS = frozenset(
    (*RECORD_KEYS, "created", "created_at", "id", "extra", "content", "parts", "tool_calls")
) | {"function_call", "annotations", "audio", "reasoning_details", "provider_specific_fields"}


class Facts(NamedTuple):
    """What a log says about one call, or one message."""

    line: int
    time: float | None = None
    usage: Json | None = None
    model: str | None = None
    id: str | None = None
    reported: Usage | None = None


class Found(NamedTuple):
    """One history in a file."""

    record: Record
    messages: Any
    facts: Facts
    #: The body that holds it.
    request: Json | None = None
    format: Format | None = None
    #: It is known to be one request as it was sent, or a whole run.
    is_call: bool = False
    is_run: bool = False
    #: The conversation that the log assigns it to, and a run's own sum of its input tokens.
    label: str = ""
    total: int | None = None


def history_in(record: Record) -> Found | None:
    """`None` for a record in no layout of ours, and for a refused request, which is not billed."""
    value = record.value
    if not isinstance(value, dict):
        return Found(record, value, Facts(record.line)) if is_history(value) else None
    if key := _run_key(value):
        model = text_under(["model_name"], [_under(value, "info", "config", "model")])
        total = record.tokens(_under(value, "info", "model_stats"), "tokens_sent")
        facts = Facts(record.line, model=model or text_under(["model"], [value]))
        return Found(record.inside(key, value[key]), value[key], facts, is_run=True, total=total)
    if not (request := request_in(value)):
        return None
    messages, facts = request[history_key_of(request) or ""], facts_of(record, value)
    facts = facts._replace(model=text_under(_MODEL_KEYS, [request]) or facts.model)
    if (value.get("error") or _response(value).get("error")) and not facts.usage:
        return None
    listed = [each for each in messages if isinstance(each, dict)] if is_history(messages) else []
    last_reply: Json = next(filter(is_reply, reversed(listed)), {})
    is_call = bool(value.get("response") or facts.usage)
    if request is value and any(map(is_reply, listed[-1:])):
        # Beside a history that ends in a reply, usage or a text may be that of the whole run.
        is_call = bool(_response(value))
    is_call &= not facts_of(record, last_reply).usage
    format = value["format"] if request is not value and value.get("format") in FORMATS else None
    label = str(value.get("conversation") or "")
    return Found(record, messages, facts, request, format, is_call, label=label)


def _run_key(value: Json) -> str | None:
    keys = {
        "history": "trajectory" in value,  # SWE-agent
        "messages": str(value.get("trajectory_format")).startswith("mini-swe-agent"),
        "traj": True,  # tau-bench
    }
    return next((key for key, fits in keys.items() if fits and is_history(value.get(key))), None)


def facts_of(record: Record, holder: Json) -> Facts:
    """Of a request line or a message. mini-swe-agent keeps a message's under `extra`."""
    extra = _under(holder, "extra")
    near = holder, extra, (response := _response(holder) or _response(extra))
    usages = (record.usage(_under(each, key)) for each in near for key in _USAGE_KEYS)
    usage = next(filter(read_usage, usages), None)
    time = next((time for each in near if (time := record.time(each)) is not None), None)
    call_id = text_under(["id", "responseId"], [response, holder if usage else {}])
    return Facts(record.line, time, usage, text_under(_MODEL_KEYS, near), call_id)


def check_plain(record: Record, message: Json) -> None:
    """A host that notes sizes or times of its own may not have sent the history as it stands."""
    for key, value in message.items() if "role" in message else ():
        if key not in _KNOWN_KEYS and _has_number(value, 3):
            cause = f"a message has figures under {key[:40]!r}, so this is no plain list"
            raise record.error(f"{cause} of messages. {EXPORT}")


def _has_number(value: Any, depth: int) -> bool:
    if isinstance(value, dict) and depth:
        return any(_has_number(each, depth - 1) for each in value.values())
    return type(value) in (int, float)


def _response(holder: Json) -> Json:
    return _under(holder, "response", "body") or _under(holder, "response")


def _under(holder: Json, *keys: str) -> Json:
    for key in keys:
        holder = inner if isinstance(inner := holder.get(key), dict) else {}
    return holder
