"""Cuts a system's reply down to what this session may see, and then to what it asked for."""

from collections.abc import Sequence
from typing import Any

from gateway.domain.answers import Answer, Outcome
from permissions.verdicts import Allowed
from registry.adapters.base import JSON
from registry.redaction import Redactor


def fill(answer: Answer, outcome: Outcome, allowed: Allowed, fields: Sequence[str] | None) -> Answer:
    answer.result, answer.error = outcome.result, outcome.error
    if redactor := _redactor(allowed):
        answer.result = redactor.result(outcome.result)
        answer.error = outcome.error and _error(redactor, outcome.error)
        answer.notices += dict.fromkeys([*map(redactor.sentence, outcome.notices), *redactor.notices])
    else:
        answer.notices += outcome.notices
    if fields:
        answer.result = only(answer.result, [path.split(".") for path in fields])
    return answer


def of_preview(data: JSON, allowed: Allowed) -> JSON:
    redactor = _redactor(allowed)
    if redactor is None:
        return data
    ours = {key: data[key] for key in ("statement", "count") if key in data}  # No record is in them.
    records: JSON = redactor.result({key: value for key, value in data.items() if key not in ours})
    return ours | records


def facts_to_keep(result: Any, allowed: Allowed) -> Any:
    """They are filtered first: once a hidden field is gone, nothing tells that a fact repeats its value."""
    redactor = _redactor(allowed)
    return facts(redactor.result(result) if redactor else result, allowed.tool.settings.facts)


def facts(result: Any, paths: Sequence[str]) -> Any:
    return only(result, [path.split(".") for path in paths]) if isinstance(result, dict | list) else None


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


def _redactor(allowed: Allowed) -> Redactor | None:
    tool, hide = allowed.tool, allowed.hide
    if not (hide or tool.settings.returns):
        return None
    computed = tool.connector.adapter_class.also_hidden(tool.version.spec.operation, hide)
    return Redactor(hide | computed, tool.settings.returns, allowed.params)


def _error(redactor: Redactor, error: JSON) -> JSON:
    if "upstream" in error:
        error = error | {"upstream": redactor.error(error["upstream"])}
    return error | {"message": redactor.sentence(error["message"])}
