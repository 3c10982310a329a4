"""A queue connector's configuration. Staff declare each message and where it goes."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from registry.adapters.base import JSON, Config, Strict
from registry.adapters.exact import Exact
from registry.adapters.http.config import HeaderName, Line, Secret, Tls
from registry.adapters.logins import Password, without_password
from registry.adapters.queue import urls
from registry.adapters.schemas import compile_schema


def _short(text: str) -> str:
    if len(text.encode()) > 255:
        raise ValueError("must be at most 255 bytes")
    return text


Name = Annotated[Line, AfterValidator(_short)]


class Message(Strict):
    model_config = ConfigDict(serialize_by_alias=True)

    description: str = Field("", description="What the agent is told about it.")
    queue: Name = Field("", description="The queue that it goes to.")
    exchange: Name = Field("", description="Or, on RabbitMQ, the exchange.")
    routing_key: Name = Field("", description="Its routing key at that exchange.")
    shape: Exact = Field(alias="schema", description="The message's JSON Schema, an object. It is the tool's input.")
    risk: Literal["write", "high"] | None = Field(None, description="`write` by default. A message is never a read.")

    @field_validator("shape")
    @classmethod
    def _an_object(cls, schema: Any) -> Any:
        if not isinstance(schema, dict) or schema.get("type", "object") != "object":
            raise ValueError("must be the JSON Schema of an object")
        try:
            compile_schema(schema)
        except ValueError as exc:
            raise ValueError(f"is not a JSON Schema that stands alone: {str(exc).splitlines()[0]}") from None
        return schema

    @model_validator(mode="after")
    def _one_destination(self) -> Self:
        if bool(self.queue) == bool(self.exchange) or (self.queue and self.routing_key):
            raise ValueError("give either `queue`, or `exchange` with its `routing_key`")
        return self


class QueueConfig(Config):
    url: Annotated[str | Secret, without_password(urls.parse)] = Field(
        description="Such as amqp://USER@HOST/VHOST or redis://HOST/0, with no password: name that under `password`."
    )
    messages: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")], Message] = Field(
        default_factory=dict,
        description="A tool for each, such as `ship: {queue: shipping, schema: {properties: {id: {type: integer}}}}`.",
    )
    password: Password = Field(None, description="The account's password, as {secret: password}.")
    ca: str = Field("", description="For amqps:// or rediss://, a private CA's certificate as PEM text.")
    context: tuple[HeaderName, ...] = Field((), description="The fields of a call's `context` that become headers.")
    connections: int = Field(4, ge=1, le=100, description="The most connections that each gateway process opens.")

    @field_validator("ca")
    @classmethod
    def _certificate(cls, pem: str) -> str:
        try:
            Tls(ca=pem or None)
        except ValueError:
            raise ValueError("must be a certificate as PEM text, without a private key") from None
        return pem

    def secret_names(self) -> set[str]:
        return {holder.secret for holder in (self.url, self.password) if isinstance(holder, Secret)}

    def is_classified(self, tool: str, path: str) -> bool:
        return tool in self.messages and self.messages[tool].risk is not None

    def destination(self) -> JSON:
        return self.model_dump(mode="json", include={"url", "password", "ca"})

    def route(self) -> JSON:
        """Where a message goes is part of its tool's version."""
        return self.destination() | {"context": list(self.context)}
