"""Which labels and credentials a session gets with what it is given. Pure."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from gateway.domain.answers import Mark, Outcome
from permissions import credentials, labels
from permissions.labels import MarkKind
from registry.adapters.base import JSON
from registry.catalogue import LiveTool
from registry.labels import Label

_CREDENTIAL = "credential:"  # Before a digest, which travels among an outcome's labels.
_OUR_OWN_ERRORS = ("timeout", "account_required")  # Any other error's message may quote the system.
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d:?\d\d)?)?", re.ASCII)
_NUMBER = re.compile(r"-?\d{1,40}(\.\d{1,40})?", re.ASCII)  # As decimals, ids and headers spell one.


def of_tool(tool: LiveTool, *, has_text: bool = True) -> list[str]:
    """The labels of whatever this tool returns. With no free text, it cannot instruct a model."""
    found = []
    if Label.PUBLIC not in tool.labels:
        found.append(labels.private_from(tool))
    if has_text and Label.UNTRUSTED in tool.labels:
        found.append(labels.UNTRUSTED)
    elif has_text and Label.UNTRUSTED in tool.watched_labels:
        found.append(labels.WATCHED)
    return found


def of_outcome(seen: Outcome, tool: LiveTool, params: JSON, fields: Sequence[str] | None) -> list[str]:
    """The labels that an outcome has from its tool, once it is filtered and narrowed to `fields`."""
    if seen.error and (seen.error["code"] not in _OUR_OWN_ERRORS or "upstream" in seen.error):
        return of_tool(tool)
    if seen.result is None and not (seen.headers or seen.content or seen.next):
        return []
    if Label.UNTRUSTED not in tool.labels and Label.UNTRUSTED not in tool.watched_labels:
        return of_tool(tool)
    return of_tool(tool, has_text=_has_text(seen, tool, params, fields or ()))


def _has_text(seen: Outcome, tool: LiveTool, params: JSON, fields: Sequence[str]) -> bool:
    """The values decide, since a system can break its schema. A key is text too, unless someone else has named it."""
    named = {step for path in (*fields, *tool.settings.returns, *tool.settings.facts) for step in path.split(".")}
    new_params = [value for name, value in (seen.next or {}).items() if value != params.get(name)]
    waiting: list[Any] = [seen.content, new_params, *seen.headers.values(), seen.result]
    declared = tool.version.result_words
    while waiting:
        value = waiting.pop()
        if isinstance(value, Mapping):
            if not all(key in named or _is_plain(key, declared) for key in value):
                return True
            waiting += value.values()
        elif isinstance(value, list | tuple):
            waiting += value
        elif not _is_plain(value, declared):
            return True
    return False


def _is_plain(value: Any, declared: Collection[str]) -> bool:
    if isinstance(value, str):
        return value in declared or bool(_DATE.fullmatch(value) or _NUMBER.fullmatch(value))
    return value is None or isinstance(value, int | float | Decimal)


def credentials_in(seen: Outcome, tool: LiveTool) -> list[str]:
    said = [seen.result, seen.content, seen.error, dict(seen.headers)]
    return [_CREDENTIAL + digest for digest in credentials.given(said, tool.connector.name, seen.next)]


def from_peer(known: Iterable[str], digests: Iterable[str], tool: LiveTool) -> list[str]:
    """The labels of a reply from an agent whose own session has these labels, and these credentials."""
    found = {labels.private_from(tool) if labels.is_private(label) else label for label in known}
    return sorted(found.union(_CREDENTIAL + digest for digest in digests))


def marks(found: Iterable[str], tool: str, call_id: str) -> list[Mark]:
    return [_mark(name, tool, call_id) for name in found]


def _mark(name: str, tool: str, call_id: str) -> Mark:
    if name.startswith(_CREDENTIAL):
        return Mark(MarkKind.CREDENTIAL, name.removeprefix(_CREDENTIAL), tool, call_id)
    return Mark(MarkKind.LABEL, name, tool, call_id)
