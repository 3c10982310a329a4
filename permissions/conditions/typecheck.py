"""Gives each part of a condition a type, and finds the parts that could never work or never match.

A part is an error only if no value that the schemas allow would do. What they leave open is checked when it runs.
"""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from permissions.conditions import types
from permissions.conditions.evaluation import Program, Unevaluable
from permissions.conditions.syntax import LOOPS, TYPE_NAMES, Node
from permissions.conditions.types import ANY, KINDS, NUMBERS, Path, Type
from registry import spelling
from registry.adapters.base import JSON

SESSION_SCHEMA: JSON = {
    "type": "object",
    "properties": {
        "agent": {"type": "string"},
        "user": {"type": "string"},
        "verified": {"type": "boolean"},
        "tenant": {"type": "string"},
        "scene": {"type": "string"},
        "claims": {"type": "object"},
        "labels": {"type": "array", "items": {"type": "string"}},
    },
    "additionalProperties": False,
}

# Each signature maps the kinds of the operands to the kind of the result.
Signatures = dict[tuple[str, ...], str]

_ARITHMETIC: Signatures = {(kind, kind): kind for kind in NUMBERS}
_ARITHMETIC |= {("int", "double"): "double", ("double", "int"): "double"}
_ORDER: Signatures = {
    **dict.fromkeys(product(NUMBERS, NUMBERS), "bool"),
    **{(kind, kind): "bool" for kind in ("string", "bytes", "bool", "timestamp", "duration")},
}
_TIME: Signatures = {("timestamp", "duration"): "timestamp", ("duration", "duration"): "duration"}
_SIZE: Signatures = {(kind,): "int" for kind in ("string", "bytes", "list", "map")}
_OPERATORS: dict[str, Signatures] = {
    **dict.fromkeys(("<", "<=", ">", ">="), _ORDER),
    "+": _ARITHMETIC | _TIME | {(kind, kind): kind for kind in ("string", "bytes", "list")},
    "-": _ARITHMETIC | _TIME | {("timestamp", "timestamp"): "duration", ("int",): "int", ("double",): "double"},
    "*": _ARITHMETIC,
    "/": _ARITHMETIC,
    "%": {("int", "int"): "int", ("uint", "uint"): "uint"},
    "!": {("bool",): "bool"},
}
_FUNCTIONS: dict[str, Signatures] = {
    **{name: {(kind,): name for kind in (*NUMBERS, "string")} for name in NUMBERS},
    "string": {(kind,): "string" for kind in (*NUMBERS, "string", "bytes", "timestamp", "duration")},
    "bytes": {("string",): "bytes", ("bytes",): "bytes"},
    "timestamp": {("string",): "timestamp", ("timestamp",): "timestamp"},
    "duration": {("string",): "duration", ("duration",): "duration"},
    "type": {(kind,): "type" for kind in ANY},
    "size": _SIZE,
}
_DATE_PARTS = ("getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear")
_TIME_PARTS = ("getHours", "getMinutes", "getSeconds", "getMilliseconds")
_METHODS: dict[str, Signatures] = {
    **{name: {("string", "string"): "bool"} for name in ("contains", "startsWith", "endsWith", "matches")},
    **{name: {("timestamp",): "int"} for name in _DATE_PARTS},
    **{name: {("timestamp",): "int", ("duration",): "int"} for name in _TIME_PARTS},
    "size": _SIZE,
}
_NUMERAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")

Scope = Mapping[str, Type]  # The variables of the loops that a part is inside.


class TypeCheck:
    """One pass over a condition. `errors` and `reads` hold what it found."""

    def __init__(
        self,
        tree: Node,
        schemas: Mapping[str, JSON | None],
        *,
        boolean: bool = False,
        never_text: Collection[Path] = (),
    ) -> None:
        self.errors: list[str] = []
        self.reads: list[Path] = []
        self._schemas = {**schemas, "params": schemas.get("params") or {"type": "object"}, "session": SESSION_SCHEMA}
        self._never_text = never_text
        self._tested_with_has: set[Path] = set()
        if boolean:
            self._require_boolean(tree, {})
        else:
            self._read(tree, {})

    def _error(self, node: Node, cause: str, fix: str = "") -> Type:
        """The part's type is left open, so that one slip gives one error."""
        message = f"in `{node.text}`, {cause}"
        if fix:
            message += f". {fix}"
        if message not in self.errors:
            self.errors.append(message)
        return Type()

    def _read(self, node: Node, scope: Scope) -> Type:
        """The type of a part whose whole value is used."""
        found = self._infer(node, scope)
        self._record(found)
        if found.paths and all(path in self._never_text for path in found.paths):
            return replace(found, kinds=found.kinds - {"string"})
        return found

    def _record(self, used: Type) -> None:
        for path in used.paths:
            if path not in self.reads:
                self.reads.append(path)

    def _require_boolean(self, node: Node, scope: Scope) -> None:
        found = self._read(node, scope)
        if "bool" not in found.kinds:
            self._error(node, f"the value is {found}, not a boolean", "Compare it with something")

    def _infer(self, node: Node, scope: Scope) -> Type:
        match node.kind, node.name:
            case "literal", _:
                return _literal(node)
            case "name", _:
                return self._variable(node, scope)
            case "select", _:
                return self._field(node, self._infer(node.parts[0], scope), node.name)
            case "index", _:
                return self._index(node, scope)
            case "loop", _:
                return self._loop(node, scope)
            case "list", _:
                return replace(types.of("list"), items=tuple(self._read(part, scope) for part in node.parts))
            case "map", _:
                return self._map(node, scope)
            case "both" | "either", _:
                for part in node.parts:
                    self._require_boolean(part, scope)
                return types.of("bool")
            case "ternary", _:
                return self._ternary(node, scope)
            case "binary", "==" | "!=":
                left, right = node.parts
                self._compare(node, left, self._read(left, scope), right, self._read(right, scope))
                return types.of("bool")
            case "binary", "in":
                self._membership(node, scope)
                return types.of("bool")
            case "function", "has" if len(node.parts) == 1:
                self._tested_with_has.update(self._read(node.parts[0], scope).paths)
                return types.of("bool")
            case "function", "dyn" if len(node.parts) == 1:
                return self._infer(node.parts[0], scope)
            case "function" | "method", _:
                return self._call(node, scope)
            case _:
                return self._operator(node, scope)

    def _variable(self, node: Node, scope: Scope) -> Type:
        if node.name in scope:
            return scope[node.name]
        if node.name in TYPE_NAMES:
            return types.of("type")
        schema = self._schemas.get(node.name) or {}
        return replace(types.of_schema(schema, schema), paths=((node.name,),))

    def _field(self, node: Node, holder: Type, name: Any) -> Type:
        found = holder.field(name)
        if "map" not in holder.kinds:
            fix = ""
            if "list" in holder.kinds:
                fix = f"Loop over it, as in `{node.parts[0].text}.all(item, item.{name} ...)`"
            self._error(node, f"`{node.parts[0].text}` is {holder}, which has no fields", fix)
        else:
            self._check_name(node, node.parts[0], holder, name)
        if not isinstance(name, str):
            self._record(holder)
        return found

    def _check_name(self, node: Node, owner: Node, holder: Type, name: Any) -> None:
        """The caller checks the paths. This covers the fields that a dotted path cannot name."""
        has_path = bool(holder.paths) and isinstance(name, str) and name != "" and "." not in name
        if not has_path and holder.is_closed() and name not in holder.declared():
            self._error(node, f"`{owner.text}` has no field {_spelt(name)}", _nearest(name, holder.declared()))

    def _index(self, node: Node, scope: Scope) -> Type:
        holder, key = self._infer(node.parts[0], scope), self._read(node.parts[1], scope)
        in_list = "list" in holder.kinds and bool(key.kinds & {"int", "uint"})
        in_map = "map" in holder.kinds and bool(key.kinds & holder.key().kinds)
        if in_list and not in_map:
            return holder.item()
        if in_map and node.parts[1].kind == "literal":
            return self._field(node, holder, node.parts[1].value)
        self._record(holder)
        if in_map and not in_list:
            return holder.any_field()
        if in_map:
            return Type()
        return self._error(node, f"`{node.parts[0].text}` is {holder}, which cannot be indexed by {key}")

    def _loop(self, node: Node, scope: Scope) -> Type:
        source, *body = node.parts
        items = self._read(source, scope)
        if "list" in items.kinds and "map" in items.kinds:
            item = Type(paths=items.paths)
            if not items.is_open:
                item = types.union([items.item(), items.key()])
        elif "list" in items.kinds:
            item = items.item()
        elif "map" in items.kinds:
            item = items.key()
        else:
            item = self._error(node, f"`{source.text}` is {items}, and a loop needs a list or an object")
        inside = {**scope, node.value: item}

        tests = body
        if node.name == "map":
            tests = body[:-1]
        if len(tests) > 1:
            self._error(node, f"`{node.name}` has too many arguments", f"Write `.{node.name}({node.value}, ...)`")
        for test in tests:
            self._require_boolean(test, inside)
        if node.name == "map":
            return replace(types.of("list"), items=(self._read(body[-1], inside),))
        if node.name == "filter":
            return replace(types.of("list"), items=(item,))
        return types.of("bool")

    def _map(self, node: Node, scope: Scope) -> Type:
        parts = [self._read(part, scope) for part in node.parts]
        fields = {}
        if all(key.kind == "literal" for key in node.parts[::2]):
            fields = {key.value: value for key, value in zip(node.parts[::2], parts[1::2], strict=True)}
        return replace(types.of("map"), items=tuple(parts[::2]), fields=fields)

    def _ternary(self, node: Node, scope: Scope) -> Type:
        test, first, second = node.parts
        self._require_boolean(test, scope)
        one, other = self._infer(first, scope), self._infer(second, scope)
        if not _comparable(one, other) and not first.is_null and not second.is_null:
            self._error(node, f"`{first.text}` is {one} and `{second.text}` is {other}", "Give both one type")
        return types.union([one, other])

    def _membership(self, node: Node, scope: Scope) -> None:
        left, right = node.parts
        value, container = self._read(left, scope), self._read(right, scope)
        if right.kind == "list":
            for part, item in zip(right.parts, container.items, strict=True):
                self._compare(node, left, value, part, item)
        elif not container.kinds & {"list", "map"}:
            fix = ""
            if "string" in container.kinds:
                fix = f"To search a string, write `{right.text}.contains({left.text})`"
            self._error(node, f"`{right.text}` is {container}, and `in` needs a list or an object", fix)
        elif "map" not in container.kinds:
            self._compare(node, left, value, replace(right, kind="index", text=f"{right.text}[i]"), container.item())
        elif "list" not in container.kinds:
            self._compare(node, left, value, replace(right, kind="index", text=f"{right.text}'s key"), container.key())
            if left.kind == "literal" and isinstance(left.value, str):
                self._check_name(node, right, container, left.value)
                self._record(container.field(left.value))

    def _compare(self, node: Node, left: Node, one: Type, right: Node, other: Type) -> None:
        if left.is_null or (left.kind == "literal" and right.kind != "literal"):
            left, one, right, other = right, other, left, one
        if right.is_null:
            self._compare_with_null(node, left, one)
        elif not _comparable(one, other):
            cause = f"`{left.text}` is {one} and `{right.text}` is {other}, so they are never equal"
            self._error(node, cause, _conversion(left, one, right, other))
        elif one.kinds == other.kinds == {"list"}:
            for mine, theirs in product(one.items or [one.item()], other.items or [other.item()]):
                if not (one.items and other.items) and not _comparable(mine, theirs):
                    self._error(node, f"one list holds {mine} and the other {theirs}, so they are never equal")
        elif one.kinds == other.kinds == {"map"}:
            for name in {*one.fields, *other.fields}:
                mine, theirs = one.field(name), other.field(name)
                if not _comparable(mine, theirs):
                    self._error(node, f"{_spelt(name)} is {mine} on one side and {theirs} on the other")
        elif right.kind == "literal" and left.kind != "literal":
            self._compare_with_constant(node, left, one, right.value)

    def _compare_with_null(self, node: Node, left: Node, found: Type) -> None:
        # Only parameters and the session are sure to fit their schema. Systems send nulls that theirs does not mention.
        sure = [path for path in found.paths if path[0] in ("params", "session")]
        if "null" not in found.kinds and sure and not self._tested_with_has.issuperset(sure):
            fix = f"To test whether it is there, write `has({left.text})`"
            self._error(node, f"`{left.text}` is {found} and never null", fix)

    def _compare_with_constant(self, node: Node, left: Node, found: Type, value: Any) -> None:
        if found.admits(value):
            return
        if found.constants:
            listed = ", ".join(map(_spelt, found.constants[:12]))
            fix = _nearest(value, list(found.constants)) or f"Its values include {listed}"
            self._error(node, f"`{left.text}` is never {_spelt(value)}", fix)
        else:
            self._error(node, f"`{left.text}` is {found}, so it is never {value}")

    def _operator(self, node: Node, scope: Scope) -> Type:
        operands = [self._read(part, scope) for part in node.parts]
        kinds = _results(_OPERATORS[node.name], operands)
        if not kinds:
            fix = ""
            if len(operands) == 2:
                fix = _conversion(node.parts[0], operands[0], node.parts[1], operands[1])
            return self._error(node, f"`{node.name}` does not work where {_described(node, operands)}", fix)
        if _OPERATORS[node.name] is _ORDER:
            self._check_order(node, operands)
        if node.name == "/" and "int" in kinds:
            self._check_division(node, operands)
        if node.name == "+" and "list" in kinds:
            return Type(kinds, items=tuple(each.item() for each in operands))
        return Type(kinds)

    def _check_order(self, node: Node, operands: list[Type]) -> None:
        for constant, other, found in zip(node.parts, reversed(node.parts), reversed(operands), strict=True):
            if _is_quoted_number(constant) and not found.is_date_or_time():
                cause = 'strings are ordered as text, in which "99" is above "100"'
                self._error(node, cause, f"Compare `double({other.text})` with {constant.value}, without quotes")

    def _check_division(self, node: Node, operands: list[Type]) -> None:
        """The agent chooses between 599 and 599.0, and must not thereby choose whether the remainder is dropped."""
        if any(found.kinds >= {"int", "double"} and not found.is_open for found in operands):
            left, right = node.parts
            fix = f"Write `double({left.text}) / double({right.text})`"
            self._error(node, "the remainder is dropped whenever both numbers are whole", fix)

    def _call(self, node: Node, scope: Scope) -> Type:
        arguments = [self._read(part, scope) for part in node.parts]
        known, others = _FUNCTIONS, ["has", "dyn"]
        if node.kind == "method":
            known, others = _METHODS, list(LOOPS)
        if node.name in others:
            return self._error(node, f"`{node.name}` has the wrong number of arguments")
        if node.name not in known:
            fix = _nearest(node.name, [*known, *others]) or f"There are {', '.join(sorted([*known, *others]))}"
            return self._error(node, f"there is no {node.kind} `{node.name}`", fix)
        kinds = _results(known[node.name], arguments)
        if not kinds:
            if node.name == "contains" and len(arguments) == 2 and arguments[0].kinds & {"list", "map"}:
                fix = f"Write `{node.parts[1].text} in {node.parts[0].text}`"
            else:
                fix = f"It takes {_takes(known[node.name])}"
            return self._error(node, f"`{node.name}` does not work where {_described(node, arguments)}", fix)
        if node.parts[-1].kind == "literal" and not _accepts_its_constant(node):
            return self._error(node, f"`{node.name}` cannot read {node.parts[-1].text}", _EXAMPLES.get(node.name, ""))
        return Type(kinds)


_EXAMPLES = {
    "timestamp": 'Write it as "2027-01-31T00:00:00Z"',
    "duration": 'Write it as "24h" or "1h30m"',
    "matches": "It takes a regular expression without look-around or back-references",
}


def _literal(node: Node) -> Type:
    if isinstance(node.value, int) and node.name.endswith(("u", "U")):
        return types.of("uint")
    return types.of_constant(node.value)


def _is_quoted_number(node: Node) -> bool:
    return node.kind == "literal" and isinstance(node.value, str) and bool(_NUMERAL.fullmatch(node.value))


def _comparable(one: Type, other: Type) -> bool:
    if one.kinds & NUMBERS and other.kinds & NUMBERS:
        return True
    shared = one.kinds & other.kinds
    return bool(shared - {"null"}) or (bool(shared) and {"null"} in (one.kinds, other.kinds))


def _results(signatures: Signatures, operands: list[Type]) -> frozenset[str]:
    return frozenset(
        result
        for kinds, result in signatures.items()
        if len(kinds) == len(operands) and all(kind in each.kinds for kind, each in zip(kinds, operands, strict=True))
    )


def _accepts_its_constant(call: Node) -> bool:
    """Whether a call can read its constant pattern, time or number. Only the evaluator knows."""
    *receiver, constant = call.parts
    text = Node("literal", "''", "''", value="")
    trial = replace(call, parts=(*(text for _ in receiver), constant))
    try:
        return not Program(Node("binary", call.text, "==", (trial, Node("literal", "null", "null")))).holds({})
    except Unevaluable:
        return False


def _conversion(left: Node, one: Type, right: Node, other: Type) -> str:
    """How to give two operands one type."""
    for text, words, number, digits in ((left, one, right, other), (right, other, left, one)):
        if "string" in words.kinds and digits.kinds & NUMBERS:
            if _is_quoted_number(text):
                return f"Write {text.value} without quotes"
            return f"Write `string({number.text})` to compare text, or `double({text.text})` to compare numbers"
        if text.kind == "literal" and text.value in ("true", "false") and "bool" in digits.kinds:
            return f"Write {text.value} without quotes"
        if "list" in words.kinds and "list" not in digits.kinds:
            return f"Use `in`, `size` or a loop on `{text.text}`"
    return "Give both sides one type"


def _described(node: Node, operands: list[Type]) -> str:
    known = [f"`{part.text}` is {each}" for part, each in zip(node.parts, operands, strict=True) if not each.is_open]
    return " and ".join(known) or f"it has {len(operands)} arguments"


def _takes(signatures: Signatures) -> str:
    return ", or ".join(sorted(" and ".join(KINDS[kind] for kind in kinds) for kinds in signatures))


def _spelt(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=repr)


def _nearest(word: Any, known: list[Any]) -> str:
    if not isinstance(word, str):
        return ""
    names = [each for each in known if isinstance(each, str)]
    return spelling.suggestion(spelling.nearest(word, names, cutoff=0.6)).strip()
