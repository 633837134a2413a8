"""The last resorts for a request that is too large, in tokens or in bytes."""

from tokenweir import _core
from tokenweir._engine.clearing import clear_under_pressure
from tokenweir._engine.compaction import digest, find_room, is_vetoed, target_tokens
from tokenweir._engine.engine import DIGEST, Engine
from tokenweir._errors import ContextOverflow

#: A last-resort digest gets at least this share of the limit, even at a result's expense.
_DIGEST_SHARE = 0.04
#: A new result that cannot fit keeps at least this share, if a summary can make the room.
_NEWEST_SHARE = 0.5
#: The newest turn's count is an estimate, so a request fuller than this may be refused.
_SURELY_FITS = 0.99
#: Where shortening aims when the compaction target is out of its reach.
_BARELY_FITS = 0.98
#: Byte counts leave out JSON escapes, so act early; and drop enough to last some turns.
_BYTES_TRIGGER = 0.9
_BYTES_TARGET = 0.7
#: Sizes after an edit are estimates, so one pass may fall short.
_PASSES = 4
_VETOED = "; a summary was vetoed"


def shorten_newest(engine: Engine) -> None:
    """Shortens unseen results that no summary of the rest could make room for."""
    limit, gauge = engine.limit, engine.gauge
    room = find_room(engine, 0)
    if room is not None and room.floor + limit * _DIGEST_SHARE <= limit:
        return
    excess = min(
        engine.core.sizes().newest_tokens - gauge.to_local(limit * _NEWEST_SHARE),
        gauge.to_local(engine.tokens - limit * engine.policy.advise_at),
    )
    if excess > 0:
        engine.report_edit("shortened", "too_large", engine.core.shorten(excess, unseen_only=True))


def fit_tokens(engine: Engine, start: int) -> None:
    """The events from `start` on are this request's: one veto of a summary holds for all of it."""
    limit, safe = engine.limit, engine.limit * _SURELY_FITS
    if engine.tokens > limit:
        clear_under_pressure(engine, at_least=1)
    if engine.tokens > safe and engine.policy.compaction and not _was_vetoed(engine, start):
        _digest_as_last_resort(engine)
    if engine.tokens <= limit:
        return
    checkpoint = engine.checkpoint()
    if not _shorten_to(engine, target_tokens(engine)):
        engine.roll_back(checkpoint)
        _shorten_to(engine, int(limit * _BARELY_FITS))
    if engine.tokens > limit:
        raise ContextOverflow(
            f"the request needs {engine.tokens:,} tokens and the limit is {limit:,}: "
            + _largest(engine)
            + _VETOED * _was_vetoed(engine, start)
        )


def _was_vetoed(engine: Engine, start: int) -> bool:
    return any(event.reason.startswith("compacted:") for event in engine.events[start:])


def _digest_as_last_resort(engine: Engine) -> None:
    limit, room = engine.limit, find_room(engine, target_tokens(engine))
    if room is not None and not is_vetoed(engine, room, "overflow", DIGEST):
        least = min(room.wanted, engine.gauge.to_local(limit * _DIGEST_SHARE))
        space = engine.gauge.to_local(limit - room.floor) // 2
        budget = max(room.budget, min(least, space) if space > 0 else least)
        digest(engine, room, "overflow", budget)


def _shorten_to(engine: Engine, size: int) -> bool:
    for _ in range(_PASSES):
        if engine.tokens <= size:
            break
        excess = engine.gauge.to_local(engine.tokens - size) + 16
        edit = engine.core.shorten(excess, unseen_only=False)
        if not engine.report_edit("shortened", "too_large", edit):
            break
    return engine.tokens <= size


def _largest(engine: Engine) -> str:
    status = engine.status
    position, tokens, in_calls = engine.core.sizes().largest or (None, 0, 0)
    fixed = status.tokens - status.message_tokens
    unseen = engine.tokens - status.tokens
    if unseen > max(fixed, tokens):
        return f"the provider counts {unseen:,} tokens more than the request shows"
    if fixed >= tokens:
        return f"the system prompt and tools take {fixed:,}"
    place = "the summary" if position is None else f"{_core.history_key(engine.format)}[{position}]"
    return f"{place} takes {tokens:,}" + (", most in call arguments" * (2 * in_calls > tokens))


def fit_bytes(engine: Engine, start: int) -> None:
    memory = engine.memory
    cap = engine.policy.max_request_bytes or engine.model.max_request_bytes
    if memory.learned_bytes and memory.learned_for == engine.model_name:
        cap = min(cap or memory.learned_bytes, memory.learned_bytes)
    if cap is None or engine.status.bytes <= cap * _BYTES_TRIGGER:
        return
    for _ in range(_PASSES):
        excess = int(engine.status.bytes - cap * _BYTES_TARGET)
        if excess <= 0:
            break
        edit = engine.core.drop_media(excess)
        if not engine.report_edit("media_dropped", "request_bytes", edit):
            break
    if engine.status.bytes > cap:
        _shed_bytes_as_tokens(engine, cap, start)


def _shed_bytes_as_tokens(engine: Engine, cap: int, start: int) -> None:
    """With no media left to drop, bytes shrink as tokens do: under a lower limit."""
    size, limit, checkpoint = engine.status.bytes, engine.limit, engine.checkpoint()
    try:
        for _ in range(_PASSES):
            share = cap * _BYTES_TRIGGER / engine.status.bytes
            engine.limit = max(int(engine.tokens * share), 1)
            fit_tokens(engine, start)
            if engine.status.bytes <= cap:
                return
    except ContextOverflow:
        pass
    finally:
        engine.limit = limit
    vetoed = _VETOED * _was_vetoed(engine, start)
    engine.roll_back(checkpoint)
    raise ContextOverflow(
        f"the request takes {size:,} bytes and the cap is {cap:,}; what must stay, "
        f"such as the live request and its media, is too large{vetoed}"
    )
