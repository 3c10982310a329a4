"""Turns values into what a person can check: every character visible, and whatever is left out announced."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from django.utils.html import escape
from django.utils.safestring import SafeString

from audit import exactjson
from audit.kinds import ACCOUNT, AMOUNT, CARD
from audit.names import kind_of_name

ROWS = 60
LONG = 600  # Characters of one value that a page shows unfolded.
LOOKED_AT = 2000  # Values among which the key ones are sought.
MARKED = 20_000  # A longer text spells its invisible characters out without highlighting each.

# Letters and marks that draw nothing: fillers, joiners, the blank Braille cell and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U000e0100-\U000e01ef]"
)
_TELLING = re.compile(r"(amount|account|iban|payee|beneficiary|recipient|currency)s?(_?(id|no|number))?$", re.I)
_PLAIN_NAME = re.compile(r"[\w-]+|\(\w+\)")

Path = tuple[str | int, ...]


def visible(text: str) -> SafeString:
    """The text as HTML, with each invisible or direction-changing character spelt out."""
    form = "<mark>U+{:04X}</mark>" if len(text) <= MARKED else "⟨U+{:04X}⟩"
    unseen = (char for char in set(text) - set(" \n\t") if unicodedata.category(char)[0] in "CZ" or _BLANK.match(char))
    return SafeString(escape(text).translate({ord(char): form.format(ord(char)) for char in unseen}))


def is_telling(name: str) -> bool:
    """Whether a field of this name says how much, or to whom."""
    return kind_of_name(name) in (AMOUNT, ACCOUNT, CARD) or bool(_TELLING.search(name[-64:]))


@dataclass(frozen=True)
class Row:
    path: Path
    value: Any

    @property
    def name(self) -> str:
        """A name with a dot in it is quoted, so that it cannot pass for a nested field."""
        steps = (
            f".{step}" if isinstance(step, str) and _PLAIN_NAME.fullmatch(step) else f"[{_json(step)}]"
            for step in self.path
        )
        return "".join(steps).removeprefix(".")

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) and self.value.strip() else _json(self.value)

    @property
    def telling(self) -> bool:
        return is_telling(next((step for step in reversed(self.path) if isinstance(step, str)), ""))


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    more: bool  # It has values that are not among the rows.

    @property
    def fits(self) -> bool:
        return not self.more and all(len(row.text) <= LONG for row in self.rows)


def table(data: dict[str, Any], most: int = ROWS) -> Table:
    """Up to `most` values, with amounts and accounts first."""
    found = list(islice(_leaves(data, ()), LOOKED_AT))
    named = (row for row in sorted(found, key=lambda row: not row.telling) if _length(row.path) <= LONG)
    rows = list(islice(named, most))
    return Table(rows, len(rows) < len(found))


def _leaves(value: Any, path: Path) -> Iterator[Row]:
    if isinstance(value, dict | list) and (value or not path):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, step))
    else:
        yield Row(path, value)


def _length(path: Path) -> int:
    return sum(len(str(step)) for step in path)


def _json(value: Any) -> str:
    return exactjson.dumps(value).decode()
