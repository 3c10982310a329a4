"""Applies `hide` and `returns` to what travels beside a result: its headers, and the call for its next page. Pure."""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from registry.redaction import texts
from registry.redaction.fields import JSON, Redactor, leaves

# A count or a position says nothing of any record, even where it happens to equal one of a record's values.
_COUNTER = re.compile(r"(total|count|pages?|pagenumber|pageno|pagenum|offset|limit|size|skip|top|length|startat)$")
_PAGING_HEADER = re.compile(r"total|page|paginat|has-?more|rate-?limit|^content-range$|^retry-after$")
_PAGING_VALUE = re.compile(r"(?i)true|false|((bytes|items) )?[\d/*-]{1,40}")
_LOCATIONS = ("location", "content-location")


def headers(redactor: Redactor, given: Mapping[str, str]) -> dict[str, str]:
    """The headers that may be seen beside the result that `redactor` has filtered. Any other is left out whole."""
    return {name: value for name, value in given.items() if _may_show_header(redactor, name, value)}


def _may_show_header(redactor: Redactor, name: str, value: str) -> bool:
    # A location spells its record's id, so the rules about `id` cover it.
    names = [name.removeprefix("x-"), "id"] if name in _LOCATIONS else [name.removeprefix("x-")]
    if any(_is_hidden(redactor, each) for each in (name, *names)):
        return False
    if _PAGING_HEADER.search(name) and _PAGING_VALUE.fullmatch(value):
        return True
    if name == "etag":  # It is often a hash of the whole record, against which a guess could be tested.
        return False
    if redactor.returns and {_letters(path) for path in redactor.returns}.isdisjoint(map(_letters, names)):
        return False
    return not redactor.gives_away(value)


def may_show_next(redactor: Redactor, following: JSON, sent: JSON) -> bool:
    """Whether the next call's parameters give away nothing that was filtered out, as `after=<last email>` would."""
    known = {(name, str(value)) for name, value in leaves(sent)}
    for name, value in leaves(following):
        if (name, str(value)) in known or _is_counter(name, value):
            continue
        if _is_hidden(redactor, name) or any(map(redactor.gives_away, _readings(str(value)))):
            return False
    return True


def _is_counter(name: str, value: Any) -> bool:
    return str(value).isdigit() and bool(_COUNTER.search(_letters(name)))


def _is_hidden(redactor: Redactor, name: str) -> bool:
    """`hide: [email]` also covers `x-customer-email` and `after_email`."""
    fields = (path.rpartition(".")[2].casefold() for path in redactor.hide)
    return any(re.search(rf"(^|[^a-z0-9]){texts.name_pattern(field)}\]?$", name) for field in fields)


def _readings(cursor: str) -> list[str]:
    """Many cursors are only the last record's sort key in base64."""
    with suppress(ValueError):
        return [cursor, base64.urlsafe_b64decode(cursor + "==").decode()]
    return [cursor]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
