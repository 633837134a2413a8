"""The general reader: request bodies, lists of messages and saved runs, in JSON of any layout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tokenweir import _core
from tokenweir._checks import Format
from tokenweir._errors import InvalidRequest
from tokenweir.replay import _shapes
from tokenweir.replay._log import FORMATS, HISTORY_KEYS, Json, read_usage
from tokenweir.replay._records import Record
from tokenweir.replay._shapes import Place, is_reply, is_setup, objects_within, text_under

_USAGE_KEYS = ("usage", "usageMetadata", "usage_metadata")
_MODEL_KEYS = ("model", "modelId", "modelVersion", "model_name", "model_id")
#: What a log adds to a request or a message.
_RECORD_KEYS = ("timestamp", "time", "response", "conversation", *_USAGE_KEYS)


class Facts(NamedTuple):
    """What a log says about one call, or one message."""

    line: int
    time: float | None = None
    usage: Json | None = None
    model: str | None = None
    id: str | None = None


@dataclass(slots=True, eq=False)
class Entry:
    """One history in a file. Which calls it stands for can depend on the other entries."""

    file: str
    format: Format
    parameters: Json
    messages: list[Json]
    facts: Facts
    #: One for each message, unless it is known to be one call.
    message_facts: Sequence[Facts]
    #: A whole run, which no other entry continues.
    is_run: bool
    #: It is known to be one request as it was sent.
    is_call: bool
    #: The conversation that the log assigns it to.
    label: str
    #: Hashes of the parameters and instructions, and of each other message.
    setup: int
    hashes: list[int]
    notes: tuple[str, ...] = ()

    @property
    def is_request(self) -> bool:
        """It could be sent as it is."""
        is_answered = any(map(is_reply, self.messages[-1:]))
        return _core.model_key(self.format) in self.parameters and not (self.is_run or is_answered)


class PlainReader:
    def __init__(self, format: Format | None) -> None:
        self._format = format
        #: A log of requests repeats each message many times, and one copy is kept.
        self._messages: dict[int, Json] = {}

    def read(self, records: list[Record]) -> tuple[list[Entry], list[Record]]:
        """The entries, and the records that hold no call that was answered."""
        if messages := [record for record in records if _shapes.is_message(record.value)]:
            if others := [record for record in records if not _shapes.is_message(record.value)]:
                raise others[0].error("expected a message")
            place = Place(messages[0]._replace(path=""), [record.value for record in messages])
            return [self._entry(place, messages)], []

        entries: list[Entry] = []
        unused = []
        for record in records:
            places = [place for place in _shapes.histories(record) if not _has_failed(place)]
            entries += (self._entry(place, ()) for place in places)
            if not places:
                unused.append(record)
        for entry in entries if len(entries) > 1 else ():
            entry.is_call |= entry.is_request
        return entries, unused

    def _entry(self, place: Place, records: Sequence[Record]) -> Entry:
        """`records` has one for each message, or none."""
        try:
            return self._read_entry(place, records)
        except InvalidRequest as error:
            raise place.record.error(str(error)) from None

    def _read_entry(self, place: Place, records: Sequence[Record]) -> Entry:
        record, key, holders = place.record, place.key, place.holders
        messages = place.messages
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        messages = record.objects({key or "messages": messages}, key or "messages")
        is_body = key in HISTORY_KEYS
        request = holders[0] if is_body else {}

        facts = _facts(record, holders)
        is_sent = is_body or key.endswith("messages")
        is_call = is_sent and _is_answered(place, messages, facts)
        records = records or [record] * len(messages)
        about = [] if is_call else list(map(_facts, records, ([each] for each in messages)))
        model = facts.model or next((each.model for each in about if each.model), None)
        model = model or text_under(_MODEL_KEYS, objects_within([*holders, *place.shared]))
        named = text_under(["format"], holders[1:])
        format = self._format or (named if named in FORMATS else None)
        format = format or _shapes.format_of(messages, request or None, model, facts.usage)
        if is_body and _core.history_key(format) != key:
            raise record.error(
                f'"{_core.history_key(format)}" is missing, so this is no {format} request'
            )

        is_run = any(each.usage for each in about) or (bool(holders) and not is_sent)
        if is_run:
            # What follows the last reply was never sent.
            ends = [at + 1 for at, message in enumerate(messages) if is_reply(message)]
            messages = messages[: max(ends, default=len(messages))]
        if not is_body or is_run:
            messages = list(map(_as_sent, messages))

        ours = (*HISTORY_KEYS, *_RECORD_KEYS)
        parameters = {name: value for name, value in request.items() if name not in ours}
        if model:
            parameters.setdefault(_core.model_key(format), model)
        record.maybe(parameters, _core.model_key(format), str)
        label = next((str(each["conversation"]) for each in holders if "conversation" in each), "")
        hashes = list(_hashes(format, messages, records))
        head = next((at for at, each in enumerate(messages) if not is_setup(each)), len(messages))
        return Entry(
            file=record.file,
            format=format,
            parameters=parameters,
            messages=list(map(self._shared, hashes, messages)),
            facts=facts,
            message_facts=about,
            is_run=is_run,
            is_call=is_call,
            label=label,
            setup=hash((*hashes[:head], str(parameters))),
            hashes=hashes[head:],
        )

    def _shared(self, key: int, message: Json) -> Json:
        if self._messages.get(key) != message:
            self._messages[key] = message
        return self._messages[key]


def _is_answered(place: Place, messages: list[Json], facts: Facts) -> bool:
    """Whether a response or usage is that of one call, and not the outcome of a whole run."""
    last_reply = next(filter(is_reply, reversed(messages)), None)
    if last_reply and _facts(place.record, [last_reply]).usage:
        return False
    responses = [each["response"] for each in place.holders if each.get("response")]
    if len(place.holders) > 1 or not any(map(is_reply, messages[-1:])):
        return bool(responses or facts.usage)
    return any(isinstance(each, dict) for each in responses)


def _has_failed(place: Place) -> bool:
    """A refused request is not billed."""
    outer = place.holders[1:]
    responses = [each["response"] for each in outer if isinstance(each.get("response"), dict)]
    has_error = any(each.get("error") for each in (*outer, *responses))
    return has_error and place.key in HISTORY_KEYS and not _facts(place.record, outer).usage


def _facts(record: Record, holders: Sequence[Json]) -> Facts:
    """The object that holds usage is the response, and says the most."""
    usage, response = None, []
    for inner in objects_within(holders):
        if usage := _usage(record, inner):
            response = [inner]
            break
    responses = [each["response"] for each in holders if isinstance(each.get("response"), dict)]
    near = [*holders, *response, *responses]
    time = next((time for each in near if (time := record.time(each)) is not None), None)
    call_id = text_under(["id", "responseId"], [*responses, *response])
    return Facts(record.line, time, usage, text_under(_MODEL_KEYS, near), call_id)


def _usage(record: Record, holder: Json) -> Json | None:
    for key in _USAGE_KEYS:
        usage = record.usage(holder[key]) if isinstance(holder.get(key), dict) else None
        if read_usage(usage):
            return usage
    return None


def _hashes(format: Format, messages: list[Json], records: Sequence[Record]) -> Iterator[int]:
    """Of what each message says, so that a moved cache marker makes no difference."""
    for at, message in enumerate(messages):
        try:
            yield hash(tuple(_core.transcript(format, [message])[0]))
        except InvalidRequest as error:
            raise records[at].error(f"{_core.history_key(format)}[{at}]: {error}") from None


def _as_sent(message: Json) -> Json:
    sent = {k: v for k, v in message.items() if k not in (*_RECORD_KEYS, "model", "extra")}
    # SWE-agent writes a list of one.
    if isinstance(ids := sent.pop("tool_call_ids", None), list) and ids:
        sent.setdefault("tool_call_id", ids[0])
    return sent
