"""The configuration of a SQL connector. Nothing is offered that it does not list."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from registry.adapters.base import JSON, Config, Risk, Strict
from registry.adapters.http.config import Secret
from registry.adapters.logins import Password, without_password
from registry.adapters.sql import urls

Action = Literal["select", "insert", "update", "delete"]
Name = Annotated[str, Field(min_length=1)]


class Capped(Strict):
    max_rows: int = Field(1000, ge=1, le=1_000_000, description="The most rows that one call returns.")
    max_changes: int = Field(100, ge=1, le=1_000_000, description="A write that would touch more rows is rolled back.")


class Table(Capped):
    allow: tuple[Action, ...] = Field(("select",), min_length=1, description="What may be done. Each is a tool.")
    tenant_column: Name = Field("", description="The column that must equal the session's tenant in every statement.")
    hide: tuple[Name, ...] = Field((), description="Columns that no agent can read, filter, sort or write.")
    description: str = Field("", description="What the table holds. By default, its comment in the database.")


class Parameter(Strict):
    type: Literal["string", "integer", "number", "decimal", "boolean", "date", "datetime", "uuid"] = Field(
        description="What the value must be."
    )
    description: str = Field("", description="What the agent is told about it.")
    required: bool = Field(True, description="An optional parameter that is left out is NULL.")
    exact: bool = Field(True, description="Whether a string is compared exactly, whatever the column's collation.")


class Statement(Capped):
    sql: Name = Field(description="One statement, with `:name` for a parameter and `:tenant` for the session's tenant.")
    description: str = Field("", description="What the agent is told about it.")
    params: dict[
        Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")],
        Annotated[Parameter, BeforeValidator(lambda given: {"type": given} if isinstance(given, str) else given)],
    ] = Field(default_factory=dict, description="Each parameter's type.")
    risk: Risk = Field(Risk.READ, description="A `read` runs in a read-only transaction.")
    preview: str = Field("", description="For a write: a SELECT of the rows that it would touch, for the approver.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if "tenant" in self.params:
            raise ValueError("`:tenant` comes from the session, so it cannot be one of `params`")
        if self.preview and self.risk == Risk.READ:
            raise ValueError("only a statement whose `risk` is `write` or `high` has a `preview`")
        return self


class SqlConfig(Config):
    url: Annotated[str | Secret, without_password(urls.parse)] = Field(
        description="Such as postgresql://USER@HOST/DATABASE, mysql://USER@HOST/DATABASE or sqlite:////FOLDER/FILE, "
        "without a password. Or {secret: url}."
    )
    tables: dict[Name, Annotated[Table, BeforeValidator(lambda given: {} if given is None else given)]] = Field(
        default_factory=dict,
        description="The tables and views to offer, such as `invoice: {allow: [select, update]}`. "
        "Write `schema.table` for another schema.",
    )
    password: Password = Field(None, description="The account's password, as {secret: password}.")
    statements: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")], Statement] = Field(
        default_factory=dict, description="Named statements with bound parameters, for joins and reports."
    )
    connections: int = Field(8, ge=1, le=100, description="The most connections that each gateway process opens.")

    @field_validator("tables", mode="before")
    @classmethod
    def _listed(cls, tables: Any) -> Any:
        names = isinstance(tables, list) and all(isinstance(name, str) for name in tables)
        return dict.fromkeys(tables) if names else tables

    def secret_names(self) -> set[str]:
        return {holder.secret for holder in (self.url, self.password) if isinstance(holder, Secret)}

    def is_classified(self, tool: str, path: str) -> bool:
        return tool in self.statements and self.statements[tool].risk != Risk.READ

    def destination(self) -> JSON:
        return self.model_dump(mode="json", include={"url", "password"})

    def route(self) -> JSON:
        """All else that shapes a statement is part of its tool's version."""
        return self.destination()
