"""How a workflow is declared, and how its expressions turn into values. Pure."""

import re
from typing import Annotated, Any

from pydantic import Field

from permissions.conditions import SESSION_SCHEMA, Unevaluable, compiled
from registry import paths
from registry.adapters.base import JSON, BadConfig, Strict
from registry.resolver import Resolver
from registry.settings import Name
from registry.spelling import suggestion
from registry.validation import Validator

MAX_STEPS = 20
VARIABLES = frozenset({"params", "session", "steps"})
ABSENT: Any = object()

_PATH = re.compile(r"(params|session|steps)(\.[A-Za-z_]\w*|\[\d+\])*")


class Step(Strict):
    name: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,39}$")]
    tool: Annotated[str, Field(pattern=r"^[^.]+\.[^.]+$", max_length=320)]
    params: JSON = {}  # Each string in it is an expression.
    when: str = ""


class Declaration(Strict):
    description: str = ""
    params: dict[Name, JSON] = {}  # A JSON Schema for each.
    required: list[Name] = []
    steps: Annotated[list[Step], Field(min_length=1, max_length=MAX_STEPS)]
    result: JSON | str = "steps"

    @property
    def input_schema(self) -> JSON:
        return {"type": "object", "properties": self.params, "required": self.required, "additionalProperties": False}

    def check(self, place: str) -> None:
        """Raises `BadConfig`, so that a slip shows when the workflow is saved and not halfway through a call."""
        if unknown := set(self.required) - set(self.params):
            raise BadConfig(f"{place}.required: there is no parameter '{min(unknown)}'.")
        try:
            Validator(self.input_schema)
        except ValueError as exc:
            raise BadConfig(f"{place}.params: this is not valid JSON Schema: {str(exc).splitlines()[0]}") from None
        earlier: set[str] = set()
        for step in self.steps:
            if step.name in earlier:
                raise BadConfig(f"{place}.steps: two are named '{step.name}'.")
            self._check(step.params, earlier, f"{place}.steps.{step.name}")
            if step.when:
                self._check(step.when, earlier, f"{place}.steps.{step.name}.when", boolean=True)
            earlier.add(step.name)
        self._check(self.result, earlier, f"{place}.result")

    def _check(self, template: Any, earlier: set[str], place: str, *, boolean: bool = False) -> None:
        for source in paths.strings(template):
            try:
                expression = compiled(source)
                if unknown := expression.variables - VARIABLES:
                    raise ValueError(f"'{min(unknown)}' is not params, session or steps")
            except ValueError as exc:
                raise BadConfig(f"{place}: {exc}. A string is CEL, so plain text needs quotes: \"'text'\".") from None
            for path in expression.paths("steps"):
                if (name := path.partition(".")[0]) not in earlier:
                    raise BadConfig(f"{place}: no earlier step is named '{name}'.")
            for path in expression.paths("params", self.input_schema):
                found = Resolver(self.input_schema).field(path)
                if found.refused:
                    raise BadConfig(f"{place}: the workflow has no parameter '{path}'.{suggestion(found.nearest)}")
            for path in expression.paths("session"):
                if paths.schemas(SESSION_SCHEMA, path) == []:
                    raise BadConfig(f"{place}: a session has no '{path}'.")
            if errors := expression.type_errors({"params": self.input_schema}, boolean=boolean):
                raise BadConfig(f"{place}: {errors[0]}")


def evaluate(template: Any, variables: JSON) -> Any:
    """Raises `Unevaluable`. A bare path is copied, not computed, so its numbers stay exact."""
    if isinstance(template, dict):
        return {key: value for key, part in template.items() if (value := evaluate(part, variables)) is not ABSENT}
    if isinstance(template, list):
        return [value for part in template if (value := evaluate(part, variables)) is not ABSENT]
    if not isinstance(template, str):
        return template
    if not _PATH.fullmatch(template):
        return compiled(template).value(**variables)
    found: Any = variables
    for name, index in re.findall(r"([A-Za-z_]\w*)|\[(\d+)\]", template):
        if isinstance(found, dict) and name in found:
            found = found[name]
        elif isinstance(found, list) and index and int(index) < len(found):
            found = found[int(index)]
        elif template.startswith("params") or (found is variables["steps"]):
            return ABSENT  # An optional parameter that was not given, or a step that was skipped.
        else:
            raise Unevaluable  # Leaving it out could turn "this order" into "every order".
    return found
