"""Learns from a refusal, and plans the refused request again."""

from tokenweir._checks import require
from tokenweir._engine import planning
from tokenweir._engine.caps import learn_cap
from tokenweir._engine.engine import Engine
from tokenweir._engine.planning import Steps
from tokenweir._errors import ContextOverflow
from tokenweir._sdks.refusals import Refusal, is_stale_thinking

MOST_TRIES = 3
#: With no figure to go by, the limit is taken to be this share of what was refused.
_BLIND_STEP = 0.9
_BYTES_STEP = 0.8


def shrink(engine: Engine, error: BaseException) -> Steps:
    require(isinstance(error, BaseException), "error", "an exception", error)
    refusal = engine.refusal_in(error)
    if refusal is None or not engine.policy.enforce_limit:
        raise error
    request = engine.last_request()
    if refusal.unit in ("tokens", "bytes"):
        _learn(engine, refusal)
    elif not learn_cap(engine, refusal, MOST_TRIES):
        raise error
    return (yield from planning.prepare(engine, request, recovering=True))


def repair_thinking(engine: Engine, error: BaseException) -> Steps:
    require(isinstance(error, BaseException), "error", "an exception", error)
    if not is_stale_thinking(error):
        raise error
    request = engine.last_request()
    engine.learn_binding()
    return (yield from planning.prepare(engine, request, recovering=True))


def _learn(engine: Engine, refusal: Refusal) -> None:
    """Changes the limits or the count so that the refused request no longer fits."""
    memory, gauge = engine.memory, engine.gauge
    if engine.status.history_on_server:
        raise ContextOverflow("the history is too long, and the server holds it: compact it there")
    memory.refusals += 1
    if memory.refusals > MOST_TRIES:
        raise ContextOverflow(
            f"the provider still refuses the request as too large after {MOST_TRIES} tries "
            f"to shrink it; it is now {engine.tokens:,} tokens by our count"
        )
    if memory.learned_for != engine.model_name:
        memory.learned_tokens = memory.learned_bytes = None
        memory.learned_for = engine.model_name or ""
    if refusal.in_bytes:
        memory.learned_bytes = int(engine.status.bytes * _BYTES_STEP)
        figures = {"max_request_bytes": memory.learned_bytes}
        return engine.report("limit_learned", "request_bytes", figures=figures)

    size = max(refusal.prompt or 0, engine.tokens)
    memory.learned_output = refusal.output
    if refusal.limit is None:
        memory.learned_tokens = max(int(size * _BLIND_STEP), 1)
    else:
        memory.learned_tokens = refusal.limit
        if size <= refusal.limit:
            size = int(refusal.limit / _BLIND_STEP)
    if size > engine.tokens:
        gauge.anchor(size, engine.measured, stretched=True)
    figures = {"input_limit": memory.learned_tokens, "refused_tokens": size}
    return engine.report("limit_learned", "refused", figures=figures)
