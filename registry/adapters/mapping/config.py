"""What staff write under a connector's `mapping`. Every path is in the system's own names."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from registry.adapters.base import Strict
from registry.adapters.exact import Exact

Path = Annotated[str, Field(min_length=1, max_length=200)]
Code = bool | int | str


class ResultField(Strict):
    name: str = Field("", pattern=r"^[A-Za-z0-9_-]{0,64}$", description="What agents and grants call it.")
    codes: dict[str, Code] = Field({}, description="Each word that agents see, with the system's code for it.")
    description: str = Field("", description="Replaces the imported description.")

    @model_validator(mode="after")
    def _one_word_each(self) -> Self:
        if len(set(map(text_of, self.codes.values()))) < len(self.codes):
            raise ValueError("two words have the same code")
        return self


class Parameter(ResultField):
    constant: Exact = Field(None, description="The value that is always sent. Agents do not see the parameter.")
    default: Exact = Field(None, description="The value when the agent gives none. With `codes`, a word.")

    @model_validator(mode="after")
    def _constant_stands_alone(self) -> Self:
        if self.constant is not None and (self.name or self.codes or self.description or self.default is not None):
            raise ValueError("agents never see a `constant`, so it goes with no other key")
        return self


class Error(Strict):
    field: Path = Field(description="The result field that tells. Alone, any value but an empty one or 0 is an error.")
    when: tuple[Code, ...] = Field((), description="The values that mean an error.")
    unless: tuple[Code, ...] = Field((), description="The values that mean success.")
    undeclared: bool = Field(False, description="The system sends the field although its document leaves it out.")

    @model_validator(mode="after")
    def _one_test(self) -> Self:
        if self.when and self.unless:
            raise ValueError("give `when` or `unless`, not both")
        return self


_OR_A_NAME = BeforeValidator(lambda given: {"name": given} if isinstance(given, str) else given)


class ToolMapping(Strict):
    params: dict[Path, Annotated[Parameter, _OR_A_NAME]] = {}
    result: dict[Path, Annotated[ResultField, _OR_A_NAME]] = {}
    error: Error | None = None


def text_of(code: Any) -> str:
    """Systems send one code now as 1, now as "1"."""
    return str(code).lower() if isinstance(code, bool) else str(code)
