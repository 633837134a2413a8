"""Stops calls to a summariser that keeps failing."""

from dataclasses import dataclass
from typing import Literal

from tokenweir._policy import Policy, seconds


@dataclass(slots=True)
class Breaker:
    """
    | State     | When                                 | A call | Success | Failure            |
    |-----------|--------------------------------------|--------|---------|--------------------|
    | closed    | fewer than `max_failures` in a row   | goes   | closed  | one more in a row  |
    | open      | that many, the last within cooldown  | no     |         |                    |
    | half-open | that many, the last before it        | probes | closed  | open               |
    """

    failures: int = 0
    failed_at_ms: int = 0
    last_error: str | None = None

    def state(self, policy: Policy, now_ms: int) -> Literal["closed", "open", "half-open"]:
        if self.failures < policy.max_failures:
            return "closed"
        return "open" if self.wait_seconds(policy, now_ms) > 0 else "half-open"

    def wait_seconds(self, policy: Policy, now_ms: int) -> float:
        return seconds(policy.cooldown) - (now_ms - self.failed_at_ms) / 1000

    def fail(self, error: str, now_ms: int) -> None:
        self.failures += 1
        self.failed_at_ms = now_ms
        self.last_error = error
