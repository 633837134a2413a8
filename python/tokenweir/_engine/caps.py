"""Keeps a request under the caps on images, documents, pages and the length of a text."""

from tokenweir._engine.compaction import digest, find_room, is_vetoed
from tokenweir._engine.engine import DIGEST, Engine
from tokenweir._sdks.refusals import Refusal

#: The order of `Status.bulk`. "media" is images and pages together.
_UNITS = ("media", "images", "documents", "pages", "image_side", "characters")
#: These cap each image or text, and the others a sum.
_SIZES = ("image_side", "characters")
#: With more images than this, a smaller cap on their size may hold.
_MANY_IMAGES = 20
#: Each drop breaks the cache, so it makes room for some turns.
_TARGET = 0.7
_LEARNED_FOR_MS = 3_600_000


def fit_caps(engine: Engine) -> None:
    """What cannot be brought under a cap is left for the provider to judge."""
    if not any(engine.status.bulk):
        return
    caps, memory = dict(engine.model.caps), engine.memory
    if memory.cap_for == engine.model_name and engine.now_ms() < memory.cap_until_ms:
        caps[memory.cap_unit] = min(memory.cap, caps.get(memory.cap_unit, memory.cap))
    for unit, cap in caps.items():
        _fit(engine, unit, cap)


def learn_cap(engine: Engine, refusal: Refusal) -> bool:
    """Takes the cap from a refusal, if the request can be brought under it."""
    unit, cap = _blamed(engine, refusal)
    checkpoint, memory = engine.checkpoint(), engine.memory
    if not 0 < cap < _amount(engine, unit):
        return False
    engine.report("limit_learned", unit, figures={"cap": cap})
    _fit(engine, unit, cap)
    if _amount(engine, unit) > cap:
        engine.roll_back(checkpoint)
        return False
    memory.cap_for, memory.cap_unit, memory.cap = engine.model_name or "", unit, cap
    memory.cap_until_ms = engine.now_ms() + _LEARNED_FOR_MS
    return True


def _blamed(engine: Engine, refusal: Refusal) -> tuple[str, int]:
    unit, stated = str(refusal.unit), refusal.limit or 0
    if unit == "image_side" and _amount(engine, "images") > _MANY_IMAGES:
        # We cannot see the size of an image behind a link.
        is_seen = _amount(engine, unit) > stated > 0
        return ("side_of_many", stated) if is_seen else ("images", _MANY_IMAGES)
    if unit == "images" and _amount(engine, unit) <= stated < _amount(engine, "media"):
        return "media", stated
    if unit in _SIZES or 0 < stated < _amount(engine, unit):
        return unit, stated
    return unit, int(_amount(engine, unit) * _TARGET)


def _amount(engine: Engine, unit: str) -> int:
    if unit == "side_of_many":
        return _amount(engine, "image_side") * (_amount(engine, "images") > _MANY_IMAGES)
    return engine.status.bulk[_UNITS.index(unit)]


def _fit(engine: Engine, unit: str, cap: int) -> None:
    if _amount(engine, unit) <= cap:
        return
    checkpoint = engine.checkpoint()
    if unit == "side_of_many":
        # Either the large images go, or all but a few: whichever keeps more.
        _drop(engine, "image_side", cap)
        if (
            _amount(engine, "image_side") > cap
            or _amount(engine, "images") < _MANY_IMAGES * _TARGET
        ):
            engine.roll_back(checkpoint)
            _fit(engine, "images", _MANY_IMAGES)
        return
    if unit != "characters":
        _drop(engine, unit, cap if unit in _SIZES else int(cap * _TARGET))
    if _amount(engine, unit) > cap:
        dropped = engine.checkpoint()
        _summarise_some(engine, unit, cap)
        _shorten(engine, unit, cap)
        if _amount(engine, unit) > cap:
            engine.roll_back(dropped)


def _drop(engine: Engine, unit: str, most: int) -> None:
    edit = engine.core.shed(_UNITS.index(unit), most, shortens=False)
    engine.report_edit("media_dropped", unit, edit)


def _shorten(engine: Engine, unit: str, most: int) -> None:
    if _amount(engine, unit) > most:
        edit = engine.core.shed(_UNITS.index(unit), most, shortens=True)
        engine.report_edit("shortened", unit, edit)


def _summarise_some(engine: Engine, unit: str, cap: int) -> None:
    """A result that must be a screenshot can only go with its call. Kept if it helps."""
    if unit in _SIZES or not engine.policy.compaction:
        return
    checkpoint, before = engine.checkpoint(), _amount(engine, unit)
    room = find_room(engine, int(engine.tokens * _TARGET * cap / before))
    if room is not None and not is_vetoed(engine, room, "overflow", DIGEST):
        digest(engine, room, "overflow", room.wanted)
    if _amount(engine, unit) == before:
        engine.roll_back(checkpoint)
