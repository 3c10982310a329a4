"""Turns an adapter's parameters for the next page into a call that this session can make. Pure."""

from collections import defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from msgspec import Struct

from gateway.domain.answers import Answer, Outcome
from permissions import policy as decision
from permissions.live import Caller, Policy
from permissions.verdicts import Allowed, Denied
from registry.adapters.base import JSON, NOT_WHOLE


class Viewer(Struct, frozen=True):
    """The session that an answer is for, and the policy under which it may see it."""

    policy: Policy
    caller: Caller


def is_partial(said: Outcome | Answer) -> bool:
    """Whether the system has said, in any way that the gateway knows, that it has more than this result."""
    if said.next or any(notice.startswith(NOT_WHOLE) for notice in said.notices):
        return True
    total = (said.headers or {}).get("x-total-count", "")
    return isinstance(said.result, list) and total.isdecimal() and Decimal(total) > len(said.result)


def next_params(viewer: Viewer, allowed: Allowed, following: JSON) -> JSON | None:
    """The parameters as the session would send them. None where no grant allows them, or they give this page again."""
    tool, now = viewer.policy.catalogue.tools.get(allowed.tool.name), datetime.now(UTC)
    bound = set.intersection(*(set(match.rules.bind) for match in allowed.matches))
    # A system's link may leave out a parameter that the schema or a grant's condition needs.
    for params in (following, allowed.params | following):
        for name in bound:
            for steps in allowed.tool.bound_at(name):
                params = _without(params, steps)
        try:
            # A grant's lookups run when the call is made.
            decided = decision.decide(viewer.policy, viewer.caller, tool, params, now, lookups=defaultdict(_passed))
        except Denied:
            continue
        if decided.params == allowed.params:
            return None
        return {name: _as_typed(value, decided.params.get(name, value)) for name, value in params.items()}
    return None


def _passed() -> bool:
    return True


def _as_typed(value: Any, final: Any) -> Any:
    """A link has only text, and the decision has given each value its schema's type. What it added stays out."""
    if isinstance(value, dict) and isinstance(final, dict):
        return {name: _as_typed(item, final.get(name, item)) for name, item in value.items()}
    if isinstance(value, list) and isinstance(final, list) and len(value) == len(final):
        return [_as_typed(*pair) for pair in zip(value, final, strict=True)]
    return final


def _without(value: Any, steps: list[str]) -> Any:
    if isinstance(value, list):
        return [_without(item, steps) for item in value]
    name, *rest = steps
    if not isinstance(value, dict) or name not in value:
        return value
    if rest:
        return value | {name: _without(value[name], rest)}
    return {key: item for key, item in value.items() if key != name}
