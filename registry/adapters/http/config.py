"""The configuration that every HTTP connector shares. It names secrets, and refuses literal ones unechoed."""

import re
import ssl
from typing import Annotated, Literal, Self

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from registry.adapters.base import JSON, Config, Strict
from registry.adapters.http.addresses import check_url
from registry.adapters.http.messages import CONTROL, HEADER_NAME, fold, is_reserved

PLACEHOLDER = re.compile(r"\{(\w+)\}")
_SIGNABLE = ("timestamp", "method", "target", "body", "body_sha256")
_AUTHORIZE_PARAMS = {
    *("response_type", "client_id", "redirect_uri", "state", "code_challenge", "code_challenge_method"),
    *("scope", "audience", "resource"),
}
# A vendor's prefix, or a long run that mixes in digits.
_LOOKS_ISSUED = re.compile(r"^([spr]k_(live|test)|gh[pousr])_|(?=[a-z]*\d)[a-z0-9]{16}")
_CREDENTIAL_HEADER = re.compile(r"authorization|cookie|api-?key|(access|subscription)-key|token|secret|password")


def _secret_name(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", text) or "__" in text or _LOOKS_ISSUED.search(text):
        raise ValueError("must be the name of a secret, such as `token` (up to 32 of a-z, 0-9 and _), never its value")
    return text


def _header_name(text: str) -> str:
    if not HEADER_NAME.fullmatch(text):
        raise ValueError("must be a name without spaces or separators")
    return text


def _one_line(text: str) -> str:
    if CONTROL.search(text):
        raise ValueError("must not hold a line break or another control character")
    return text


SecretName = Annotated[str, AfterValidator(_secret_name)]
HeaderName = Annotated[str, AfterValidator(_header_name)]
Line = Annotated[str, AfterValidator(_one_line)]
Url = Annotated[str, AfterValidator(check_url)]
OptionalUrl = Annotated[str, AfterValidator(lambda text: text and check_url(text))]


class _Scheme(Strict):
    model_config = ConfigDict(serialize_by_alias=True, coerce_numbers_to_str=True)

    def secret_names(self) -> set[str]:
        return set()

    def supplies(self) -> set[tuple[str, str]]:
        """The locations and names that it fills, besides the Authorization header."""
        return set()


class _Auth(_Scheme):
    secret: SecretName

    def secret_names(self) -> set[str]:
        return {self.secret}


class Bearer(_Auth):
    type: Literal["bearer"]


class Basic(_Auth):
    type: Literal["basic"]
    username: Annotated[Line, Field(pattern="^[^:]*$")]


class ApiKey(_Auth):
    type: Literal["api_key"]
    location: Literal["header", "query", "cookie"] = Field("header", alias="in")
    name: Annotated[Line, Field(min_length=1)] = "X-API-Key"
    prefix: Line = ""

    @model_validator(mode="after")
    def _name_fits(self) -> Self:
        if self.location != "query":
            _header_name(self.name)
        return self

    def supplies(self) -> set[tuple[str, str]]:
        return {(self.location, self.name)}


class OAuth2(_Auth):
    type: Literal["oauth2"]
    token_url: Url
    client_id: Line
    scope: str = ""
    audience: str = ""
    # While it is empty it is no part of the destination, so that secrets confirmed without it stay confirmed.
    resource: Line = Field(
        default="", exclude_if=lambda value: not value, description="The resource indicator (RFC 8707)."
    )
    client_auth: Literal["basic", "body"] = "basic"


class Hmac(_Auth):
    type: Literal["hmac"]
    header: HeaderName = "X-Signature"
    timestamp_header: HeaderName = "X-Timestamp"
    message: str = "{timestamp}\n{method}\n{target}\n{body}"
    algorithm: Literal["sha256", "sha512"] = "sha256"
    encoding: Literal["hex", "base64"] = "hex"
    prefix: Line = ""

    @field_validator("message")
    @classmethod
    def _known_parts(cls, message: str) -> str:
        parts = set(PLACEHOLDER.findall(message))
        if not parts or not parts.issubset(_SIGNABLE):
            raise ValueError("must be made of " + ", ".join(f"{{{part}}}" for part in _SIGNABLE))
        return message

    def supplies(self) -> set[tuple[str, str]]:
        return {("header", self.header), ("header", self.timestamp_header)}


class _Personal(_Scheme):
    """Each call goes with the credential of its own person, which the gateway puts in the invocation."""

    listing_secret: SecretName | None = Field(
        None, description="A token with which the gateway lists tools and checks health. No call ever uses it."
    )

    def secret_names(self) -> set[str]:
        return {self.listing_secret} if self.listing_secret else set()


class UserSecret(_Personal):
    """A token that each person types in."""

    type: Literal["user_secret"]
    scheme: Literal["bearer", "basic", "api_key"] = Field(
        "bearer", description="How the token is sent. With `basic`, the person also gives their user name."
    )
    location: Literal["header", "query", "cookie"] = Field("header", alias="in")
    name: Annotated[Line, Field(min_length=1)] = "X-API-Key"
    prefix: Line = ""
    hint: Line = Field("", description="Tells people where to make their token.")

    @model_validator(mode="after")
    def _place_fits(self) -> Self:
        if self.scheme != "api_key" and (self.location, self.name, self.prefix) != ("header", "X-API-Key", ""):
            raise ValueError("`in`, `name` and `prefix` go with `scheme: api_key`")
        if self.location != "query":
            _header_name(self.name)
        return self

    def supplies(self) -> set[tuple[str, str]]:
        return {(self.location, self.name)} if self.scheme == "api_key" else set()


class PersonalOAuth(_Personal):
    token_url: Url
    client_id: Annotated[Line, Field(min_length=1)]
    secret: SecretName | None = Field(None, description="The client's secret. A public client has none.")
    scope: Line = ""
    audience: Line = ""
    resource: OptionalUrl = Field(
        default="", description="The resource indicator (RFC 8707), which MCP servers ask for."
    )
    client_auth: Literal["basic", "body"] = "basic"

    def secret_names(self) -> set[str]:
        return super().secret_names() | ({self.secret} if self.secret else set())


class UserOAuth2(PersonalOAuth):
    """An account that each person links once, by the authorization code flow."""

    type: Literal["user_oauth2"]
    authorize_url: Url
    authorize_params: dict[Line, Line] = Field(
        default_factory=dict, description="More of the authorization request, such as `access_type: offline`."
    )

    @field_validator("authorize_params")
    @classmethod
    def _not_ours(cls, params: dict[str, str]) -> dict[str, str]:
        if taken := sorted(params.keys() & _AUTHORIZE_PARAMS):
            raise ValueError(f"{taken[0]} is set by the gateway")
        return params


class TokenExchange(PersonalOAuth):
    """The system's token service gives a person's token for a JWT in which the gateway names them (RFC 8693)."""

    type: Literal["token_exchange"]


PersonalAuth = UserSecret | UserOAuth2 | TokenExchange
Auth = Annotated[Bearer | Basic | ApiKey | OAuth2 | Hmac | PersonalAuth, Field(discriminator="type")]


class Secret(Strict):
    secret: SecretName


def never_literal(what: str) -> BeforeValidator:
    """For a `Secret` field: refuses the password or key itself, without repeating it."""

    def check(given: object) -> object:
        if isinstance(given, str | int):
            raise ValueError(f"must be {{secret: NAME}}, never the {what} itself")
        return given

    return BeforeValidator(check)


class Tls(Strict):
    """PEM text or secrets, never paths: whoever edits a connector must not choose among the server's files."""

    ca: str | Secret | None = None
    cert: str | Secret | None = None
    key: Annotated[Secret | None, never_literal("key")] = None

    @field_validator("ca", "cert")
    @classmethod
    def _certificates_only(cls, pem: str | Secret | None) -> str | Secret | None:
        if isinstance(pem, str):
            if "PRIVATE KEY" in pem:
                raise ValueError("must not hold a private key; name it as `key: {secret: NAME}`")
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
            except (ssl.SSLError, TypeError, ValueError):
                raise ValueError("must be a certificate as PEM text, or {secret: NAME}") from None
        return pem

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if (self.cert is None) != (self.key is None):
            raise ValueError("`cert` and `key` go together")
        return self

    def secret_flaw(self, name: str, value: str) -> str:
        named = Secret(secret=name)
        try:
            if named in (self.ca, self.cert):
                x509.load_pem_x509_certificates(value.encode())
            if named == self.key:  # Only its form is judged here, and checking an RSA key's numbers is slow.
                load_pem_private_key(value.encode(), None, unsafe_skip_rsa_key_validation=True)
        except (TypeError, ValueError):
            return "is not the PEM text of a certificate or of a key without a password, as `tls` needs"
        return ""


class HttpConfig(Config):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    base_url: OptionalUrl = Field("", description="Where the system is. By default, the first server in its document.")
    auth: Auth | None = Field(
        None, description="How the gateway proves itself. `secret` is a secret's name, not its value."
    )
    tls: Tls | None = Field(None, description="A private CA, and a client certificate with its key.")
    proxy: OptionalUrl = Field("", description="An HTTP proxy. The process's proxy variables are ignored.")
    headers: dict[str, Line] = Field(default_factory=dict, description="Constant headers. They cannot hold a secret.")
    context: tuple[HeaderName, ...] = Field((), description="The fields of a call's `context` that reach the system.")

    @field_validator("headers")
    @classmethod
    def _constant_and_public(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            _header_name(name)
            if _CREDENTIAL_HEADER.search(fold(name)) or value.lower().startswith(("bearer ", "basic ")):
                raise ValueError(f"{name} looks like a credential; name a secret under `auth`")
            if is_reserved(name) and fold(name) != "accept":
                raise ValueError(f"{name} is set by the gateway")
        return headers

    def secret_names(self) -> set[str]:
        pems = (self.tls.ca, self.tls.cert, self.tls.key) if self.tls else ()
        names = {pem.secret for pem in pems if isinstance(pem, Secret)}
        return names | self.auth.secret_names() if self.auth else names

    def secret_flaw(self, name: str, value: str) -> str:
        if isinstance(self.auth, Bearer | ApiKey) and name == self.auth.secret:
            if CONTROL.search(value.strip()):
                return "holds a line break or another control character"
            if isinstance(self.auth, Bearer) and value.lower().startswith("bearer "):
                return "begins with the word Bearer, which the gateway adds itself"
        return self.tls.secret_flaw(name, value) if self.tls else ""

    def destination(self) -> JSON:
        return self.model_dump(mode="json", include={"base_url", "auth", "tls", "proxy"}, exclude={"auth": {"hint"}})

    def supplies(self) -> set[tuple[str, str]]:
        """The locations and names that the connector fills, so that no tool has them as parameters."""
        return {("header", name) for name in self.headers} | (self.auth.supplies() if self.auth else set())


def personal_auth(config: Config) -> PersonalAuth | None:
    """How a connector uses each person's own account, if it does."""
    if isinstance(config, HttpConfig) and isinstance(config.auth, PersonalAuth):
        return config.auth
    return None
