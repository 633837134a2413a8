"""Corrects local counts by the usage that the provider reports.

    tokens = reported + ratio * (local now - local when it was reported)

The ratio is 1 where we have the model's vocabulary. What the two figures differ by is a constant,
such as a system prompt that we were not shown, so it outlives clearing and compaction.
"""

from dataclasses import dataclass

from tokenweir._events import Measured

#: A figure is suspect when it is off by both this factor and this many tokens.
_SUSPECT_FACTOR = 1.5
_SUSPECT_TOKENS = 500
#: Ratios outside this range come from something hidden, not from a vocabulary.
_RATIOS = (0.3, 3.5)
#: The first figure may include a hidden constant, so it weighs at most this many tokens.
_FIRST_WEIGHT = 1000
#: Below this size, framing that we do not know would pass for a ratio.
_SMALLEST_FIRST = 200
_SMALLEST_STEP = 32
#: Older steps fade once this many tokens have been seen.
_MEMORY = 200_000


@dataclass(slots=True)
class Gauge:
    """All fields are integers or text, so that state survives any JSON store exactly."""

    #: The tokenizer that the local figures came from.
    tokenizer: str = ""
    learns_ratio: bool = False
    #: The last trusted figure, and the request that it measured.
    reported: int = 0
    local: int = 0
    guesses: int = 0
    #: How much of the difference came with those guesses, and how many the request now has.
    guessed_off: int = 0
    guesses_now: int = 0
    #: The figure came from a refusal, and the difference is taken to grow with the text.
    stretched: bool = False
    #: Sums of steps, which give the ratio.
    steps_reported: int = 20
    steps_local: int = 20
    #: By how much the last suspect figure was off. A second one like it is believed.
    doubt: int = 0
    #: `local` is from version 1 of the state, which did not size reasoning by its seal.
    lacks_seals: bool = False

    @property
    def ratio(self) -> float:
        return self.steps_reported / self.steps_local

    def tokens(self, local: int) -> int:
        ratio = self.steps_reported / self.steps_local
        # A count that was too high was so because of the text, and shrinks with it.
        if self.stretched or (local < self.local and self.reported < self.local * ratio):
            return local * self.reported // self.local
        tokens = self.reported + round((local - self.local) * ratio)
        if self.guesses_now < self.guesses:
            # What a remote file turned out to cost goes when the file does.
            tokens -= self.guessed_off * (self.guesses - self.guesses_now) // self.guesses
        return tokens

    def to_local(self, tokens: float) -> int:
        """A difference in tokens, in local ones."""
        slope = self.reported / self.local if self.stretched else self.ratio
        return int(tokens / slope)

    def add_seals(self, local: int, *, is_estimate: bool) -> None:
        """The reported figure has sealed reasoning already, so the new count must not add it."""
        if is_estimate and not self.stretched:
            self.local = max(self.local, min(local, int(self.reported / self.ratio)))
        self.lacks_seals = False

    def forget_anchor(self) -> None:
        self.anchor(0, Measured(0, 0))

    def anchor(self, reported: int, measured: Measured, *, stretched: bool = False) -> None:
        self.reported, (self.local, self.guesses) = reported, measured
        self.stretched, self.doubt, self.guessed_off = stretched and self.local > 0, 0, 0

    def observe(self, reported: int, measured: Measured, limit: int) -> str | None:
        """Anchors on `reported`, or returns why it is not to be trusted."""
        self.guesses_now = measured.guesses
        expected = self.tokens(measured.local)
        anchored = self.reported > 0 and not self.stretched
        off = reported - expected
        if reported == 0:
            return "zero"
        if anchored and reported == self.reported and abs(off) > _SMALLEST_STEP:
            return "stale"
        if reported > limit and reported > expected * _SUSPECT_FACTOR:
            return "above_limit"
        if abs(off) > _SUSPECT_TOKENS and measured.guesses == self.guesses:
            too_high = anchored and reported > expected * _SUSPECT_FACTOR
            slack = _SUSPECT_FACTOR if anchored or not self.learns_ratio else 1 / _RATIOS[0]
            # A running total is off by one more prompt each time, so it never agrees with itself.
            confirmed = abs(off - self.doubt) < min(abs(off) / 5, expected / 2)
            if (too_high or reported * slack < expected) and not confirmed:
                self.doubt = off
                return "too_high" if too_high else "too_low"
        if self.learns_ratio and not self.stretched and measured.guesses == self.guesses:
            self._learn(reported - self.reported, measured.local - self.local, first=not anchored)
        guessed_off = self.guessed_off * min(measured.guesses, self.guesses) // max(self.guesses, 1)
        guessed_off += max(off, 0) if measured.guesses > self.guesses >= 0 else 0
        self.anchor(reported, measured)
        self.guessed_off = min(guessed_off, max(reported - round(measured.local * self.ratio), 0))
        return None

    def _learn(self, reported: int, local: int, *, first: bool) -> None:
        if (
            local < (_SMALLEST_FIRST if first else _SMALLEST_STEP)
            or not _RATIOS[0] < reported / local < _RATIOS[1]
        ):
            return
        weight = min(local, _FIRST_WEIGHT) if first else local
        self.steps_reported += reported * weight // local
        self.steps_local += weight
        if self.steps_local > _MEMORY:
            self.steps_reported //= 2
            self.steps_local //= 2
