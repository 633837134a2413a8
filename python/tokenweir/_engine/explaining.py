"""What the model can no longer see. The core knows what, and this knows when and why."""

from dataclasses import dataclass
from typing import Literal

from tokenweir._engine.engine import Engine


@dataclass(frozen=True, slots=True, kw_only=True)
class Hidden:
    """Something in the caller's history that the last request did not have whole."""

    #: `"messages"` is all that a summary stands for, besides results.
    what: Literal["result", "arguments", "media", "messages"]
    how: Literal["cleared", "shortened", "summarised"]
    #: Its position in the history.
    message: int
    tool: str | None
    #: What the call was about, such as a path or a command. It is conversation text.
    subject: str | None
    #: The original's size; `None` if the history itself has only the marker.
    tokens: int | None
    #: For `recall`.
    ref: str | None
    #: Unix seconds, and the event's reason; `None` where that is no longer known.
    when: float | None
    why: str | None


def explain(engine: Engine) -> list[Hidden]:
    engine, found = engine.shadow or engine, []
    occasions = [each.split() for each in engine.memory.occasions.splitlines()]
    for facts in engine.core.explain():
        batch = facts.pop("batch") or 0
        own = (
            each for each in occasions if len(each) == 4 and int(each[0]) < batch <= int(each[1])
        )
        *_, when, why = next(own, (None, None))
        found.append(Hidden(**facts, when=None if when is None else int(when) / 1000, why=why))
    return found
