"""A SOAP connector's configuration."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field, field_validator

from registry.adapters.base import JSON, Strict
from registry.adapters.exact import Exact
from registry.adapters.http.config import HttpConfig, Line, Secret, SecretName

_CREDENTIALS = ("password", "passwd", "secret", "token", "apikey", "api_key", "accesskey")


class UsernameToken(Strict):
    username: Annotated[Line, Field(min_length=1)] = Field(description="The user of a WS-Security username token.")
    secret: SecretName = Field(description="Its password.")
    digest: bool = Field(False, description="Send a digest of the password with a nonce, and not the password.")


class SoapConfig(HttpConfig):
    port: str = Field("", description="The WSDL port whose operations become tools. By default, the first SOAP port.")
    wsse: UsernameToken | None = None
    soap_headers: dict[str, Exact] = Field(
        {}, description="SOAP headers by name, of constants and secrets, such as `Auth: {Key: {secret: key}}`."
    )
    refusal_codes: tuple[str, ...] = Field(
        (), description="Fault codes, such as `Server.NoFunds`, with which the system says that nothing was changed."
    )

    @field_validator("soap_headers")
    @classmethod
    def _no_literal_secret(cls, headers: JSON) -> JSON:
        for name, value in _leaves(headers):
            if is_secret(value):
                try:
                    Secret.model_validate(value)
                except ValueError:
                    raise ValueError(f"{name}: `secret` must be the name of a secret, never its value") from None
            elif name.lower().endswith(_CREDENTIALS):
                raise ValueError(f"{name} looks like a credential; write it as {{secret: NAME}}")
        return headers

    def declared_codes(self) -> list[str]:
        return list(self.refusal_codes)

    def header_secrets(self) -> set[str]:
        return {value["secret"] for _, value in _leaves(self.soap_headers) if is_secret(value)}

    def secret_names(self) -> set[str]:
        return super().secret_names() | self.header_secrets() | ({self.wsse.secret} if self.wsse else set())

    def destination(self) -> JSON:
        keys = {"wsse", "soap_headers"} if self.header_secrets() else {"wsse"}
        return super().destination() | self.model_dump(mode="json", include=keys)


def is_secret(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"secret"}


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item, name)
    elif isinstance(value, dict) and not (name and is_secret(value)):
        for key, item in value.items():
            yield from _leaves(item, key)
    else:
        yield name, value
