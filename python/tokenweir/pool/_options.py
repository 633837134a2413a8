"""The options of a pool, for type checkers. `WindowPool` and `ContextWindow` explain them."""

from collections.abc import Callable
from datetime import timedelta
from typing import TypedDict

from tokenweir._engine.limits import InputLimit
from tokenweir._events import Event, Plan
from tokenweir._policy import Policy
from tokenweir._summary import Summarizer
from tokenweir._tokenizers import AnyTokenizer
from tokenweir.pool._observing import Observer
from tokenweir.stores import Store


class WindowOptions(TypedDict, total=False):
    policy: Policy | Callable[[], Policy]
    summarizer: Summarizer | None
    source: str
    input_limit: InputLimit | None
    tokenizer: AnyTokenizer | None
    clock: Callable[[], float]
    on_event: Callable[[Event], object] | None
    veto: Callable[[Event], object] | None
    is_overflow: Callable[[BaseException], object] | None


class PoolOptions(WindowOptions, total=False):
    store: Store | None
    max_windows: int
    max_bytes: int
    store_timeout: float | timedelta
    on_plan: Callable[[Plan], object] | None
    telemetry: Observer | None
