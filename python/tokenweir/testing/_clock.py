"""A clock that moves only when told to."""


class FakeClock:
    """Pass the same one as `clock=` to the window and to the provider."""

    def __init__(self, now: float = 1_800_000_000.0) -> None:
        self.now = now

    def __call__(self) -> float:
        return self.now

    def advance(self, seconds: float = 0, *, minutes: float = 0) -> None:
        self.now += seconds + 60 * minutes
