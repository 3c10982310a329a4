"""Finds a name that a rule reads arriving a second time, with another value.

Many systems merge the query, the path, the headers and the body, and read names without regard to case or style. Such
a system may act on the value that no rule has seen.
"""

import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import dropwhile, product
from typing import Any
from urllib.parse import unquote

from msgspec import structs

from audit import exactjson
from permissions.rules import Rules
from registry import paths
from registry.adapters.base import JSON
from registry.catalogue import LiveTool
from registry.validation import Prepared

Steps = tuple[str, ...]
_BESIDE_THE_BODY = ("query", "header", "cookie")
# These say what a name is for and not whose it is: `filter[id]` means `id`, where `author[id]` does not.
_WRAPPERS = ("filter", "filters", "$filter", "where", "criteria", "query", "search", "q")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,100})?")


@dataclass(frozen=True, slots=True)
class _Arrival:
    """One path of the parameters, with the name under which a lenient system reads it."""

    steps: Steps
    location: str
    name: Steps
    values: list[Any]


def second_values(tool: LiveTool, params: JSON, read: list[set[Steps]]) -> Iterator[Steps]:
    """The paths at which a name that a rule reads has another value. `read` comes from `paths_by_rule`."""
    deepest = max((len(steps) for rule in read for steps in rule), default=0)
    if not deepest:
        return
    given = _by_path(params, deepest + 3)
    arrivals = [each for steps, values in given.items() for each in _arrivals(tool, steps, values)]
    for rule in read:
        for steps in rule:
            for own, other in product(_arrivals(tool, steps, given.get(steps, [])), arrivals):
                if own.name and other.steps not in rule and _competes(other, own, tool.version.spec.input_schema):
                    yield other.steps


def without_competing_defaults(tool: LiveTool, prepared: Prepared, read: list[set[Steps]]) -> Prepared:
    """A default that the gateway added must neither refuse the call nor reach the system as a second value."""
    if not prepared.defaulted:
        return prepared
    needed = {steps[0] for rule in read for steps in rule}
    optional = set(prepared.defaulted).difference(needed, tool.version.spec.input_schema.get("required", ()))
    if not optional:
        return prepared
    left_out = optional.intersection(steps[0] for steps in second_values(tool, prepared.params, read))
    params = {name: value for name, value in prepared.params.items() if name not in left_out}
    return structs.replace(prepared, params=params, defaulted=[name for name in prepared.defaulted if name in params])


def paths_by_rule(tool: LiveTool, rules: Rules) -> list[set[Steps]]:
    """The paths that each rule reads. A rule that reads a name in two places has seen both, so they may differ."""
    found: dict[str, set[Steps]] = defaultdict(set)
    for name in rules.bind:
        found["bind"].update(map(tuple, tool.bound_at(name)))
    for key, path in rules.reads(tool.version.spec.input_schema):
        found[key].add(tuple(tool.version.fields.params.steps(path)))
    return list(found.values())


def _competes(other: _Arrival, own: _Arrival, schema: JSON) -> bool:
    if _overlap(other.steps, own.steps):
        return False
    if not other.name:  # A whole body or filter. As text, it holds fields that no path reaches.
        return any(isinstance(text, str) and _gives_field(text, own) for text in other.values)
    if other.location in _BESIDE_THE_BODY and all(value is None for value in other.values):
        return False  # A null outside the body is not sent.
    # Some frameworks look for a nested field of the body in the query too.
    as_last_step = own.location == "body" and other.location in _BESIDE_THE_BODY and other.name == own.name[-1:]
    if "".join(other.name) == "".join(own.name) or as_last_step:
        return not _same_values(other.values, own.values) and not _declared_apart(other, own, schema)
    if not _overlap(other.name, own.name):
        return False
    if len(other.name) > len(own.name):  # Such as `amount[gt]`. The fields of a twin are compared with it as a whole.
        return len(other.name) - len(_words(other.steps[-1])) < len(own.name) or len(other.steps) == 1
    return not any(paths.objects(other.values))  # A plain value in the place of the object around it.


def _gives_field(text: str, own: _Arrival) -> bool:
    """Whether XML, JSON, a form or a table has a field of this name, unless it plainly has the same value."""
    if len(own.values) == 1:
        value = re.escape(exactjson.as_text(own.values[0]))
        text = re.sub(rf'''<([\w:-]+)>{value}</\1>|\s[\w:-]+="{value}"|"[\w-]+":\s*("?){value}\2\s*[,}}]''', " ", text)
    text = html.unescape(unquote(_ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)))
    text = re.sub(r"[-_\0]", "", _folded(text))
    name = re.escape(own.name[-1].replace("_", ""))
    assigned = rf"""\b{name}[\\"'\]\s]*[:=>\[]"""
    marked_up = rf"""[<:]{name}\b|["']{name}\\*["']|<!entity"""  # An XML entity can spell any name.
    column = rf"[,;\t|] *{name} *([,;\t|\r\n]|$)|^\W*{name} *[,;\t|\r\n]"
    return bool(re.search(f"{assigned}|{marked_up}|{column}", text))


def _overlap(one: Steps, other: Steps) -> bool:
    return one[: len(other)] == other[: len(one)]


def _declared_apart(other: _Arrival, own: _Arrival, schema: JSON) -> bool:
    """A system that declares both `id` and `ID` in one place tells them apart."""
    by_case = [step.casefold() for step in other.steps] == [step.casefold() for step in own.steps]
    declared = all(paths.schemas(schema, each.steps) for each in (other, own))
    return by_case and declared and other.location == own.location


def _same_values(others: list[Any], own: list[Any]) -> bool:
    return bool(own) and len({_spelt(value) for value in (*others, *own)}) == 1


def _spelt(value: Any) -> Any:
    """A query has only text, so there 7, "7" and ["7"] are one value."""
    if isinstance(value, list):
        items = tuple(map(_spelt, value))
        return items[0] if len(items) == 1 else items
    text = exactjson.as_text(value)
    return Decimal(text) if _NUMBER.fullmatch(text) else text


def _by_path(params: JSON, depth: int) -> dict[Steps, list[Any]]:
    found = defaultdict(list)
    for steps, value in _walk(params, (), depth):
        found[steps].append(value)
    return found


def _walk(value: Any, above: Steps, depth: int) -> Iterator[tuple[Steps, Any]]:
    for holder in paths.objects(value):
        for key, item in holder.items():
            yield (*above, key), item
            if depth > 1 and isinstance(item, dict | list):
                yield from _walk(item, (*above, key), depth - 1)


def _arrivals(tool: LiveTool, steps: Steps, values: list[Any]) -> Iterator[_Arrival]:
    location, names = tool.connector.adapter_class.sent_as(tool.version.spec.operation, list(steps))
    words = tuple(word for name in names for word in _words(name))
    yield _Arrival(steps, location, words, values)
    bare = tuple(dropwhile(_WRAPPERS.__contains__, words))
    if location and bare != words:
        yield _Arrival(steps, location, bare, values)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).upper().casefold()


def _words(name: str) -> Steps:
    """`Lines[0][unit_price]` reads as `lines`, `unitprice`."""
    return _short_words(name) if len(name) < 200 else _short_words.__wrapped__(name)


@lru_cache(maxsize=4096)
def _short_words(name: str) -> Steps:
    name = _folded(name).partition("\0")[0]
    parts = re.split(r"\[\d*\]|[\[\].]", name)
    # A sign such as the one in `date<` or `_id` makes another name.
    words = [re.sub(r"(?<=.)_|[^\w<>!=~@$]", "", part) for part in parts]
    return tuple(filter(None, words))
