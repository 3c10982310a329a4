"""The simplest part of a condition, a field compared with constants: written as CEL, and recognised in CEL."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from permissions.conditions.syntax import Node

ORDERS = ("<", "<=", ">", ">=")
METHODS = ("startsWith", "endsWith", "contains")
LISTS = ("in", "not in")
PRESENCE = ("has", "has not")
EVERY, SOME = "[all]", "[exists]"  # Steps that stand for the items of a list.

_LOOPS = {"all": EVERY, "exists": SOME}
_RESERVED = (
    *("as", "break", "const", "continue", "else", "false", "for", "function", "if", "import", "in", "let", "loop"),
    *("namespace", "null", "package", "return", "true", "var", "void", "while"),
)
Steps = tuple[str, ...]
_NO_LOOP: Mapping[str, Steps] = {}


@dataclass(frozen=True)
class Comparison:
    steps: Steps  # A variable, then the fields below it.
    operator: str
    values: tuple[Any, ...] = ()
    as_number: bool = False  # The field is text that holds a number.

    @property
    def path(self) -> str:
        return ".".join(step for step in self.steps if step not in (EVERY, SOME))

    def source(self) -> str:
        field, *steps = self.steps
        loop = ""
        for step in steps:
            if step in (EVERY, SOME):
                loop, field = f"{field}.{step.strip('[]')}", "item"
            elif is_identifier(step):
                field += f".{step}"
            else:
                field += f"[{literal(step)}]"
        test = self._test(field)
        return f"{loop}(item, {test})" if loop else test

    def _test(self, field: str) -> str:
        values = ", ".join(map(literal, self.values))
        if self.as_number:
            field = f"double({field})"
        match self.operator:
            case "has":
                return f"has({field})"
            case "has not":
                return f"!has({field})"
            case "in":
                return f"{field} in [{values}]"
            case "not in":
                return f"!({field} in [{values}])"
            case method if method in METHODS:
                return f"{field}.{method}({values})"
        return f"{field} {self.operator} {values}"


def is_identifier(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)) and name not in _RESERVED


def literal(value: Any) -> str:
    """A constant in CEL. A character that cannot be seen is escaped, so that the text reads as what it is."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(letter if letter.isprintable() else f"\\U{ord(letter):08x}" for letter in text)


def recognise(node: Node, variables: Mapping[str, Steps] = _NO_LOOP) -> Comparison | None:
    """`variables` has the path of the item, inside a loop."""
    if node.kind == "loop" and node.name in _LOOPS and len(node.parts) == 2:
        items = steps_of(node.parts[0])
        found = recognise(node.parts[1], {node.value: (*items, _LOOPS[node.name])}) if items else None
        return found if found and _LOOPS[node.name] in found.steps else None
    if node.kind == "unary" and node.name == "!" and node.parts[0].kind != "loop":
        found = recognise(node.parts[0], variables)
        opposites = {"in": "not in", "has": "has not"}
        if found and found.operator in opposites:
            return Comparison(found.steps, opposites[found.operator], found.values, found.as_number)
        return None
    match node.kind, node.parts:
        case "function", (field,) if node.name == "has":
            constants: tuple[Node, ...] = ()
        case "method", (field, constant) if node.name in METHODS:
            constants = (constant,)
        case "binary", (field, Node(kind="list") as listed) if node.name == "in":
            constants = listed.parts
        case "binary", (field, constant) if node.name in ("==", "!=", *ORDERS):
            constants = (constant,)
        case _:
            return None
    as_number = field.kind == "function" and field.name == "double" and len(field.parts) == 1
    steps = steps_of(field.parts[0] if as_number else field, variables)
    if not steps or not all(each.kind == "literal" and isinstance(each.value, str | int | float) for each in constants):
        return None
    return Comparison(steps, node.name, tuple(each.value for each in constants), as_number)


def steps_of(node: Node, variables: Mapping[str, Steps] = _NO_LOOP) -> Steps:
    """The path that a node names, or nothing if it computes its value."""
    match node.kind, node.parts:
        case "name", _:
            return variables.get(node.name, (node.name,))
        case "select", (holder,):
            name = node.name
        case "index", (holder, Node(kind="literal", value=str(name))) if name not in (EVERY, SOME):
            pass
        case _:
            return ()
    above = steps_of(holder, variables)
    return (*above, name) if above else ()


def tests(node: Node) -> Iterator[Node]:
    """The parts that `&&`, `||` and `!` join."""
    if node.kind in ("both", "either") or (node.kind == "unary" and node.name == "!"):
        for part in node.parts:
            yield from tests(part)
    else:
        yield node
