"""The sizes that suit the model which writes a summary."""

import math
from collections.abc import Callable

from tokenweir import _core
from tokenweir._models import lookup
from tokenweir._summary import SummaryJob

#: Output tokens beyond the summary's own, for reasoning and for running a little long.
_HEADROOM = 8192
#: The share of the limit that a request may fill, since counts can be a little low.
_USABLE = 0.95
#: With another model's window, a summary takes at most this share of it.
_SUMMARY_SHARE = 1 / 5
#: Families whose output does not count against the input limit.
_SEPARATE_OUTPUT = ("claude", "gemini", "gpt-5")


class Target:
    def __init__(self, job: SummaryJob, name: str, input_limit: int | None = None) -> None:
        model = lookup(name)
        self.name, self.is_own, self._wanted = name, name == job.model, job.max_tokens
        self.count: Callable[[str], int] = (
            job.count if self.is_own else lambda text: _core.count(text, model.vocabulary)
        )
        self._model_limit, self._headroom = model.input_limit or 0, _HEADROOM
        self._window = input_limit or (0 if self.is_own else self._model_limit) or job.input_limit
        # An open or unknown model may be on a server that refuses what could overrun its window.
        self._shares_window = bool(model.shared_window) or not (
            model.input_limit and model.family.startswith(_SEPARATE_OUTPUT)
        )

    @property
    def limit(self) -> int:
        return int(self._window * _USABLE)

    @property
    def budget(self) -> int:
        return min(self._wanted, math.ceil(self._window * _SUMMARY_SHARE))

    def fits(self, prompt_tokens: int) -> bool:
        """A limit that the caller set below the model's own leaves room for the summary anyway."""
        whole = self._window if self._shares_window else max(self._window, self._model_limit)
        return prompt_tokens <= min(self.limit, whole - self.budget)

    def output(self, prompt_tokens: int) -> int:
        """The output limit to ask for."""
        most = self.budget + self._headroom
        return (
            min(most, max(self.limit - prompt_tokens, self.budget)) if self._shares_window else most
        )

    def drop_headroom(self) -> bool:
        """For a model that writes less than was asked for. Returns whether there was any."""
        headroom, self._headroom = self._headroom, 0
        return bool(headroom)

    def learn(self, refused: int, limit: int | None, billed: int | None) -> None:
        """Takes a prompt of `refused` tokens to be too long, and what the refusal said of it."""
        stated = limit * refused // max(billed or 0, refused) if limit else refused // 2
        self._window, self._shares_window = min(stated, refused), True
