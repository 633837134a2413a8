"""The last resorts for a request that is too large, in tokens or in bytes."""

from tokenweir._clearing import clear_under_pressure
from tokenweir._compaction import digest, find_room, target_tokens
from tokenweir._conversation import Conversation
from tokenweir._errors import ContextOverflow

#: A last-resort digest gets at least this share of the limit, even at a result's expense.
_DIGEST_SHARE = 0.04
#: A new result that cannot fit keeps at least this share, if a summary can make the room.
_NEWEST_SHARE = 0.5
#: Where shortening aims when the compaction target is out of its reach.
_BARELY_FITS = 0.98
#: Byte counts leave out JSON escapes, so act early; and drop enough to last some turns.
_BYTES_TRIGGER = 0.9
_BYTES_TARGET = 0.7
#: Sizes after an edit are estimates, so one pass may fall short.
_PASSES = 4


def shorten_newest(conversation: Conversation) -> None:
    """Shortens unseen results that no summary of the rest could make room for."""
    limit, gauge = conversation.limit, conversation.gauge
    room = find_room(conversation, 0)
    if room is not None and room.floor + limit * _DIGEST_SHARE <= limit:
        return
    excess = min(
        conversation.core.newest_tokens() - gauge.to_local(limit * _NEWEST_SHARE),
        gauge.to_local(conversation.tokens - limit * conversation.policy.advise_at),
    )
    if excess > 0:
        conversation.report_edit("shortened", "too_large", conversation.core.shorten(excess, True))


def fit_tokens(conversation: Conversation, *, may_digest: bool) -> None:
    limit = conversation.limit
    if conversation.tokens > limit:
        clear_under_pressure(conversation, at_least=1)
    if conversation.tokens > limit and may_digest:
        room = find_room(conversation, target_tokens(conversation))
        if room is not None:
            least = min(room.wanted, conversation.gauge.to_local(limit * _DIGEST_SHARE))
            space = conversation.gauge.to_local(limit - room.floor) // 2
            budget = max(room.budget, min(least, space) if space > 0 else least)
            digest(conversation, room, "overflow", budget)
    if conversation.tokens <= limit:
        return
    mark = conversation.mark()
    if not _shorten_to(conversation, target_tokens(conversation)):
        conversation.roll_back(mark)
        _shorten_to(conversation, int(limit * _BARELY_FITS))
    if conversation.tokens > limit:
        raise ContextOverflow(
            f"the request needs {conversation.tokens:,} tokens and the limit is {limit:,}: "
            + _largest(conversation)
        )


def _shorten_to(conversation: Conversation, size: int) -> bool:
    for _ in range(_PASSES):
        if conversation.tokens <= size:
            break
        excess = conversation.gauge.to_local(conversation.tokens - size) + 16
        touched = conversation.core.shorten(excess, False)
        if not conversation.report_edit("shortened", "too_large", touched):
            break
    return conversation.tokens <= size


def _largest(conversation: Conversation) -> str:
    status = conversation.status
    position, tokens, in_calls = conversation.core.largest() or (None, 0, 0)
    fixed = status.tokens - status.message_tokens
    unseen = conversation.tokens - status.tokens
    if unseen > max(fixed, tokens):
        return f"the provider counts {unseen:,} tokens more than the request shows"
    if fixed >= tokens:
        return f"the system prompt and tools take {fixed:,}"
    place = "the summary" if position is None else f"{conversation.core.history_key}[{position}]"
    return f"{place} takes {tokens:,}" + (", most in call arguments" * (2 * in_calls > tokens))


def fit_bytes(conversation: Conversation) -> None:
    memory = conversation.memory
    cap = conversation.policy.max_request_bytes or conversation.model.max_request_bytes
    if memory.learned_bytes and memory.learned_for == conversation.model_name:
        cap = min(cap or memory.learned_bytes, memory.learned_bytes)
    if cap is None or conversation.status.bytes <= cap * _BYTES_TRIGGER:
        return
    for _ in range(_PASSES):
        excess = int(conversation.status.bytes - cap * _BYTES_TARGET)
        if excess <= 0:
            break
        touched = conversation.core.drop_media(excess)
        if not conversation.report_edit("media_dropped", "request_bytes", touched):
            break
    if conversation.status.bytes > cap:
        _shed_bytes_as_tokens(conversation, cap)


def _shed_bytes_as_tokens(conversation: Conversation, cap: int) -> None:
    """With no media left to drop, bytes shrink as tokens do: under a lower limit."""
    size, limit, mark = conversation.status.bytes, conversation.limit, conversation.mark()
    try:
        for _ in range(_PASSES):
            share = cap * _BYTES_TRIGGER / conversation.status.bytes
            conversation.limit = max(int(conversation.tokens * share), 1)
            fit_tokens(conversation, may_digest=conversation.policy.compaction)
            if conversation.status.bytes <= cap:
                return
    except ContextOverflow:
        pass
    finally:
        conversation.limit = limit
    conversation.roll_back(mark)
    raise ContextOverflow(
        f"the request takes {size:,} bytes and the cap is {cap:,}; what must stay, "
        "such as the live request and its media, is too large"
    )
