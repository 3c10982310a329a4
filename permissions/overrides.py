"""Which limits of one grant another lifts, where an agent has both for one tool. Pure."""

from datetime import datetime

from registry.adapters.base import JSON

# What a call may do and show.
_ON_CALLS = ("bind", "when", "approve_when", "require", "budget", "hide")
# Where and how long a grant holds.
_ON_THE_GRANT = ("scenes", "expires")
LIMITS = (*_ON_CALLS, *_ON_THE_GRANT)


def lifted(wide: JSON, narrow: JSON, now: datetime) -> list[str]:
    """The kinds of limit that `narrow` has and `wide` lacks. Two limits of one kind are not compared."""
    if has_expired(wide, now) or has_expired(narrow, now) or not _scenes_overlap(wide, narrow):
        return []
    kinds = _ON_CALLS if _is_exception(narrow, to=wide) else LIMITS
    return [kind for kind in kinds if narrow.get(kind) and not wide.get(kind)]


def has_expired(rules: JSON, now: datetime) -> bool:
    return bool(rules.get("expires")) and datetime.fromisoformat(rules["expires"]) <= now


def _scenes_overlap(one: JSON, other: JSON) -> bool:
    if not one.get("scenes") or not other.get("scenes"):
        return True
    return not set(one["scenes"]).isdisjoint(other["scenes"])


def _is_exception(rules: JSON, *, to: JSON) -> bool:
    """Whether a grant loosens another. Its `scenes` and `expires` then bound that exception, and still hold."""
    differing = [kind for kind in _ON_CALLS if to.get(kind) and to[kind] != rules.get(kind)]
    if rules.get("overrides"):
        return bool(differing)
    return any(not rules.get(kind) for kind in differing)
