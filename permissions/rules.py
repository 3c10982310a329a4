"""What a grant says besides its tools. The same keys serve `reach.yaml` and the admin."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from permissions.conditions import compiled
from registry import paths
from registry.adapters.base import JSON, Strict
from registry.settings import FieldPath, Name

SESSION_FIELDS = ("agent", "user", "tenant", "scene")


def _session_field(source: str) -> str:
    if source.removeprefix("session.") not in SESSION_FIELDS or not source.startswith("session."):
        raise ValueError(f"expected one of {', '.join(f'session.{name}' for name in SESSION_FIELDS)}")
    return source


def _condition(source: str) -> str:
    if source:
        condition = compiled(source)
        if unknown := condition.variables - {"params", "session"}:
            raise ValueError(f"a condition can read params and session, not {', '.join(sorted(unknown))}")
        for path in condition.paths("session"):
            _session_field(f"session.{path}")
    return source


Expression = Annotated[str, AfterValidator(_condition)]
Moment = Annotated[datetime, AfterValidator(lambda at: at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC))]


class Rules(Strict):
    scenes: list[Name] = Field([], description="The grant holds only in sessions that name one of these scenes.")
    bind: dict[FieldPath, Annotated[str, AfterValidator(_session_field)]] = Field(
        {}, description="Parameters that the gateway sets from the session, such as `customer_id: session.user`."
    )
    when: Expression = Field("", description="A CEL condition over `params` and `session` that must be true.")
    approve_when: Expression = Field("", description="A CEL condition under which the call is held for a person.")
    hide: list[FieldPath] = Field([], description="Result fields that this grant never shows, at any depth.")
    hint: str = Field("", max_length=500, description="What a refused agent is told.")
    expires: Moment | None = Field(None, description="When the grant ends. A bare date means its start, in UTC.")
    reason: str = Field("", max_length=1000, description="Why it was granted, for staff.")

    def missing_fields(self, input_schema: JSON) -> list[tuple[str, str]]:
        """Each parameter that a rule names and this schema does not have, with the rule's key."""
        named = [("bind", path) for path in self.bind]
        for key, source in (("when", self.when), ("approve_when", self.approve_when)):
            named += [(key, path) for path in compiled(source).paths("params")] if source else []
        return [(key, path) for key, path in named if paths.schemas(input_schema, path) == []]
