"""Puts entries together into conversations, with each call once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice

from tokenweir import _core
from tokenweir.replay._layouts import Facts
from tokenweir.replay._log import NO_TIMES, History, Json, Log, Step, next_time
from tokenweir.replay._plain import Entry
from tokenweir.replay._shapes import is_reply

_BEGINS_LATE = (
    "Its first request holds replies, but extends no other request. If the agent edits its own "
    'history, give its requests one "conversation" id.'
)
#: Of the conversations that a request could continue, this many of the latest are compared.
_MOST_COMPARED = 100

_Thread = list[Entry]


def join(entries: list[Entry]) -> list[Log]:
    """The conversations, in the order of their first entries."""
    position = {entry: at for at, entry in enumerate(entries)}
    threads = [part for thread in _threads(_in_order(entries)) for part in _by_format(thread)]
    threads.sort(key=lambda thread: position[thread[0]])
    openings = Counter(_opening(entry) for entry in entries if entry.is_request)
    in_file = Counter(thread[0].file for thread in threads)
    numbers: Counter[str] = Counter()
    logs = []
    for thread in threads:
        first, name = thread[0], thread[0].file
        if in_file[name] > 1:
            numbers[name] += 1
            name = f"{name} #{numbers[name]}"
        # A request that stands alone is all there is of its conversation, so it is taken apart.
        is_alone = len(thread) == 1 and (not first.is_request or openings[_opening(first)] == 1)
        logs.append(_log(thread, name, is_alone))
    return logs


def without_copies(entries: list[Entry]) -> list[Entry]:
    kept: dict[object, Entry] = {}
    for entry in entries:
        is_known = entry.is_call and entry.facts.id
        key = entry.facts._replace(line=0, usage=None, reported=None), entry.setup, *entry.hashes
        kept.setdefault(key if is_known else entry, entry)
    return list(kept.values())


def _in_order(entries: list[Entry]) -> list[Entry]:
    """By time, else as written. The names of files say nothing, so there the shorter goes first."""
    in_file = Counter(entry.file for entry in entries)
    has_times = all(entry.facts.time is not None for entry in entries if not entry.is_run)
    return sorted(
        entries,
        key=lambda entry: (
            (has_times and entry.facts.time) or 0,
            len(entry.messages) if in_file[entry.file] == 1 else 0,
        ),
    )


def _opening(entry: Entry) -> tuple[int, ...]:
    """Of the messages up to the first reply, and that reply."""
    messages = entry.messages[len(entry.messages) - len(entry.hashes) :]
    end = next((at for at, message in enumerate(messages) if is_reply(message)), len(messages))
    return tuple(entry.hashes[: end + 1])


def _threads(entries: list[Entry]) -> list[_Thread]:
    """An entry joins a thread whose last entry it extends, or, under one label, overlaps."""
    threads: list[_Thread] = []
    #: Threads by the hash of their last entry's history.
    ends: defaultdict[int, dict[int, _Thread]] = defaultdict(dict)
    end_of: dict[int, int] = {}
    labelled: dict[str, _Thread] = {}
    for entry in entries:
        if entry.is_run:
            threads.append([entry])
            continue
        *prefixes, whole = accumulate(
            entry.hashes, lambda *two: hash(two), initial=hash(entry.label)
        )
        # A request may be sent again, but many runs have the same first one.
        repeats = [whole] if entry.is_call and any(map(is_reply, entry.messages)) else []
        found = next(filter(None, map(ends.get, [*reversed(prefixes[1:]), *repeats])), None)
        if found:
            latest = islice(reversed(found.values()), _MOST_COMPARED)
            thread = max(latest, key=lambda each: each[-1].setup == entry.setup)
        else:
            thread = labelled.get(entry.label, [])
            if not thread or set(entry.hashes).isdisjoint(thread[-1].hashes):
                threads.append(thread := [])
        if thread:
            del ends[end_of[id(thread)]][id(thread)]
        thread.append(entry)
        ends[whole][id(thread)], end_of[id(thread)] = thread, whole
        if entry.label:
            labelled[entry.label] = thread
    return threads


def _by_format(thread: _Thread) -> Iterable[_Thread]:
    """A conversation that moves to another API goes on there as one of its own."""
    # The longest request shows the format best.
    likeliest = max(thread, key=lambda entry: len(entry.messages)).format
    parts: defaultdict[str, _Thread] = defaultdict(list)
    for entry in thread:
        if entry.is_format_guessed:
            entry.format = likeliest
        parts[entry.format].append(entry)
    return parts.values()


def _log(thread: _Thread, name: str, is_alone: bool) -> Log:
    format = thread[0].format
    steps: list[Step] = []
    history, time, has_times, is_unrolled = History.of(), 0.0, False, False
    for entry, following in zip(thread, [*thread[1:], None], strict=True):
        shared = _shared_length(history, entry.messages)
        history = History(history.items, shared).plus(entry.messages[shared:])
        if entry.is_call or not (is_alone or any(map(is_reply, entry.messages[-1:]))):
            reply = _reply_at(following.messages, history.length) if following else []
            calls = [(history.length, entry.facts, reply)]
        else:
            calls = list(_unrolled(entry, after=steps[-1].history.length if steps else 0))
            is_unrolled = True
        for length, facts, reply in calls:
            time, has_times = next_time(time, facts.time), has_times or facts.time is not None
            parameters = entry.parameters
            if facts.model and facts.model != entry.facts.model:
                parameters = {**parameters, _core.model_key(format): facts.model}
            # Mocks and redacted logs give many responses one id.
            end = length - len(entry.messages) + len(entry.hashes)
            last = entry.hashes[max(end - 1, 0) : end]
            call_id = facts.id and f"{facts.id}:{hash((facts.time, entry.setup, length, *last))}"
            call = History(history.items, length), facts.usage, reply, facts.line, call_id
            steps.append(Step(time, format, parameters, *call, facts.reported))
    notes = [note for entry in thread for note in entry.notes] + [NO_TIMES] * (not has_times)
    if steps and any(map(is_reply, steps[0].history.messages())) and not is_unrolled:
        notes.append(_BEGINS_LATE)
    kind = "run" if thread[0].is_run else "messages" if is_unrolled else "requests"
    return Log(name, kind, steps, notes=tuple(notes), total=thread[0].total)


def _shared_length(history: History, messages: list[Json]) -> int:
    most = min(history.length, len(messages))
    items = history.items
    return next(
        (at for at in range(most) if items[at] is not messages[at] and items[at] != messages[at]),
        most,
    )


def _reply_at(messages: list[Json], start: int) -> list[Json]:
    stop = start
    while stop < len(messages) and is_reply(messages[stop]):
        stop += 1
    return messages[start:stop]


def _unrolled(entry: Entry, after: int) -> Iterator[tuple[int, Facts, list[Json]]]:
    """The calls that led to a history: one before each reply, and one after the last input."""
    messages, about = entry.messages, entry.message_facts

    def is_next_call(at: int) -> bool:
        """Two replies in a row are two calls if each has usage of its own."""
        one, other = about[at - 1 : at + 1]
        return bool(one.usage and other.usage and (one.id, one.usage) != (other.id, other.usage))

    def is_same_reply(at: int) -> bool:
        return at < len(messages) and is_reply(messages[at]) and not is_next_call(at)

    for end in range(after + 1, len(messages) + 1):
        if is_reply(messages[end - 1]) and (end == len(messages) or not is_next_call(end)):
            continue
        stop = end + (end < len(messages) and is_reply(messages[end]))
        while stop > end and is_same_reply(stop):
            stop += 1
        reply = messages[end:stop]
        if reply or end == len(messages):
            ours = about[end : end + len(reply)]
            facts = next((each for each in ours if each.usage), ours[0] if ours else entry.facts)
            times = [about[end - 1].time, facts.time, entry.facts.time if after else None]
            time = next((time for time in times if time is not None), None)
            yield end, facts._replace(time=time, line=about[end - 1].line), reply
