"""Conditions in CEL. One that cannot be evaluated exactly is never true, and never false either."""

import math
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any

# The evaluator has no cost limit, and crashes on very long expressions.
MAX_LENGTH = 1000
MAX_ITEMS = 1000

_INEXACT = b""  # Stands for a number that CEL cannot hold. JSON has no bytes, so it equals nothing and cannot get out.
_SURE = "{:.15g}"  # The digits that a double is sure of, so that a computed 0.1 + 0.2 is 0.3.
_STRING = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|//[^\n]*""")
_LOOP = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|map|filter)\s*\(")
_STEP = r"""\s*(?:\.\s*\??([A-Za-z_]\w*)\b(?!\s*\()|\[\s*["']([^"'.]*)["']\s*\]|\[\s*\d+\s*\])"""


class Unevaluable(Exception):
    pass


class Condition:
    def __init__(self, source: str) -> None:
        """Raises `ValueError` with the cause."""
        import cel  # Slow to import, and many gateways have no condition.

        if len(source) > MAX_LENGTH:
            raise ValueError(f"a condition has at most {MAX_LENGTH} characters")
        self._code = _STRING.sub(lambda found: " " * len(found[0]), source)
        if any(_LOOP.search(self._code, loop.end(), _closing(self._code, loop.end())) for loop in self._loops()):
            raise ValueError("a condition cannot loop inside a loop")
        try:
            self._program = cel.compile(source)
        except Exception as exc:
            raise ValueError(f"this is not valid CEL: {exc}") from None
        self.source = source
        self._has_loop = bool(self._loops())
        loop_names = {re.split(r"\W+", source[loop.end() :].strip())[0] for loop in self._loops()}
        self.variables = frozenset(self._program.variables()) - loop_names

    def _loops(self) -> list[re.Match[str]]:
        return list(_LOOP.finditer(self._code))

    def paths(self, variable: str) -> Iterator[str]:
        """The fields of a variable that the condition names, as dotted paths."""
        for start in re.finditer(rf"(?<![\w.]){variable}\b", self._code):
            steps, at = [], start.end()
            while step := re.compile(_STEP).match(self.source, at):
                steps.append(step[1] or step[2])
                at = step.end()
            if any(steps):
                yield ".".join(filter(None, steps))

    def type_errors(self, schemas: Mapping[str, dict[str, Any] | None]) -> list[str]:
        """What is wrong with the condition's types, given the JSON Schema of each variable (`None` if unknown)."""
        if not self.variables and not isinstance(self._program.execute({}), bool):
            return [f"`{self.source}` is not true or false. Compare it with something"]
        return []

    def holds(self, **variables: Any) -> bool:
        """Raises `Unevaluable` unless the answer is a boolean."""
        if not isinstance(answer := self._run(variables, "{!r}"), bool):
            raise Unevaluable
        return answer

    def value(self, **variables: Any) -> Any:
        """Raises `Unevaluable` unless the answer is JSON."""
        return _as_json(self._run(variables, _SURE))

    def _run(self, variables: dict[str, Any], spelling: str) -> Any:
        named = self.variables & variables.keys()
        exact = {name: self._convert(variables[name], name, spelling) for name in named}
        try:
            return self._program.execute(exact)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException:  # A panic in the evaluator is no `Exception`.
            raise Unevaluable from None

    def _convert(self, value: Any, key: str, spelling: str) -> Any:
        if isinstance(value, dict):
            return {name: self._convert(item, name, spelling) for name, item in value.items()}
        if isinstance(value, list):
            if self._has_loop and len(value) > MAX_ITEMS and key in self.source:
                raise Unevaluable
            return [self._convert(item, key, spelling) for item in value]
        if isinstance(value, Decimal) or (isinstance(value, int) and not -(2**63) <= value < 2**63):
            # CEL has only doubles, in which 500.00000000000000001 would pass for 500.
            if Decimal(spelling.format(double := float(Decimal(value)))) == value:
                return double
            if key in self.source:
                raise Unevaluable
            return _INEXACT
        return value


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


def _closing(code: str, start: int) -> int:
    depth = 1
    for at in range(start, len(code)):
        depth += {"(": 1, ")": -1}.get(code[at], 0)
        if depth == 0:
            return at
    return len(code)


compiled = lru_cache(maxsize=4096)(Condition)
