"""The one exit. Results, errors, polls, replays, cached reads, previews, facts and callbacks all leave through it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django.conf import settings

from audit import exactjson
from gateway.calls.paging import Viewer, next_params
from gateway.domain.answers import Outcome
from permissions.verdicts import Allowed
from registry.adapters.base import NO_NEXT
from registry.redaction import Redactor, metadata


def release(
    outcome: Outcome, allowed: Allowed | None, fields: Sequence[str] | None = None, viewer: Viewer | None = None
) -> Outcome:
    """What a session may see of an outcome, narrowed to `fields`. With no grant, nothing that a system said.

    The next page is offered only to a `viewer` who may call for it.
    """
    result, error, notices, headers = outcome.result, outcome.error, outcome.notices, outcome.headers
    if allowed is None:
        ours = error and {key: value for key, value in error.items() if key != "upstream"}
        return Outcome(outcome.status, error=ours)
    tool, following = allowed.tool, None
    if viewer and outcome.next is not None:
        following = next_params(viewer, allowed, outcome.next)
    if allowed.hide or tool.settings.returns:
        computed = tool.connector.adapter_class.also_hidden(tool.version.spec.operation, allowed.hide)
        redactor = Redactor(allowed.hide | computed, tool.settings.returns, allowed.params)
        result = redactor.result(result)
        headers = metadata.headers(redactor, headers)
        if following and not metadata.may_show_next(redactor, following, allowed.params):
            following = None
        if error and "upstream" in error:
            error = error | {"upstream": redactor.error(error["upstream"])}
        if error:
            error = error | {"message": redactor.sentence(error["message"])}
        notices = list(dict.fromkeys([*map(redactor.sentence, notices), *redactor.notices]))
    if fields:
        result = _only(_parsed(result), [path.split(".") for path in fields])
    if outcome.next is not None and following is None:
        notices = [*notices, NO_NEXT]
    return Outcome(outcome.status, result, error, notices, headers=headers, next=following)


def _parsed(result: Any) -> Any:
    """A request that names fields takes a text for the JSON that it spells."""
    if isinstance(result, str) and result.lstrip().startswith(("{", "[")):
        with suppress(exactjson.BadJSON):
            return exactjson.parse(result.encode(), max_depth=settings.REACH_MAX_NESTING)
    return result


def _only(value: Any, paths: Sequence[Sequence[str]]) -> Any:
    """Keep just these paths. They pass through arrays."""
    if isinstance(value, list):
        return [_only(item, paths) for item in value]
    if not isinstance(value, dict) or not all(paths):
        return value
    below: dict[str, list[Sequence[str]]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    return {key: _only(item, below[key]) for key, item in value.items() if key in below}


def structured(result: Any) -> Any:
    """A result that has no fields has no facts."""
    return result if isinstance(result, dict | list) else None
