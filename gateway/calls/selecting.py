"""Picks a part out of a result that is already filtered, so that no search or range can touch what is hidden."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from django.conf import settings

from audit import exactjson
from gateway.domain.answers import Refusal
from gateway.domain.reading import Selection
from registry.adapters.base import JSON

MOST_MATCHES = 10_000
EXCERPT = 300  # Characters of a matching line.
_UNITS: dict[type, str] = {str: "characters", list: "items", dict: "fields"}
_INDEX = re.compile(r"-?[0-9]{1,9}")

Steps = tuple[str | int, ...]


@dataclass(frozen=True)
class Selected:
    value: Any
    steps: Steps = ()  # Where it is.
    start: int = 0  # How many items, fields or characters of what is there come before it.
    notices: Sequence[str] = ()


def select(whole: Any, selection: Selection) -> Selected:
    """Raises `Refusal`."""
    steps = parse_path(selection.path)
    value, notices = whole, []
    for step in steps:
        value = _below(_parsed(value), str(step))
    if selection.fields:
        value = narrow(value, selection.fields)
        if missing := [path for path in selection.fields if not _has(value, path.split("."))]:
            notices.append(f"Nothing at `path` has the field `{missing[0]}`. A field is named from there down.")
    if selection.find:
        pattern = re.compile(re.escape(selection.find), re.IGNORECASE)
        value = list(islice(_matches(value, pattern, steps), MOST_MATCHES))
        more = " or more" if len(value) == MOST_MATCHES else ""
        notices.append(f"Matches: {len(value):,}{more}.")
    if not (selection.offset or selection.limit or selection.line):
        return Selected(value, steps, 0, notices)

    start, end = _range(value, selection)
    notices.append(f"From offset {start:,} of {len(value):,} {_UNITS[type(value)]}.")
    part = dict(islice(value.items(), start, end)) if isinstance(value, dict) else value[start:end]
    return Selected(part, steps, start, notices)


def blocks_within(blocks_at: str | None, selection: Selection) -> str | None:
    """Where the selected part holds content blocks, given where the whole does."""
    if not blocks_at or selection.find or selection.fields:
        return None
    place, steps = tuple(blocks_at.split(".")[1:]), parse_path(selection.path)
    if not steps:
        return blocks_at
    is_one_block = steps[:-1] == place and _INDEX.fullmatch(str(steps[-1]))
    return "result" if steps == place or is_one_block else None


def narrow(value: Any, fields: Sequence[str]) -> Any:
    return _only(_parsed(value), [path.split(".") for path in fields])


def _parsed(value: Any) -> Any:
    """A request that names fields takes a text for the JSON that it spells."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(exactjson.BadJSON):
            return exactjson.parse(value.encode(), max_depth=settings.REACH_MAX_NESTING)
    return value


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


def _has(value: Any, steps: Sequence[str]) -> bool:
    if not steps:
        return True
    if isinstance(value, list):
        return any(_has(item, steps) for item in value)
    return isinstance(value, dict) and steps[0] in value and _has(value[steps[0]], steps[1:])


def parse_path(path: str) -> Steps:
    """`items.3.body`, `items[3].body`, `items[*].body`, or a JSON Pointer, which can name any key."""
    if path.startswith("/"):
        return tuple(step.replace("~1", "/").replace("~0", "~") for step in path.split("/")[1:])
    dotted = re.sub(r"\[(-?\d+)\]", r".\1", re.sub(r"^\$(?=[.\[]|$)|\[\*?\]", "", path))
    return tuple(step for step in dotted.split(".") if step)


def spell_path(steps: Steps) -> str:
    names = tuple(map(str, steps))
    if parse_path(".".join(names)) == names:
        return ".".join(names)
    return "".join("/" + name.replace("~", "~0").replace("/", "~1") for name in names)


def _below(value: Any, step: str) -> Any:
    if isinstance(value, dict):
        if step in value:
            return value[step]
        there = f"The fields there are {', '.join(key[:40] for key in islice(value, 10))}."
    elif isinstance(value, list):
        if _INDEX.fullmatch(step) and -len(value) <= int(step) < len(value):
            return value[int(step)]
        if any(isinstance(item, dict) and step in item for item in value):
            return [item.get(step) if isinstance(item, dict) else None for item in value]
        there = f"There is an array of {len(value):,} items there, counted from 0."
    else:
        there = "What is there has no fields."
    raise Refusal("invalid_params", f"`path` leads nowhere at `{step[:100]}`. {there}")


def _range(value: Any, selection: Selection) -> tuple[int, int]:
    if not isinstance(value, str | list | dict):
        raise Refusal("invalid_params", "A range needs a text, an array or an object at `path`.")
    if selection.line:
        if not isinstance(value, str) or selection.offset:
            raise Refusal("invalid_params", "`line` needs a text at `path`, and goes with neither `offset` nor `find`.")
        start = _after_lines(value, 0, selection.line - 1)
        return start, _after_lines(value, start, selection.limit) if selection.limit else len(value)
    start, _, _ = slice(selection.offset, None).indices(len(value))
    return start, start + (selection.limit or len(value))


def _after_lines(text: str, start: int, count: int) -> int:
    for _ in range(count):
        start = text.find("\n", start) + 1
        if not start:
            return len(text)
    return start


def _matches(value: Any, pattern: re.Pattern[str], steps: Steps) -> Iterator[JSON]:
    if isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        for step, item in members:
            if isinstance(step, str) and pattern.search(step):  # Many replies have their records under a name or an id.
                yield {"path": spell_path((*steps, step))}
            yield from _matches(item, pattern, (*steps, step))
    elif value is not None:
        for match in _matching_lines(exactjson.as_text(value), pattern):
            yield {"path": spell_path(steps), **match} if steps else match


def _matching_lines(text: str, pattern: re.Pattern[str]) -> Iterator[JSON]:
    """Each line once. Of a long line, the characters around each match."""
    line, counted, end = 1, 0, 0
    while found := pattern.search(text, end):
        line += text.count("\n", counted, found.start())
        counted = found.start()
        earliest = max(0, counted - EXCERPT)
        start = text.rfind("\n", earliest, counted) + 1
        if not start and earliest:
            start = counted - EXCERPT // 3
        latest = max(start + EXCERPT, found.end())
        end = text.find("\n", found.end(), latest)
        if end < 0:
            end = latest
        yield {"line": line, "offset": start, "text": text[start:end]}
