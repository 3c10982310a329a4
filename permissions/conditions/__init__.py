"""Conditions in CEL. One that cannot be evaluated exactly is never true, and never false either."""

from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

from permissions.conditions import syntax
from permissions.conditions.evaluation import Program, Unevaluable
from permissions.conditions.typecheck import SESSION_SCHEMA, TypeCheck
from permissions.conditions.types import Path
from registry.adapters.base import JSON

__all__ = ["SESSION_SCHEMA", "Condition", "Unevaluable", "compiled"]


class Condition:
    def __init__(self, source: str) -> None:
        """Raises `ValueError` with the cause."""
        self._tree = syntax.parse(source)
        self._program = Program(self._tree)
        self._reads = TypeCheck(self._tree, {}).reads
        self.variables = frozenset(path[0] for path in self._reads)

    def paths(self, variable: str, schema: JSON | None = None) -> Iterator[str]:
        """The fields of a variable that the condition reads, as dotted paths that pass through lists.

        Only the variable's schema tells that `"force" in params.body` names a field, and not an item of a list.
        """
        reads = self._reads
        if schema is not None:
            reads = TypeCheck(self._tree, {variable: schema}).reads
        for name, *steps in reads:
            if name == variable and steps:
                yield ".".join(steps)

    def reads_all_of(self, variable: str) -> bool:
        """Whether the condition uses the variable in a way that no path describes, as `size(params)` does."""
        return (variable,) in self._reads

    def type_errors(
        self, schemas: Mapping[str, JSON | None], *, boolean: bool = True, never_text: Collection[Path] = ()
    ) -> list[str]:
        """What is wrong with the condition's types, given the JSON Schema of each variable (`None` if unknown).

        Whether the fields in `paths` exist is left to the caller. A path in `never_text` is never a string.
        """
        return TypeCheck(self._tree, schemas, boolean=boolean, never_text=never_text).errors

    def holds(self, **variables: Any) -> bool:
        """Raises `Unevaluable` unless the answer is a boolean."""
        return self._program.holds(self._named(variables))

    def value(self, **variables: Any) -> Any:
        """Raises `Unevaluable` unless the answer is JSON."""
        return self._program.value(self._named(variables))

    def _named(self, variables: JSON) -> JSON:
        return {name: variables[name] for name in self.variables if name in variables}


compiled = lru_cache(maxsize=4096)(Condition)
