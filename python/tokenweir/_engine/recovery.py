"""Learns from a refusal, and plans the refused request again. What does not help is undone."""

from typing import NoReturn

from tokenweir._checks import require
from tokenweir._engine import limits, planning, state
from tokenweir._engine.caps import learn_cap
from tokenweir._engine.engine import Engine
from tokenweir._engine.planning import Steps
from tokenweir._errors import ContextOverflow
from tokenweir._refusals import Refusal, is_stale_thinking

#: With no figure to go by, each try takes the limit to be this share of what was refused.
_BLIND_STEPS = (0.9, 0.7, 0.5)
_BYTES_STEP = 0.8
#: No server takes less. A refusal of a smaller request is about something else.
_FEWEST_TOKENS, _FEWEST_BYTES = 256, 16_384
#: If the requested output leaves the prompt less of the window than this, that is the mistake.
_SMALLEST_SHARE = 1 / 8


def shrink(engine: Engine, error: BaseException) -> Steps:
    require(isinstance(error, BaseException), "error", "an exception", error)
    refusal, memory = engine.refusal_in(error), engine.memory
    if refusal is None and engine.refuses_markers(error):
        return (yield from leave_unmarked(engine, error))
    if refusal is None or not engine.policy.enforce_limit:
        raise error
    request = engine.last_request()
    if engine.status.history_on_server:
        if refusal.unit not in ("tokens", "bytes"):
            raise error
        raise ContextOverflow("the history is too long, and the server holds it: compact it there")
    if not memory.refusals or engine.before_refusals is None:
        engine.before_refusals = state.save(engine)
    memory.refusals += 1
    if memory.refusals > len(_BLIND_STEPS):
        _give_up(
            engine, error, f"it was refused again after {len(_BLIND_STEPS)} tries to shrink it"
        )
    if not _learn(engine, refusal):
        _give_up(engine, error, "a shorter history would not help")
    try:
        return (yield from planning.prepare(engine, request, recovering=True))
    except ContextOverflow as overflow:
        why = str(overflow)
    _give_up(engine, error, why)


def repair_thinking(engine: Engine, error: BaseException) -> Steps:
    require(isinstance(error, BaseException), "error", "an exception", error)
    if not is_stale_thinking(error) or engine.shadow_policy is not None:
        raise error
    request = engine.last_request()
    engine.learn_binding()
    return (yield from planning.prepare(engine, request, recovering=True))


def bar_markers(engine: Engine, is_barred: bool) -> None:
    engine.cache.bar_markers(engine.now_ms() + limits.HOUR_MS if is_barred else 0)


def leave_unmarked(engine: Engine, error: BaseException) -> Steps:
    """The route refuses our markers. The edits stay."""
    request = engine.last_request()
    bar_markers(engine, True)
    engine.report("markers_refused", "sent_again_without", last_error=type(error).__name__)
    return (yield from planning.prepare(engine, request, recovering=True))


def _give_up(engine: Engine, error: BaseException, why: str) -> NoReturn:
    request, breaker = engine.request, engine.breaker
    if engine.before_refusals is not None:
        state.load(engine, engine.before_refusals)
    engine.before_refusals, engine.breaker, engine.memory.refusals = None, breaker, 0
    engine.take_in(request)
    engine.drop_events()
    engine.report("limit_dropped", "did_not_help")
    error.add_note(f"tokenweir left the request as it was: {why}")
    raise error


def _learn(engine: Engine, refusal: Refusal) -> bool:
    """Changes a limit or the count so that the refused request no longer fits, if that is sane."""
    if refusal.unit == "tokens":
        return _learn_tokens(engine, refusal)
    if refusal.unit != "bytes":
        return learn_cap(engine, refusal)
    cap = min(int(engine.status.bytes * _BYTES_STEP), refusal.limit or engine.status.bytes)
    if cap < _FEWEST_BYTES:
        return False
    limits.learn(engine, "bytes", cap, limits.HOUR_MS)
    engine.report("limit_learned", "request_bytes", figures={"max_request_bytes": cap})
    return True


def _learn_tokens(engine: Engine, refusal: Refusal) -> bool:
    limit, prompt, output = refusal.limit, refusal.prompt or 0, refusal.output
    asked = engine.status.max_output or 0
    if refusal.is_quota and limit and prompt - engine.tokens > asked / 2 > 0:
        # The quota counts the requested output too.
        limit, prompt, output = limit - asked, prompt - asked, asked
    size, step = max(prompt, engine.tokens), _BLIND_STEPS[engine.memory.refusals - 1]
    if limit is None:
        limit = size - refusal.excess if refusal.excess else int(size * step)
    elif size <= limit:
        # The provider counts more than we do.
        size = int(limit / step)
    if limit < max(_FEWEST_TOKENS, (limit + output) * _SMALLEST_SHARE):
        return False
    if size > engine.tokens:
        engine.gauge.anchor(size, *engine.measured, is_stretched=True)
    is_stated = refusal.limit is not None and not refusal.is_quota
    limits.learn(engine, "tokens", limit, limits.DAY_MS if is_stated else limits.HOUR_MS, output)
    reason = "quota" if refusal.is_quota else "refused"
    engine.report("limit_learned", reason, figures={"input_limit": limit, "refused_tokens": size})
    return True
