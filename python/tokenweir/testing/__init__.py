"""A strict fake provider, for testing an agent offline with or without the real SDKs."""

from tokenweir.testing._agent import Agent
from tokenweir.testing._clock import FakeClock
from tokenweir.testing._exchange import Call, Fault, ProviderError, Received, Reply
from tokenweir.testing._provider import FakeProvider

__all__ = [
    "Agent",
    "Call",
    "FakeClock",
    "FakeProvider",
    "Fault",
    "ProviderError",
    "Received",
    "Reply",
]
