"""Cuts a system's reply down to what this session may see, and then to what it asked for."""

from collections.abc import Collection, Sequence
from typing import Any

from gateway.answers import Answer, Outcome
from permissions.verdicts import Allowed

ERROR_FIELDS = ("code", "message", "title", "detail", "error.code", "error.message")  # They pass `returns`.
WITHHELD = "The reply is not JSON, so the fields that this session may not see cannot be taken out. It is withheld."


def fill(answer: Answer, outcome: Outcome, allowed: Allowed, fields: Sequence[str] | None) -> Answer:
    answer.notices += outcome.notices
    answer.result, answer.error = _shaped(answer, outcome.result, allowed), outcome.error
    if outcome.error and "upstream" in outcome.error:
        answer.error = outcome.error | {"upstream": _shaped(answer, outcome.error["upstream"], allowed, ERROR_FIELDS)}
    if fields:
        answer.result = only(answer.result, [path.split(".") for path in fields])
    return answer


def of_preview(data: Any, allowed: Allowed) -> Any:
    if returns := allowed.tool.settings.returns:
        data = only(data, [path.split(".") for path in (*returns, "statement", "count")])
    return without(data, allowed.hide)


def _shaped(answer: Answer, reply: Any, allowed: Allowed, also: Sequence[str] = ()) -> Any:
    if returns := allowed.tool.settings.returns:
        reply = only(_structured(answer, reply), [path.split(".") for path in (*returns, *also)])
    return without(_structured(answer, reply), allowed.hide) if allowed.hide else reply


def _structured(answer: Answer, reply: Any) -> Any:
    if isinstance(reply, str) or (isinstance(reply, dict) and reply.keys() == {"content_type", "base64"}):
        answer.notices.append(WITHHELD)
        return None
    return reply


def without(value: Any, hide: Collection[str]) -> Any:
    """A copy with no field that one of these paths names, at any depth and in any case."""
    everywhere = [tuple(path.casefold().split(".")) for path in hide]

    def strip(value: Any, begun: list[tuple[str, ...]]) -> Any:
        if isinstance(value, list):
            return [strip(item, begun) for item in value]
        if not isinstance(value, dict):
            return value
        kept, paths = {}, everywhere + begun
        for key, item in value.items():
            name = key.casefold()
            rest = [path[1:] for path in paths if path[0] == name]
            if () not in rest and name not in dotted:
                kept[key] = strip(item, rest)
        return kept

    dotted = {path.casefold() for path in hide}
    return strip(value, [])


def only(value: Any, paths: Sequence[Sequence[str]]) -> Any:
    """Keep just these paths. They pass through arrays."""
    if isinstance(value, list):
        return [only(item, paths) for item in value]
    if not isinstance(value, dict) or not all(paths):
        return value
    below: dict[str, list[Sequence[str]]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    return {key: only(item, below[key]) for key, item in value.items() if key in below}


def facts(result: Any, paths: Sequence[str]) -> Any:
    return only(result, [path.split(".") for path in paths]) if isinstance(result, dict | list) else None
