"""The last resorts for a request that is too large, in tokens or in bytes."""

from tokenweir._engine import limits
from tokenweir._engine.clearing import clear_under_pressure
from tokenweir._engine.compaction import digest, is_vetoed, target_tokens
from tokenweir._engine.engine import DIGEST, Engine
from tokenweir._errors import ContextOverflow

#: The newest turn's count is an estimate, so a request fuller than this may be refused.
_SURELY_FITS = 0.99
#: Byte counts leave out JSON escapes, so the work begins at this share of the cap.
_BYTES_TRIGGER = 0.9
#: Bytes shrink only roughly as tokens do, so one pass may fall short.
_PASSES = 4


def fit_tokens(engine: Engine, start: int) -> None:
    """The events from `start` on are this request's: one veto of a summary holds for all of it."""
    core, limit, target = engine.core, engine.limit, target_tokens(engine)
    if engine.tokens > limit:
        clear_under_pressure(engine, at_least=1)
    may_summarise = engine.policy.compaction and not _veto_note(engine, start)
    if engine.tokens > limit * _SURELY_FITS and may_summarise:
        room = core.find_room(engine.space, target)
        if room is not None and not is_vetoed(engine, room, "overflow", DIGEST):
            digest(engine, room, "overflow", room.last_budget)
    if engine.tokens > limit:
        engine.report_edits("shortened", "too_large", core.shorten_to_fit(engine.space, target))
    if engine.tokens > limit:
        words, tokens = core.largest(engine.gauge)
        raise ContextOverflow(
            f"the request needs {engine.tokens:,} tokens and the limit is {limit:,}: "
            + words.format(f"{tokens:,}")
            + _veto_note(engine, start)
        )


def _veto_note(engine: Engine, start: int) -> str:
    was_vetoed = any(event.reason.startswith("compacted:") for event in engine.events[start:])
    return "; a summary was vetoed" if was_vetoed else ""


def fit_bytes(engine: Engine, start: int) -> None:
    cap = engine.policy.max_request_bytes or engine.model.max_request_bytes
    if engine.learnt and (row := limits.learnt(engine).get("bytes")):
        cap = min(cap or row.cap, row.cap)
    if cap is not None and engine.status.bytes > cap * _BYTES_TRIGGER:
        engine.report_edits("media_dropped", "request_bytes", engine.core.drop_media_under(cap))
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
    note = _veto_note(engine, start)
    engine.roll_back(checkpoint)
    raise ContextOverflow(
        f"the request takes {size:,} bytes and the cap is {cap:,}; what must stay, "
        f"such as the live request and its media, is too large{note}"
    )
