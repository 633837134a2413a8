"""A policy from a flag service. Requests read the last value; a thread fetches the next."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

from cachetools import LRUCache

from tokenweir._checks import require
from tokenweir._errors import InvalidOption
from tokenweir._forking import TABLES, ForkAware
from tokenweir._policy import DEFAULT_POLICY, Policy, seconds
from tokenweir._workers import Workers

_MOST_USERS, _MOST_VARIANTS = 50_000, 256
#: Past this many unanswered readings the service is stuck, and no more are queued.
_MOST_PENDING = 256

_log = logging.getLogger("tokenweir")


@dataclass(slots=True)
class _Reading:
    policy: Policy
    due: float = 0.0
    pending: Future[Any] | None = None
    is_first: bool = True
    has_failed: bool = False


class FlagPolicy(ForkAware, ABC):
    """Pass it, or `for_user(...)`, as `policy=`.

    Args:
        key: The flag. Its value is what `Policy.from_dict` takes.
        base: What the value's fields go over, and the policy until a good value has come.
        refresh: How long a user's value is used before it is read again, in the background.
        first_wait: How long a user's first request may wait for its value, so that it has the
            right variant. Once the service has been slower than that, none waits.
    """

    def __init__(
        self,
        client: Any,
        key: str,
        *,
        base: Policy = DEFAULT_POLICY,
        refresh: float | timedelta = 5,
        first_wait: float | timedelta = 0.02,
    ) -> None:
        self._check(client)
        require(isinstance(key, str), "key", "text", key)
        require(isinstance(base, Policy), "base", "a Policy", base)
        self._refresh, self._first_wait = seconds(refresh), seconds(first_wait)
        for name, value in ("refresh", self._refresh), ("first_wait", self._first_wait):
            if not isinstance(value, int | float) or not value >= 0:
                raise InvalidOption(f"{name} must be a timedelta or seconds, zero or more")
        self._client, self._key, self._base = client, key, base
        self._readings: LRUCache[str, _Reading] = LRUCache(_MOST_USERS)
        self._policies: LRUCache[Policy, Policy] = LRUCache(_MOST_VARIANTS)
        self._workers = Workers("tokenweir-flags", 4)
        self._is_slow = False
        super().__init__()

    def __call__(self) -> Policy:
        """The policy for the client's own context."""
        return self._policy("", None, {})

    def for_user(self, user: str, **attributes: Any) -> Callable[[], Policy]:
        require(isinstance(user, str), "user", "text", user)
        name = ascii((user, sorted(attributes.items())))
        return partial(self._policy, name, user, deepcopy(attributes))

    def in_child(self) -> None:
        for reading in self._readings.values():
            reading.pending = None

    @abstractmethod
    def _check(self, client: Any) -> None: ...

    @abstractmethod
    def _evaluate(self, user: str | None, attributes: Mapping[str, Any]) -> tuple[Any, str | None]:
        """The flag's value, and the variant's name. It may block or raise."""

    def _policy(self, name: str, user: str | None, attributes: Mapping[str, Any]) -> Policy:
        with TABLES:
            if (reading := self._readings.get(name)) is None:
                reading = self._readings[name] = _Reading(self._base)
            is_due = reading.pending is None and time.monotonic() >= reading.due
            if is_due and self._workers.unfinished < _MOST_PENDING:
                reading.pending = self._workers.submit(
                    partial(self._read, reading, user, attributes)
                )
            awaited = reading.pending if reading.is_first and not self._is_slow else None
            reading.is_first = False
        if awaited is not None and wait([awaited], self._first_wait).not_done:
            self._is_slow = True
        return reading.policy

    def _read(self, reading: _Reading, user: str | None, attributes: Mapping[str, Any]) -> None:
        began = time.monotonic()
        try:
            value, variant = self._evaluate(user, attributes)
            policy = Policy.from_dict(value, self._base)
            if variant is not None and "variant" not in value:
                policy = replace(policy, variant=variant)
            # Users of one variant share one object, which a window also takes in only once.
            with TABLES:
                reading.policy = self._policies.setdefault(policy, policy)
            reading.has_failed = False
        except Exception as error:
            if not reading.has_failed:
                cause = str(error) if isinstance(error, InvalidOption) else type(error).__name__
                _log.warning(
                    "the flag %a gave no policy (%.200a); the last stays", self._key, cause
                )
            reading.has_failed = True
        now = time.monotonic()
        with TABLES:
            self._is_slow = now - began > self._first_wait
            reading.due, reading.pending = now + self._refresh, None
