"""Runs a summariser's steps on a sync or an async client. The steps themselves do no I/O."""

from collections.abc import Awaitable, Generator
from operator import attrgetter
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from tokenweir._summary import Summary

Json = dict[str, Any]
Result = TypeVar("Result")


class Call(NamedTuple):
    #: The client's method, such as `"responses.compact"`.
    method: str
    arguments: Json


#: Yields calls, and is sent each reply as plain data or is thrown the client's error.
Steps = Generator[Call, Json, Result]


def run(client: Any, steps: Steps[Summary], timeout: float) -> Summary | Awaitable[Summary]:
    """An awaitable if the client turns out to be async."""
    driver = _Driver(client, steps, monotonic() + timeout)
    outcome = driver.resume(None)
    return outcome if isinstance(outcome, Summary) else driver.finish(outcome)


class _Driver:
    def __init__(self, client: Any, steps: Steps[Summary], deadline: float) -> None:
        # The SDK's retries would each get the whole timeout. The window tries again instead.
        self._client = client.with_options(max_retries=0)
        self._steps, self._deadline = steps, deadline

    def resume(self, reply: Any) -> Summary | Awaitable[Any]:
        """Goes on until the summary is ready or a reply must be awaited."""
        while not isinstance(reply, Awaitable):
            try:
                call = self._next(reply)
            except StopIteration as stop:
                summary: Summary = stop.value
                return summary
            left = self._deadline - monotonic()
            if left <= 0:
                raise TimeoutError
            try:
                reply = attrgetter(call.method)(self._client)(**{**call.arguments, "timeout": left})
            except Exception as error:
                reply = error
        return reply

    def _next(self, reply: Any) -> Call:
        if reply is None:
            return next(self._steps)
        if isinstance(reply, Exception):
            return self._steps.throw(reply)
        # Only the fields that were on the wire, so that a block goes back as it came.
        return self._steps.send(reply.to_dict(mode="json", warnings=False))

    async def finish(self, outcome: Summary | Awaitable[Any]) -> Summary:
        while not isinstance(outcome, Summary):
            try:
                reply = await outcome
            except Exception as error:
                reply = error
            outcome = self.resume(reply)
        return outcome


def unless_refused(steps: Steps[Summary | None]) -> Steps[Summary | None]:
    """`None` if the provider refuses this way of asking, which costs nothing."""
    try:
        return (yield from steps)
    except Exception as error:
        if getattr(error, "status_code", None) in (400, 404, 413):
            return None
        raise
