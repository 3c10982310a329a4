"""What a grant says besides its tools. The same keys serve `reach.yaml` and the admin."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, field_serializer

from permissions.conditions import SESSION_SCHEMA, compiled
from registry import spelling
from registry.adapters.base import JSON, Strict
from registry.secrets import digest_of
from registry.settings import AS_IT_LOOKS, FieldPath, Name
from registry.units import Duration, between

SESSION_FIELDS = tuple(SESSION_SCHEMA["properties"])


def _session_field(source: str) -> str:
    first, _, rest = source.partition(".")
    name, _, below = rest.partition(".")
    if first != "session" or name not in SESSION_FIELDS or (below and name != "claims"):
        valid = [f"session.{name}" for name in SESSION_FIELDS]
        raise ValueError(
            f"expected one of {', '.join(valid)}." + spelling.suggestion(spelling.near_miss(source, valid))
        )
    return source


def _condition_over(*variables: str) -> AfterValidator:
    def check(source: str) -> str:
        condition = compiled(source)
        if unknown := condition.variables.difference(variables):
            cause = f"this condition can read {' and '.join(variables)}, not {', '.join(sorted(unknown))}."
            raise ValueError(cause + spelling.suggestion(spelling.near_miss(min(unknown), variables)))
        for path in condition.paths("session"):
            _session_field(f"session.{path}")
        return source

    return AfterValidator(check)


def _source(value: Any) -> Any:
    return _session_field(value) if isinstance(value, str) and value.startswith("session.") else value


Expression = Annotated[str, _condition_over("params", "session")]
Moment = Annotated[datetime, AfterValidator(lambda at: at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC))]


class Constant(Strict):
    constant: str = Field(description="A text that is sent as it stands, though it looks like a parameter's name.")


class Requirement(Strict):
    tool: Name = Field(description="A read tool that the gateway calls first. The agent needs no grant for it.")
    params: dict[FieldPath, Annotated[str | int | bool | Constant, AfterValidator(_source)]] = Field(
        default={}, description="Its parameters, each `params.PATH`, `session.FIELD` or a constant."
    )
    when: Annotated[str, Field(min_length=1), _condition_over("result", "params", "session")] = Field(
        description="A CEL condition over its `result`, `params` and `session` that must be true."
    )

    @cached_property
    def key(self) -> str:
        return digest_of(self.model_dump())[:32]


class Budget(Strict):
    sum: Annotated[str, Field(pattern=r"^(params(\.[^.]+)+)?$")] = Field(
        default="", description="The amount to add up, such as `params.body.amount`. Without it, calls are counted."
    )
    max: Decimal = Field(ge=0, lt=10**30, description="Past this, calls are held for a person.")
    per: Literal["user", "tenant", "agent"] = Field(default="agent", description="Who has this much each.")
    every: Annotated[Duration, between("1s", "366d")] = Field(description="The period, from its first call.")

    @field_serializer("max")
    def _as_typed(self, value: Decimal) -> int | str:
        return int(value) if value == value.to_integral_value() else str(value)


class Exemption(Strict):
    reason: str = Field(max_length=1000, description="Why its high-risk calls should run without approval.")
    expires: Moment | None = Field(
        default=None, description="When it ends: within 30 days. Without it, 7 days after signing."
    )


class Rules(Strict):
    scenes: list[Name] = Field(
        default=[], description="The grant holds only in sessions that name one of these scenes."
    )
    bind: dict[FieldPath, Annotated[str, AfterValidator(_session_field)]] = Field(
        default={},
        description="Parameters that the gateway sets from the session, such as `customer_id: session.user`.",
    )
    when: Expression = Field(default="", description="A CEL condition over `params` and `session` that must be true.")
    approve_when: Expression = Field(
        default="", description="A CEL condition under which the call is held for a person."
    )
    require: Requirement | None = Field(
        default=None, description="A lookup that must pass, again just before a held call runs."
    )
    budget: Budget | None = Field(default=None, description="How much may be done without a person.")
    hide: list[Annotated[FieldPath, AS_IT_LOOKS]] = Field(
        default=[], description="Result fields that this grant never shows, at any depth."
    )
    internal: list[FieldPath] = Field(
        default=[],
        description="The parameters that name the destination, where the grant pins them to insiders. "
        "Labels then do not hold its calls. It takes two signatures.",
    )
    hint: str = Field(default="", max_length=500, description="What a refused agent is told.")
    expires: Moment | None = Field(
        default=None, description="When the grant ends. A bare date means its start, in UTC."
    )
    reason: str = Field(default="", max_length=1000, description="Why it was granted, for staff. A pattern needs one.")
    overrides: bool = Field(
        default=False, description="It is meant to lift a limit that another grant of the same agent has."
    )

    @classmethod
    def readable(cls, stored: Mapping[str, Any]) -> Self:
        """Stored rules without the keys that are no longer valid. To show them, never to allow a call."""
        try:
            return cls.model_validate(stored)
        except ValidationError as exc:
            invalid = {error["loc"][0] for error in exc.errors()}
            return cls.model_validate({key: value for key, value in stored.items() if key not in invalid})

    @cached_property
    def hidden(self) -> frozenset[str]:
        """The hidden fields that the agent must not filter or sort by. Bound ones are exempt: it knows their value."""
        return frozenset(self.hide).difference(self.bind)

    @cached_property
    def sources(self) -> list[tuple[str, str]]:
        """Each parameter whose value the lookup or the budget takes, with the rule's key."""
        named = [("require", str(source)) for source in self.require.params.values()] if self.require else []
        named += [("budget", self.budget.sum)] if self.budget else []
        return [(key, source.removeprefix("params.")) for key, source in named if source.startswith("params.")]

    @cached_property
    def conditions(self) -> dict[str, str]:
        """Each condition that the grant has, by the rule's key."""
        found = {"when": self.when, "approve_when": self.approve_when}
        found["require"] = self.require.when if self.require else ""
        return {key: source for key, source in found.items() if source}

    @cached_property
    def when_depends_on_call(self) -> bool:
        """Whether `when` reads what can change between two calls of a session: parameters or labels."""
        condition = compiled(self.when)
        return "params" in condition.variables or "labels" in condition.paths("session")

    def reads(self, schema: JSON | None = None) -> list[tuple[str, str]]:
        """Each parameter that a condition, the lookup or the budget reads, with the rule's key."""
        named = []
        for key, source in self.conditions.items():
            named += [(key, path) for path in compiled(source).paths("params", schema)]
        return named + self.sources

    @property
    def scopes_to_the_user(self) -> bool:
        """Whether the grant ties each call to who the session is for."""
        sources = [*self.bind.values()]
        if self.require:
            sources += [str(source) for source in self.require.params.values()]
            sources += [f"session.{path}" for path in compiled(self.require.when).paths("session")]
        return any(source.startswith(("session.user", "session.claims")) for source in sources)
