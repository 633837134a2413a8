"""`WindowPool`: a window for each of many conversations."""

import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import lru_cache, partial
from typing import Any, TypedDict, Unpack

from tokenweir import _core
from tokenweir._checks import (
    BodyLike,
    Format,
    as_request,
    checked_duration,
    checked_size,
    read_body,
    require,
)
from tokenweir._engine.engine import Choices
from tokenweir._engine.flow import arun, run
from tokenweir._engine.window import ContextWindow
from tokenweir._errors import InvalidOption
from tokenweir._events import Event, Plan, announce
from tokenweir._policy import Policy
from tokenweir._summary import Summarizer
from tokenweir.pool._call import Call
from tokenweir.pool._deadline import TimedStore
from tokenweir.pool._finding import Finder
from tokenweir.pool._live import LiveWindows
from tokenweir.pool._observing import Observer, tell_both
from tokenweir.pool._options import WindowOptions
from tokenweir.pool._parts import Caller, PoolParts
from tokenweir.pool._storing import StoreAccess
from tokenweir.pool._warming import Warmer
from tokenweir.pool._window import window_of
from tokenweir.stores import MemoryStore, Store

#: A route outlasts its windows, or each of them would pay for its lessons again.
_FEWEST_ROUTES = 1000


class CallOptions(TypedDict, total=False):
    #: What `Call.state` returned, for a host that keeps state itself.
    state: Mapping[str, Any] | None
    #: These stand in for the pool's own. Each source of a conversation has its own window.
    policy: Policy | Callable[[], Policy]
    summarizer: Summarizer | None
    source: str
    #: A hash of whoever pays. Each has windows, limits and totals of its own. A request without an
    #: id that holds all of another credential's last one goes on from its edits.
    credential: str


class WindowPool:
    """Finds each request's window, by id or by content. It is safe under threads, asyncio and fork.

    Args:
        store: Where workers share state. Without one, state stays in this process.
        max_windows: Past this many, the window used longest ago is evicted. Its decisions stay.
        max_bytes: The same, for the size of the messages that the windows keep alive.
        store_timeout: The longest that a request waits for the store to answer.
        on_plan: Called with each plan.
        telemetry: Is told of events and figures, as OpenTelemetry's `Telemetry` is.
        options: Those of `ContextWindow`.
    """

    def __init__(
        self,
        store: Store | None = None,
        *,
        max_windows: int = 10_000,
        max_bytes: int = 1 << 30,
        store_timeout: float | timedelta = 0.5,
        on_plan: Callable[[Plan], object] | None = None,
        telemetry: Observer | None = None,
        **options: Unpack[WindowOptions],
    ) -> None:
        require(store is None or isinstance(store, Store), "store", "a Store", store)
        if unknown := options.keys() - WindowOptions.__optional_keys__:
            raise InvalidOption(f"a pool has no option {min(unknown)!r}")
        # It also shows a bad option now, not on the first request.
        sample = ContextWindow("anthropic", **options)
        self._source: str = options.pop("source", "main")
        self._choices = Choices(sample.policy, sample.summarizer)
        require(on_plan is None or callable(on_plan), "on_plan", "callable", on_plan)
        if telemetry is not None:
            require(isinstance(telemetry, Observer), "telemetry", "a Telemetry", telemetry)
            options["on_event"] = partial(tell_both, telemetry, sample.on_event)
        timeout = checked_duration("store_timeout", store_timeout)
        timed = TimedStore(MemoryStore() if store is None else store, timeout)
        self._live = LiveWindows(
            checked_size("max_windows", max_windows), checked_size("max_bytes", max_bytes)
        )
        self._bodies = _core.BodyReader()
        routes = lru_cache(max(max_windows, _FEWEST_ROUTES))(
            lambda _credential, _model: _core.Route()
        )
        warmer = Warmer(options.get("clock", time.time))
        self._parts = PoolParts(
            self._live, timed, store is not None, dict(options), on_plan, telemetry, routes, warmer
        )

    @property
    def size(self) -> int:
        """How many windows are live."""
        return len(self._live.entries)

    def prepare(
        self,
        format: Format,
        request: Mapping[str, Any],
        conversation: str | None = None,
        **options: Unpack[CallOptions],
    ) -> Call:
        """As `ContextWindow.prepare`. Without a `conversation` id, the content decides."""
        return run(self.call(format, request, conversation, options).preparing())

    async def aprepare(
        self,
        format: Format,
        request: Mapping[str, Any],
        conversation: str | None = None,
        **options: Unpack[CallOptions],
    ) -> Call:
        return await arun(self.call(format, request, conversation, options).preparing())

    def prepare_json(
        self,
        format: Format,
        body: BodyLike,
        conversation: str | None = None,
        *,
        model: str | None = None,
        **options: Unpack[CallOptions],
    ) -> Call:
        """As `ContextWindow.prepare_json`."""
        request = read_body(self._bodies, format, body, model)
        return run(self.call(format, request, conversation, options).preparing())

    async def aprepare_json(
        self,
        format: Format,
        body: BodyLike,
        conversation: str | None = None,
        *,
        model: str | None = None,
        **options: Unpack[CallOptions],
    ) -> Call:
        request = read_body(self._bodies, format, body, model)
        return await arun(self.call(format, request, conversation, options).preparing())

    def compact(
        self,
        format: Format,
        request: Mapping[str, Any],
        conversation: str | None = None,
        *,
        focus: str | None = None,
        **options: Unpack[CallOptions],
    ) -> Call:
        """As `ContextWindow.compact`."""
        return run(self.call(format, request, conversation, options).compacting(focus))

    async def acompact(
        self,
        format: Format,
        request: Mapping[str, Any],
        conversation: str | None = None,
        *,
        focus: str | None = None,
        **options: Unpack[CallOptions],
    ) -> Call:
        return await arun(self.call(format, request, conversation, options).compacting(focus))

    def find(
        self,
        format: Format,
        request: Mapping[str, Any] | None = None,
        conversation: str | None = None,
        *,
        source: str | None = None,
        credential: str | None = None,
    ) -> ContextWindow | None:
        """The window to recall from. It decides nothing and does not ask the store.

        With `request`, which holds the originals, it works in any process and is never `None`.
        """
        caller = self._caller(format, conversation, source, credential)
        if request is not None:
            finder = Finder(StoreAccess(self._parts), caller)
            return finder.window_to_read(as_request(request), conversation)
        entry = self._live.get(caller.key_of(conversation))
        return window_of(self._parts, entry) if entry else None

    def forget(
        self,
        format: Format,
        conversation: str,
        *,
        source: str | None = None,
        credential: str | None = None,
    ) -> None:
        """Deletes a conversation's window and its stored state, for every worker.

        `conversation` is its id, or `Call.conversation`. A store's error is raised.
        """
        caller = self._caller(format, conversation, source, credential)
        require(conversation is not None, "conversation", "text", conversation)
        for key in self._parts.keys_to_forget(caller, conversation):
            self._parts.forget(key)

    def announce(self, event: Event) -> None:
        """Tells the log, `on_event` and telemetry of an event that belongs to no window."""
        announce([event], self._parts.window_options.get("on_event"))

    def call(
        self,
        format: Format,
        request: Mapping[str, Any] | _core.Body,
        conversation: str | None,
        options: CallOptions,
    ) -> Call:
        """One that has no plan yet, for a host that runs its flows."""
        choices = self._choices
        if options:
            if unknown := options.keys() - CallOptions.__optional_keys__:
                raise InvalidOption(f"a call has no option {min(unknown)!r}")
            summarizer = options.get("summarizer", choices.summarizer)
            is_valid = summarizer is None or callable(summarizer)
            require(is_valid, "summarizer", "callable", summarizer)
            choices = Choices(options.get("policy", choices.policy), summarizer)
        source, credential = options.get("source"), options.get("credential")
        caller = self._caller(format, conversation, source, credential)
        given = request if isinstance(request, _core.Body) else as_request(request)
        return Call(self._parts, caller, given, conversation, options.get("state"), choices)

    def _caller(
        self, format: Format, conversation: object, source: str | None, credential: str | None
    ) -> Caller:
        require(isinstance(format, str), "format", "text", format)
        require(isinstance(source, str | None), "source", "text", source)
        require(isinstance(credential, str | None), "credential", "text", credential)
        if conversation is not None and not (isinstance(conversation, str) and conversation):
            # An empty id is a missing one, and would join every conversation that lacks it.
            kind = "empty" if conversation == "" else type(conversation).__name__
            raise InvalidOption(f"conversation must be some text or None, not {kind}")
        return Caller(format, self._source if source is None else source, credential)
