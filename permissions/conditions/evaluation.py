"""Runs a parsed condition.

In CEL `"1" != 1` is true, which would let a value of another type past a rule. So the evaluator is given the tree
written out again, with a strict function of ours in place of each operation that it is lax about.
"""

import logging
import math
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import Any

from permissions.conditions.syntax import Node, compile_cel
from registry.adapters.base import JSON

MAX_ITEMS = 1000

_EXACT = "{!r}"
_SURE = "{:.15g}"  # The digits that a double is sure of, so that a computed 0.1 + 0.2 is 0.3.
_NUMERAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?")
_COMPARES_AS: dict[type, type] = {int: float} | {
    kind: kind for kind in (type(None), bool, float, str, bytes, list, dict, datetime, timedelta)
}

# The evaluator logs a warning whenever one of our functions raises, which an agent could make it do at will.
logging.getLogger("cel").setLevel(logging.ERROR)


class Unevaluable(Exception):
    pass


class Program:
    def __init__(self, tree: Node) -> None:
        from cel import OptionalValue

        source = _strict_source(tree)
        self._program = compile_cel(source)
        self._functions = {name: function for name, function in _FUNCTIONS.items() if name in source}
        self._text = tree.text
        self._has_loop = any(node.kind == "loop" for node in tree.walk())
        self._inexact = OptionalValue.none()  # Stands for a number that CEL cannot hold. No operation accepts it.

    def holds(self, variables: JSON) -> bool:
        answer = self._run(variables, _EXACT)
        if not isinstance(answer, bool):
            raise Unevaluable
        return answer

    def value(self, variables: JSON) -> Any:
        return _as_json(self._run(variables, _SURE))

    def _run(self, variables: JSON, spelling: str) -> Any:
        context = {name: self._convert(value, name, spelling) for name, value in variables.items()}
        try:
            return self._program.execute(context | self._functions)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException:  # A panic in the evaluator is no `Exception`.
            raise Unevaluable from None

    def _convert(self, value: Any, key: str, spelling: str) -> Any:
        # The limit also covers what a loop's body reads, since that is read once for each item.
        if self._has_loop and isinstance(value, dict | list) and len(value) > MAX_ITEMS and key in self._text:
            raise Unevaluable
        if isinstance(value, dict):
            return {name: self._convert(item, name, spelling) for name, item in value.items()}
        if isinstance(value, list):
            return [self._convert(item, key, spelling) for item in value]
        if isinstance(value, Decimal) or (isinstance(value, int) and not -(2**63) <= value < 2**63):
            try:
                return _as_double(Decimal(value), spelling)
            except Unevaluable:
                return self._inexact
        return value


def _as_double(number: Decimal, spelling: str) -> float:
    """CEL has only doubles, in which 500.00000000000000001 would pass for 500."""
    double = float(number)
    if Decimal(spelling.format(double)) != number:
        raise Unevaluable
    return double


def _as_json(value: Any) -> Any:
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, float) and math.isfinite(value):
        return Decimal(_SURE.format(value))
    if value is None or isinstance(value, str | int):
        return value
    raise Unevaluable


def _strict_source(node: Node) -> str:
    parts = [_strict_source(part) for part in node.parts]
    listed = ", ".join(parts)
    match node.kind, node.name:
        case "binary", "==" | "!=" if any(part.is_null for part in node.parts):
            return f"({parts[0]} {node.name} {parts[1]})"  # Any value may be tested for null.
        case "binary", "==":
            return f"strict_equals({listed})"
        case "binary", "!=":
            return f"(!strict_equals({listed}))"
        case "binary", "in" if node.parts[1].kind == "list" and any(item.is_null for item in node.parts[1].parts):
            return f"strict_null_or_in({listed})"
        case "binary", "in":
            return f"strict_in({listed})"
        case "binary", "+" | "-" | "*" | "/":
            return f"strict_arithmetic('{node.name}', {listed})"
        case "binary", _:
            return f"({parts[0]} {node.name} {parts[1]})"
        case "function" | "method", "size":
            return f"strict_size({listed})"
        case "function", "double":
            return f"strict_double({listed})"
        case "function", _:
            return f"{node.name}({listed})"
        case "method", _:
            return f"{parts[0]}.{node.name}({', '.join(parts[1:])})"
        case "loop", _:
            return f"strict_range({parts[0]}).{node.name}({node.value}, {', '.join(parts[1:])})"
        case "select", _:
            return f"{parts[0]}.{node.name}"
        case "index", _:
            return f"{parts[0]}[{parts[1]}]"
        case "unary", _:
            return f"({node.name}{parts[0]})"
        case "both", _:
            return f"({' && '.join(parts)})"
        case "either", _:
            return f"({' || '.join(parts)})"
        case "ternary", _:
            return f"({parts[0]} ? {parts[1]} : {parts[2]})"
        case "list", _:
            return f"[{listed}]"
        case "map", _:
            entries = (f"{key}: {value}" for key, value in zip(parts[::2], parts[1::2], strict=True))
            return f"{{{', '.join(entries)}}}"
        case _:
            return node.name


def _equals(left: Any, right: Any) -> bool:
    kind = _COMPARES_AS.get(type(left))
    if kind is None or kind is not _COMPARES_AS.get(type(right)):
        raise Unevaluable
    # Every pair is compared, so that a mismatch of types counts wherever it is.
    if kind is list:
        pairs = [_equals(one, other) for one, other in zip(left, right, strict=False)]
        return len(left) == len(right) and all(pairs)
    if kind is dict:
        pairs = [_has_key(right, key) and _equals(item, right[key]) for key, item in left.items()]
        return len(left) == len(right) and all(pairs)
    if kind is float and not (math.isfinite(left) and math.isfinite(right)):
        raise Unevaluable
    return bool(left == right)


def _is_in(value: Any, container: Any) -> bool:
    """As `value == first || value == second || ...`, where one true side decides."""
    if isinstance(container, dict):
        return _has_key(container, value)
    if not isinstance(container, list):
        raise Unevaluable
    if type(value) in (str, int) and set(map(type, container)) <= {type(value)}:
        return value in container  # The usual case, and much faster inside a loop.
    mixed = False
    for item in container:
        try:
            if _equals(value, item):
                return True
        except Unevaluable:
            mixed = True
    if mixed:
        raise Unevaluable
    return False


def _is_null_or_in(value: Any, items: list[Any]) -> bool:
    return value is None or _is_in(value, [item for item in items if item is not None])


def _has_key(mapping: dict[Any, Any], key: Any) -> bool:
    if type(key) is str and key in mapping:
        return True
    if _is_in(key, list(mapping)):
        return True
    # Many systems read names in any case, and would take `Force` for the `force` that the rule found absent.
    if isinstance(key, str) and key.casefold() in map(str.casefold, mapping):
        raise Unevaluable
    return False


def _size(value: Any) -> int:
    """The evaluator's own counts the bytes of a string."""
    if not isinstance(value, str | bytes | list | dict):
        raise Unevaluable
    return len(value)


def _double(value: Any) -> float:
    """The evaluator's own rounds in silence, and reads "NaN" and "-inf"."""
    if type(value) is float:
        return value
    if type(value) is int or (type(value) is str and _NUMERAL.fullmatch(value)):
        return _as_double(Decimal(value), _EXACT)
    raise Unevaluable


def _arithmetic(operator: str, left: Any, right: Any) -> Any:
    """CEL does not mix integers and doubles, but a JSON number may arrive as either."""
    if {type(left), type(right)} == {int, float}:
        left, right = _double(left), _double(right)
    return _operation(operator).execute({"left": left, "right": right})


@cache
def _operation(operator: str) -> Any:
    return compile_cel(f"left {operator} right")


def _range(items: Any) -> Any:
    if not isinstance(items, list | dict) or len(items) > MAX_ITEMS:
        raise Unevaluable
    return items


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "strict_equals": _equals,
    "strict_in": _is_in,
    "strict_null_or_in": _is_null_or_in,
    "strict_size": _size,
    "strict_double": _double,
    "strict_arithmetic": _arithmetic,
    "strict_range": _range,
}
