"""Which columns the database computes from which. What is computed from a hidden column is hidden too. Pure."""

import re
from collections.abc import Collection, Mapping

from registry.adapters.base import JSON

_SQLITE_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|(?P<comment>--[^\n]*|/\*.*?\*/)|.""", re.DOTALL)


def sources(name: str, expression: str, columns: JSON) -> list[str]:
    """The columns that an expression names, and the fields that it may read inside those that hold JSON."""
    text = expression.casefold()
    others = [other for other in columns if other != name]
    if not text:
        return others
    # A name with a quote in it is spelt another way here, so it counts as named.
    named = [
        other
        for other in others
        if re.search(r"[\"`]", other) or re.search(rf"(?<!\w){re.escape(other.casefold())}(?!\w)", text)
    ]
    if "json" in text or "->" in text or any(columns[other]["kind"] == "json" for other in named):
        named += re.findall(r"\w+", " ".join(re.findall(r"'([^']*)'", text)))
    return list(dict.fromkeys(named))


def of_columns(columns: JSON) -> dict[str, list[str]]:
    """The sources of each generated column. One that was imported without them may come from any column."""
    return {name: column.get("sources", list(columns)) for name, column in columns.items() if column.get("generated")}


def hidden_with(hidden: Collection[str], generated: Mapping[str, Collection[str]]) -> set[str]:
    """The columns that are computed from what these paths name, directly or through one another."""
    names = {path.casefold().removeprefix("rows.") for path in hidden}
    names |= {name.rpartition(".")[2] for name in names}
    found: set[str] = set()
    while True:
        more = {name for name, used in generated.items() if not names.isdisjoint(map(str.casefold, used))} - found
        if not more:
            return found
        found |= more
        names.update(map(str.casefold, more))


def sqlite_definitions(create_table: str) -> list[str]:
    """The text of each column, in order, and then of each constraint. SQLite keeps an expression nowhere else."""
    parts, depth = [""], 0
    for token in _SQLITE_TOKEN.finditer(create_table):
        if token[0] == "," and depth == 1:
            parts.append("")
        elif depth:
            parts[-1] += " " if token["comment"] else token[0]
        depth += {"(": 1, ")": -1}.get(token[0], 0)
    return parts
