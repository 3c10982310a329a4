"""Judges a path that staff wrote against a schema. Every key that takes a path is judged here."""

import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

from registry import paths, portable, spelling

JSON = dict[str, Any]
SIMILAR = 0.6  # How alike a name must be to be worth suggesting.
MOST_LISTED, DEEPEST_LISTED = 500, 6

_SYNTAX = (
    (r"[,;|]", "it holds a separator. Give each path an entry of its own"),
    (r"[*?]", "a path has no wildcards. Name each field, or the object around them"),
    (r"[\[\]]|(^|\.)\d+(\.|$)", "a path passes through arrays with no brackets or index"),
    (r"\s", "it holds a space. Give each path an entry of its own"),
    (r"""[/\\{}()"'`=<>]|^\$(\.|$)|^-|:$""", "a path is only names with dots between them"),
    (r"^\.|\.\.|\.$|^$", "one of its names is empty"),
)
# `hide` finds `$phone` and `ns:phone` by their plain name, so a path that no schema declares needs none of these.
_SIGNS = re.compile(r"[!#$%&+:^~]|(?<=[^.])@")


class Fit(IntEnum):
    """Where a path has several readings, the highest counts."""

    ABSENT = 0  # The schema lists its fields, and has no such one.
    UNJUDGED = 1  # The schema does not say.
    MISPLACED = 2  # Its last name is declared, but at another depth.
    MALFORMED = 3
    MISSPELT = 4  # A near miss of a declared field.
    DECLARED = 5


@dataclass(frozen=True)
class Resolved:
    fit: Fit
    nearest: str = ""  # The valid path that was probably meant.
    syntax: str = ""  # What is wrong with a malformed one.

    @property
    def refused(self) -> bool:
        return self.fit not in (Fit.DECLARED, Fit.UNJUDGED)


def best(readings: Iterable[Resolved]) -> Resolved:
    return max(readings, key=lambda each: (each.fit, bool(each.nearest)))


class Resolver:
    """`root` is what conditions call the whole value, `params` or `result`. No other key's path begins with it."""

    def __init__(self, schema: JSON | None, root: str = "") -> None:
        self.schema, self._root = schema or {}, root

    def path(self, path: str, *, star: bool = False) -> Resolved:
        """A path from the top. With `star`, a step `*` is any one field."""
        found = self._walk([self.schema], [], path.split("."), star=star)
        if found.fit == Fit.DECLARED:
            return found
        undeclared = path.split(".")[self._declared_steps(path) :]
        written = ".".join("any" if star and step == "*" else step for step in undeclared)
        return self._malformed(path, written, found) or found

    def field(self, path: str) -> Resolved:
        """What a condition reads, from the top. Its parser has seen to the syntax."""
        return self._walk([self.schema], [], self.steps(path))

    def steps(self, path: str) -> list[str]:
        """The steps of a path in which a declared name may hold dots itself."""
        steps: list[str] = []
        words = path.split(".")
        while words:
            count = 1
            for length in range(2, len(words) + 1):
                if paths.schemas(self.schema, [*steps, ".".join(words[:length])]):
                    count = length
            steps.append(".".join(words[:count]))
            del words[:count]
        return steps

    def anywhere(self, path: str) -> Resolved:
        """A path that may begin at any depth, in any case, and may name a field that the schema leaves out."""
        if path.casefold() in self._index.fields:
            return Resolved(Fit.DECLARED)
        first, *rest = path.split(".")
        starts = self._index.fields.get(first.casefold(), ())
        if starts:
            found = best(self._walk([field.schema], [first], rest, loose=True) for field in starts)
        elif meant := spelling.near_miss(first, self._index.names):
            found = Resolved(Fit.MISSPELT, ".".join([meant, *rest]))
        elif meant := spelling.near_miss(path, self._index.tails):  # `customer_phone` for `customer.phone`.
            found = Resolved(Fit.MISSPELT, meant)
        elif rest and (meant := self._elsewhere(rest[-1])):
            found = Resolved(Fit.MISPLACED, meant)
        elif self._index.allows_more:
            found = Resolved(Fit.UNJUDGED)
        else:
            found = Resolved(Fit.ABSENT, spelling.nearest(first, self._index.names, SIMILAR))
        if found.fit == Fit.DECLARED:
            return found
        if malformed := self._malformed(path, path, found):
            return malformed
        if sign := _SIGNS.search(path):
            cause = f"it holds `{sign[0]}`. Give each field an entry of its own, by its name with no sign or prefix"
            return Resolved(Fit.MALFORMED, found.nearest, cause)
        return found

    @cached_property
    def aliases(self) -> dict[str, str]:
        """What agents are offered in place of some names, by real name. Only parameters have aliases."""
        return portable.aliases(self.schema) if self._root == "params" else {}

    @property
    def names(self) -> Collection[str]:
        """The name of every declared field, at any depth."""
        return self._index.names

    @cached_property
    def declared(self) -> list[tuple[str, ...]]:
        """The steps of the declared fields, shallowest first. A schema may hold itself, so this has limits."""
        found: list[tuple[str, ...]] = []
        waiting: deque[tuple[tuple[str, ...], list[Any]]] = deque([((), [self.schema])])
        while waiting and len(found) < MOST_LISTED:
            above, schemas = waiting.popleft()
            parts = [part for schema in schemas for part in paths.alternatives(self.schema, schema)]
            for name, below in _fields(parts).items():
                found.append((*above, name))
                if len(above) + 1 < DEEPEST_LISTED:
                    waiting.append(((*above, name), below))
        return found[:MOST_LISTED]

    def _malformed(self, path: str, written: str, found: Resolved) -> Resolved | None:
        first, dot, rest = path.partition(".")
        declared = _fields(paths.alternatives(self.schema, self.schema))
        if first and dot and first.casefold() == self._root and self._root not in map(str.casefold, declared):
            return Resolved(Fit.MALFORMED, rest, f"a path does not begin with `{self._root}.`")
        syntax = next((cause for pattern, cause in _SYNTAX if re.search(pattern, written)), "")
        if any(unicodedata.category(letter) in ("Cc", "Cf") for letter in written):
            syntax = syntax or "it holds an invisible character"
        if not syntax:
            return None
        plain = re.sub(r"\[[^]]*\]|\.(\d+|\*)(?=\.|$)|^[$*]*[./]+", "", path).replace("/", ".").strip(" .")
        if any(re.search(pattern, plain) for pattern, _cause in _SYNTAX) or plain == path:
            plain = found.nearest if found.fit == Fit.MISSPELT else ""
        if (argument := re.sub(r"\W+", "_", path).strip("_")) in declared:  # As a REST tool names `filter[id]`.
            plain = argument
        return Resolved(Fit.MALFORMED, plain, syntax)

    def _declared_steps(self, path: str) -> int:
        """How many of its first steps are declared. Those may be spelt as oddly as the system likes."""
        steps = path.split(".")
        return next((count for count in range(len(steps) - 1, 0, -1) if paths.schemas(self.schema, steps[:count])), 0)

    def _walk(
        self, schemas: Sequence[Any], above: list[str], steps: list[str], *, star: bool = False, loose: bool = False
    ) -> Resolved:
        if not steps:
            return Resolved(Fit.DECLARED)
        parts = [part for each in schemas for part in paths.alternatives(self.schema, each)]
        fields = _fields(parts)
        step, *rest = steps
        any_field = star and step == "*"
        named = [name for name in fields if any_field or name == step or (loose and name.casefold() == step.casefold())]
        if named:
            below = [schema for name in named for schema in fields[name]]
            return self._walk(below, [*above, step], rest, star=star, loose=loose)

        # No rule ever sees an alias, so in an open object a rule on one would silently match nothing.
        real = next((name for name in fields if self.aliases.get(name) == step), "")
        if meant := real or spelling.near_miss(step, fields):
            return Resolved(Fit.MISSPELT, ".".join([*above, meant, *rest]))
        if not paths.is_open(parts):
            if meant := self._elsewhere(steps[-1]):
                return Resolved(Fit.MISPLACED, meant)
            if not (loose and _allows_more(parts)):
                similar = spelling.nearest(step, fields, SIMILAR)
                return Resolved(Fit.ABSENT, similar and ".".join([*above, similar, *rest]))
        others = [other for part in parts for other in paths.other_fields(part) if other and isinstance(other, dict)]
        if others and rest:  # The step is a key of a map, whose values are described.
            found = self._walk(others, [*above, step], rest, star=star, loose=loose)
            return replace(found, fit=Fit.UNJUDGED) if found.fit == Fit.DECLARED else found
        if meant := self._misplaced(fields, steps):
            return Resolved(Fit.MISSPELT, ".".join([*above, meant]))
        return Resolved(Fit.UNJUDGED)

    def _misplaced(self, fields: dict[str, list[Any]], steps: list[str]) -> str:
        """The path in an open object that these steps would be with one step more, or with fewer."""
        for at in range(1, len(steps)):
            if steps[at] in fields:
                return ".".join(steps[at:])
        near = list(fields)
        for name, schemas in fields.items():
            below = _fields(part for schema in schemas for part in paths.alternatives(self.schema, schema))
            if steps[0] in below:
                return ".".join([name, *steps])
            near += [f"{name}.{each}" for each in below]
        return spelling.near_miss(".".join(steps), near)  # A dot for an underscore, or the reverse.

    def _elsewhere(self, name: str) -> str:
        """The shortest path to a field of this name."""
        return next((field.path for field in self._index.fields.get(name.casefold(), ())), "")

    @cached_property
    def _index(self) -> "_Index":
        return _Index(self.schema)


@dataclass(frozen=True, slots=True)
class _Field:
    path: str
    schema: Any


class _Index:
    """Every declared field of a schema, shallowest first. A shared definition is listed once."""

    def __init__(self, root: JSON) -> None:
        self.fields: dict[str, list[_Field]] = {}  # By name, in lower case.
        self.names: set[str] = set()
        self.tails: set[str] = set()  # The last two steps of each field's path, and its name alone.
        self.allows_more = False  # Some object in it may have a field that it does not list.
        seen: set[int] = set()
        waiting = deque([_Field("", root)])
        while waiting:
            holder = waiting.popleft()
            parts = paths.alternatives(root, holder.schema)
            self.allows_more |= holder.schema is not False and _allows_more(parts)
            parts = [part for part in parts if id(part) not in seen]
            seen.update(map(id, parts))
            for part in parts:
                waiting += [_Field(holder.path, other) for other in paths.other_fields(part)]
                for name, schema in part.get("properties", {}).items():
                    field = _Field(f"{holder.path}.{name}".removeprefix("."), schema)
                    self.fields.setdefault(name.casefold(), []).append(field)
                    self.names.add(name)
                    self.tails.update([name, ".".join(field.path.split(".")[-2:])])
                    waiting.append(field)


def _allows_more(parts: Sequence[JSON]) -> bool:
    """Systems return fields that their documents leave out, so only `additionalProperties: false` rules one out."""
    closed = any(part.get("additionalProperties") is False for part in parts)
    return paths.is_open(parts) or (bool(_fields(parts)) and not closed)


def _fields(parts: Iterable[JSON]) -> dict[str, list[Any]]:
    found = defaultdict(list)
    for part in parts:
        for name, schema in part.get("properties", {}).items():
            found[name].append(schema)
    return dict(found)
