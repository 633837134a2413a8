"""Carries a framework's messages to a window and back, converting only what is new."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any, NamedTuple, Self

from tokenweir import _core
from tokenweir._checks import Format
from tokenweir._engine.window import ContextWindow
from tokenweir._errors import InvalidOption, InvalidRequest, TokenweirError
from tokenweir._events import Plan
from tokenweir._sdks.arguments import merged_headers
from tokenweir.integrations import _wire
from tokenweir.integrations._wire import ANTHROPIC, Json, Revision, Turn
from tokenweir.pool import WindowPool

#: A mirror is found by any of its last few pairs of messages, as hosts rewrite the newest ones.
_REMEMBERED = 6
#: How far back from the end of a history the search for one goes.
_SEARCHED, _SEARCHED_BY_ADDRESS = 512, 12

#: Tells a window that `thinking.block_binding` cannot be sent, so it removes stale thinking.
THINKING_OFF = {"type": "disabled"}

_Key = tuple[str, int | None, int | None]


@dataclass(frozen=True, slots=True)
class Dialect:
    """A framework's kind of message."""

    #: A message's turns, and whether it also holds something that must outlast a summary.
    describe: Callable[[Any], tuple[list[Turn], bool]]
    #: A copy of a message, given a revision for each turn or `None` for one that is left out.
    revise: Callable[[Any, list[Revision | None]], Any | None]
    #: A message with this role, `user` or `assistant`, and this text.
    plain: Callable[[str, str], Any]
    #: Attributes of messages and their parts that no model sees.
    ignored: tuple[str, ...] = ()


class Bridge:
    """A pool of windows, and mirrors to lend to requests. It is safe to share between threads.

    A request gets the mirror that last held its history. That is only a cache: with the wrong one,
    or a new one, more is converted.
    """

    def __init__(self, dialect: Dialect, options: Mapping[str, Any]) -> None:
        # Its signed block would have to reach Anthropic as it is, and no dialect can promise that.
        if str(getattr(options.get("summarizer"), "profile", "")).startswith("anthropic-"):
            raise InvalidOption("an adapter cannot use Anthropic's compaction; use ModelSummarizer")
        self.dialect = dialect
        self.pool = WindowPool(**options)
        self._fingerprint = _core.Mirror(dialect.ignored).fingerprint
        # Each step on these is atomic, and popping a mirror from `_idle` is what claims it.
        self._idle: OrderedDict[_core.Mirror, list[_Key]] = OrderedDict()
        self._index: dict[_Key, _core.Mirror] = {}
        self._system: Json = {}

    def system_message(self, message: Json) -> Json:
        """The last request's object if it says the same, which spares the window a search."""
        last = self._system
        if message == last:
            return last
        self._system = message
        return message

    def take(self, format: Format, messages: list[Any]) -> _core.Mirror:
        # Addresses cost least, and serve the hosts that keep their objects.
        for mark, count in (id, _SEARCHED_BY_ADDRESS), (self._fingerprint, _SEARCHED):
            marks = map(mark, islice(reversed(messages), count))
            # The mirror's own walk meets the same fault, and names its place.
            with suppress(InvalidRequest):
                for later, earlier in pairwise(marks):
                    mirror = self._index.get((format, earlier, later))
                    if mirror is not None and (keys := self._idle.pop(mirror, None)) is not None:
                        self._forget(mirror, keys)
                        return mirror
        return _core.Mirror(self.dialect.ignored)

    def give_back(self, format: Format, mirror: _core.Mirror, messages: list[Any]) -> None:
        pairs = pairwise(mirror.last_fingerprints(_REMEMBERED))
        keys: list[_Key] = [(format, earlier, later) for earlier, later in pairs]
        if not keys or len(messages) < 2:
            return
        keys.append((format, id(messages[-2]), id(messages[-1])))
        for key in keys:
            self._index[key] = mirror
        self._idle[mirror] = keys
        # The pool's bounds on memory hold for the mirrors too.
        with suppress(KeyError):
            while len(self._idle) > self.pool.size:
                self._forget(*self._idle.popitem(last=False))

    def _forget(self, mirror: _core.Mirror, keys: list[_Key]) -> None:
        for key in keys:
            if self._index.get(key) is mirror:
                self._index.pop(key, None)


class Additions(NamedTuple):
    """What Anthropic needs besides the messages, to accept an edited request."""

    body: Json
    betas: list[str]

    def headers(self, given: Mapping[str, Any] | None) -> dict[str, Any]:
        return merged_headers(given, {"anthropic-beta": ",".join(self.betas)})


class Crossing:
    """One request: `request` is what a window gets, and `messages` what the host then sends.

    `system` and `parameters` are only counted; the host sends its own. `takes_betas` says that
    the host can pass Anthropic's own parameters and headers on.
    """

    __slots__ = ("_bridge", "_head", "_hosts", "_mirror", "_takes_betas", "format", "request")

    def __init__(
        self,
        bridge: Bridge,
        format: Format,
        hosts: list[Any],
        system: list[Json],
        parameters: Json,
        takes_betas: bool = True,
    ) -> None:
        self._bridge, self.format, self._hosts = bridge, format, hosts
        self._takes_betas = takes_betas
        self._mirror = bridge.take(format, hosts)
        wire = self._mirror.sync(hosts, self._convert)
        #: How many more messages the mirror has before the window's first; below zero, fewer.
        self._head = 0
        if format != ANTHROPIC:
            if system:
                wire.insert(0, bridge.system_message(_wire.message(format, ("system", system))))
                self._head = -1
        else:
            while wire and wire[0]["role"] == "system":
                system = system + wire.pop(0)["content"]
                self._head += 1
            if system:
                parameters["system"] = system
            if not takes_betas:
                parameters["thinking"] = THINKING_OFF
        parameters["messages"] = wire
        self.request = parameters

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bridge.give_back(self.format, self._mirror, self._hosts)

    def messages(self, plan: Plan) -> list[Any]:
        """The host's own list, if the plan changes nothing in it."""
        if plan.origins is None:
            return self._hosts
        sent = plan.request["messages"]
        return self._mirror.restore(sent, plan.origins, self._head, self._revise, self._introduce)

    def additions(self, plan: Plan) -> Additions | None:
        # `request` has no headers of its own, and every addition comes with a beta.
        headers = plan.request.get("extra_headers")
        if headers is None:
            return None
        body = dict(plan.request.get("extra_body") or {})
        if "block_binding" in (plan.request.get("thinking") or ()):
            body["thinking"] = plan.request["thinking"]
        if self._takes_betas:
            return Additions(body, headers["anthropic-beta"].split(","))
        if body:
            raise InvalidOption("Policy.clear_on_server needs a model that calls Anthropic's API")
        return None

    def _convert(self, host: Any) -> tuple[list[Json], bool]:
        try:
            turns, lasting = self._bridge.dialect.describe(host)
            return [_wire.message(self.format, turn) for turn in turns], lasting
        except (AttributeError, LookupError, TypeError) as error:
            at = next((at for at, each in enumerate(self._hosts) if each is host), "")
            raise InvalidRequest(f"messages[{at}]", f"is malformed ({error!r})") from error

    def _revise(self, host: Any, wire: Sequence[Json], sent: Sequence[Json | None]) -> Any | None:
        pairs = zip(wire, sent, strict=True)
        revisions = [None if new is None else _wire.revision(old, new) for old, new in pairs]
        return self._bridge.dialect.revise(host, revisions)

    def _introduce(self, sent: Json) -> Any:
        return self._bridge.dialect.plain(sent["role"], _wire.summary_text(sent))


class Direct(NamedTuple):
    """Stands in for a `Crossing` where the host's messages are in a wire format already."""

    format: Format
    request: Json

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def messages(self, plan: Plan) -> list[Any]:
        messages: list[Any] = plan.request["messages" if "messages" in self.request else "input"]
        return messages

    def additions(self, plan: Plan) -> None:
        return None


def recall(window: ContextWindow | None, ref: str, offset: int) -> tuple[str, bool]:
    """A page of an original, or what to tell the model instead; and whether it was found."""
    if window is None:
        return "this conversation holds nothing to recall", False
    try:
        return window.recall_page(ref, offset), True
    except TokenweirError as error:
        return str(error), False
