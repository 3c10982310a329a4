"""Compares states: what an apply changes, and which changes from the admin it would undo. Pure."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from reach_project.configuration.state import State
from registry.adapters.base import JSON
from registry.differences import Change
from registry.importing import Report
from registry.wording import few

MOST_NAMES = 6
WIDEST_VALUE = 120


def summarise(names: Sequence[str]) -> str:
    return few(names, MOST_NAMES)


def describe(before: State, after: State, notes: dict[tuple[str, str], list[str]]) -> list[str]:
    """Each object that differs, with its keys and its `notes` below it."""
    lines = []
    for key in {**after, **before}:
        old, new = before.get(key), after.get(key)
        details = [] if new is None else [*_changes(old or {}, new), *notes.get(key, [])]
        if details or (old is None) != (new is None):
            sign = "+" if old is None else "-" if new is None else "~"
            lines += [f"{sign} {key[0].removesuffix('s')} {key[1]}", *(f"    {line}" for line in details)]
    return lines


def imported(report: Report) -> list[str]:
    """What an import did to the tools, and how each differs."""
    outcomes = [
        ("+", "", report.added),
        ("~", "", report.changed),
        ("-", "", report.removed),
        ("?", " waiting for staff", report.waiting),
        ("=", " no longer waiting", report.withdrawn),
    ]
    lines = []
    for sign, state, tools in outcomes:
        if tools:
            names = summarise([tool.partition(".")[2] for tool in tools])
            lines.append(f"{sign} {len(tools):,} tool{'s' * (len(tools) > 1)}{state}: {names}")
            lines += [f"    {line}" for tool in tools for line in of_tool(tool, report.changes.get(tool, []))]
    return lines


def of_tool(name: str, changes: Sequence[Change]) -> list[str]:
    """A system chose these words, so none may reach a terminal as a control character."""
    lines = [f"{name}: {'BREAKING' if change.breaking else 'compatible'}: {change}" for change in changes]
    return [line if line.isprintable() else repr(line) for line in lines]


def _changes(old: JSON, new: JSON, prefix: str = "") -> Iterator[str]:
    for key in {**new, **old}:
        was, now = old.get(key), new.get(key)
        if was == now:
            continue
        if key == "grants" and not prefix:
            yield from (f"- grant {_grant(grant)}" for grant in _without(was or [], now or []))
            yield from (f"+ grant {_grant(grant)}" for grant in _without(now or [], was or []))
        elif isinstance(was or now, dict) and (key == "tools" or (isinstance(was, dict) and isinstance(now, dict))):
            yield from _changes(was or {}, now or {}, f"{prefix}{key}.")
        elif was is None or now is None:
            yield f"+ {prefix}{key}: {_show(now)}" if was is None else f"- {prefix}{key}: {_show(was)}"
        elif isinstance(was, list) and isinstance(now, list) and max(len(was), len(now)) > MOST_NAMES:
            yield f"~ {prefix}{key}: adds {_show(_without(now, was))}, removes {_show(_without(was, now))}"
        else:
            yield f"~ {prefix}{key}: {_show(was)} -> {_show(now)}"


def _without(items: list[Any], others: list[Any]) -> list[Any]:
    left = list(items)
    for other in others:
        if other in left:
            left.remove(other)
    return left


def _grant(grant: JSON) -> str:
    rules = [f"{key}: {_show(value)}" for key, value in grant.items() if key != "tools"]
    return "; ".join([summarise(grant["tools"]), *rules])


def _show(value: Any) -> str:
    if isinstance(value, list):
        return f"[{summarise([_show(item) for item in value])}]"
    if isinstance(value, dict):
        return f"{{{summarise([f'{key}: {_show(item)}' for key, item in value.items()])}}}"
    text = (value if value.isprintable() else repr(value)) if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= WIDEST_VALUE else f"{text[:WIDEST_VALUE]}..."


def conflicts(applied: State, before: State, after: State) -> list[str]:
    """What differed from the last apply, and would now be changed again. Where the file agrees, nothing is."""
    lines = []
    for key in {**before, **after}:
        place = ".".join(key)
        if key not in before:
            if key in applied:
                lines.append(f"{place}: was removed in the admin")
            continue
        if key in applied:
            lines += undone(place, applied[key], before[key], after.get(key, {}))
        elif key not in after or distance(before[key], after[key]):
            lines.append(f"{place}: was made in the admin")
    return lines


def undone(place: str, applied: JSON, before: JSON, after: JSON) -> list[str]:
    """The conflicts within one object."""
    base, old, new = _flatten(applied), _flatten(before), _flatten(after)
    found = defaultdict(list)
    for entry in sorted({*base, *old}):
        if base.get(entry) != old.get(entry) != new.get(entry):
            verb = "added" if entry not in base else "removed" if entry not in old else "changed"
            found[entry[0], verb].append(entry[1])
    return [
        f"{place}.{path}: {verb} in the admin" + (f" ({summarise(items)})" if any(items) else "")
        for (path, verb), items in found.items()
    ]


def distance(one: JSON, other: JSON) -> int:
    """In how many parts two objects differ."""
    first, second = _flatten(one), _flatten(other)
    return sum(first.get(entry) != second.get(entry) for entry in {*first, *second})


def _flatten(state: JSON, prefix: str = "") -> dict[tuple[str, str], Any]:
    """The smallest parts that can change alone, by path and list item."""
    entries: dict[tuple[str, str], Any] = {}
    for key, value in state.items():
        if key == "grants" and not prefix:
            # By tool, so that a revoked grant is missed even where the file has since reworded or regrouped it.
            for grant in value:
                # `overrides` allows nothing by itself, and an upgrade sets it with no change in the admin.
                own = {name: rule for name, rule in grant.items() if name not in ("tools", "overrides")}
                rules = json.dumps(own, sort_keys=True)
                for tool in grant["tools"]:
                    entries.setdefault((key, tool), set()).add(rules)
        elif isinstance(value, dict) and value:
            entries |= _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list) and value and all(isinstance(item, str) for item in value):
            entries |= {(prefix + key, item): True for item in value}
        else:
            entries[prefix + key, ""] = [value]
    return entries
