"""Turns the histories of request lines, captures, message lists and runs into entries to join."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tokenweir import _core
from tokenweir._checks import Format
from tokenweir._errors import InvalidRequest
from tokenweir.replay import _har
from tokenweir.replay._layouts import RECORD_KEYS, Facts, Found, check_plain, facts_of, history_in
from tokenweir.replay._log import HISTORY_KEYS, Json
from tokenweir.replay._records import Record
from tokenweir.replay._shapes import format_of, history_key_of, is_message, is_reply, is_setup


@dataclass(slots=True, eq=False)
class Entry:
    """One history in a file. Which calls it stands for can depend on the other entries."""

    file: str
    format: Format
    is_format_guessed: bool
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
    total: int | None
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
        if messages := [record for record in records if is_message(record.value)]:
            if others := [record for record in records if not is_message(record.value)]:
                raise others[0].error('expected a message, with a known "role" and its content')
            first, values = messages[0]._replace(path=""), [each.value for each in messages]
            return [self._entry(Found(first, values, Facts(first.line)), messages)], []

        entries: list[Entry] = []
        unused = []
        for record in records:
            if (traffic := _har.entries(record)) is not None:
                entries += map(self._entry, filter(None, map(_har.call_in, traffic)))
            elif found := history_in(record):
                entries.append(self._entry(found))
            else:
                unused.append(record)
        for entry in entries if len(entries) > 1 else ():
            entry.is_call |= entry.is_request
        return entries, unused

    def _entry(self, found: Found, records: Sequence[Record] = ()) -> Entry:
        """`records` has one for each message, or none."""
        record, messages, facts, request = found[:4]
        key = history_key_of(request)
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        messages = record.objects({key or "messages": messages}, key or "messages")
        records = records or [record] * len(messages)
        about = [] if found.is_call else list(map(facts_of, records, messages))
        for place, message in zip(records, messages, strict=True):
            if not (found.is_call or found.is_run):
                check_plain(place, message)
        model = facts.model or next((each.model for each in about if each.model), None)
        given = self._format or found.format
        format, is_guess = (
            (given, False) if given else format_of(messages, request, model, facts.usage)
        )
        if key and _core.history_key(format) != key:
            raise record.error(
                f'"{_core.history_key(format)}" is missing, so this is no {format} request'
            )

        is_run = found.is_run or any(each.usage for each in about)
        if is_run:
            # What follows the last reply was never sent.
            ends = [at + 1 for at, message in enumerate(messages) if is_reply(message)]
            messages = messages[: max(ends, default=len(messages))]
        if not request or is_run:
            messages = list(map(_as_sent, messages))

        ours = (*HISTORY_KEYS, *RECORD_KEYS)
        parameters = {name: value for name, value in (request or {}).items() if name not in ours}
        if model:
            parameters.setdefault(_core.model_key(format), model)
        record.maybe(parameters, _core.model_key(format), str)
        hashes = list(_hashes(format, messages, records))
        head = next((at for at, each in enumerate(messages) if not is_setup(each)), len(messages))
        return Entry(
            file=record.file,
            format=format,
            is_format_guessed=is_guess,
            parameters=parameters,
            messages=list(map(self._shared, hashes, messages)),
            facts=facts,
            message_facts=about,
            is_run=is_run,
            is_call=found.is_call,
            label=found.label,
            setup=hash((*hashes[:head], str(parameters))),
            hashes=hashes[head:],
            total=found.total,
        )

    def _shared(self, key: int, message: Json) -> Json:
        if self._messages.get(key) != message:
            self._messages[key] = message
        return self._messages[key]


def _hashes(format: Format, messages: list[Json], records: Sequence[Record]) -> Iterator[int]:
    """Of what each message says, so that a moved cache marker makes no difference."""
    for at, message in enumerate(messages):
        try:
            yield hash(tuple(_core.transcript(format, [message])[0]))
        except InvalidRequest as error:
            raise records[at].error(f"{_core.history_key(format)}[{at}]: {error}") from None


def _as_sent(message: Json) -> Json:
    sent = {k: v for k, v in message.items() if k not in (*RECORD_KEYS, "model", "extra")}
    # SWE-agent writes a list of one.
    if isinstance(ids := sent.pop("tool_call_ids", None), list) and ids:
        sent.setdefault("tool_call_id", ids[0])
    return sent
