"""A GraphQL connector's configuration."""

from typing import Annotated, Literal

from pydantic import Field

from registry.adapters.base import JSON
from registry.adapters.http.config import HttpConfig, Url

USUAL_REFUSALS = ("BAD_USER_INPUT", "FORBIDDEN", "NOT_FOUND")


class GraphqlConfig(HttpConfig):
    base_url: Url = Field(description="The GraphQL endpoint, such as https://shop.internal/graphql.")
    operations: dict[
        Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")], Annotated[str, Field(max_length=100_000)]
    ] = Field(
        min_length=1,
        description="A query or a mutation for each tool, such as "
        '`getOrder: "query ($id: ID!) { order(id: $id) { state } }"`. Without a document, the system is asked '
        "for its schema.",
    )
    scalars: dict[str, Literal["string", "integer", "number", "boolean", "object"]] = Field(
        default_factory=dict, description="The JSON type of custom scalars, such as `Money: string`. Others take any."
    )
    refusal_codes: tuple[str, ...] = Field(
        USUAL_REFUSALS, description="The error codes with which a mutation says that it changed nothing."
    )

    def declared_codes(self) -> list[str]:
        return [code for code in self.refusal_codes if code not in USUAL_REFUSALS]

    def route(self) -> JSON:
        return self.model_dump(mode="json", exclude={"operations", "scalars", "refusal_codes"})
