"""Option types that several commands share."""

from typing import Any

import click


class TokenCount(click.ParamType):  # type: ignore[type-arg]
    name = "tokens"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        text = str(value).lower()
        scale = {"k": 1000, "m": 1_000_000}.get(text[-1:], 1)
        digits = (text if scale == 1 else text[:-1]).replace("_", "")
        if not (digits.isdecimal() and len(digits) < 13 and 0 < int(digits) * scale < 2**40):
            self.fail(f"{value!r} is not a number of tokens, such as 100000 or 100k", param, ctx)
        return int(digits) * scale
