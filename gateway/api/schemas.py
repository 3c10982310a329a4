"""The API's bodies as types, from which its OpenAPI document is generated."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, NotRequired, Required, TypedDict, TypeVar

from msgspec import Meta

from gateway.domain import answers
from gateway.domain.reading import Asked, Selection
from gateway.domain.states import Status
from registry.adapters.base import JSON, Problem

T = TypeVar("T")


class Error(TypedDict):
    code: Annotated[str, Meta(extra_json_schema={"enum": list(answers.HTTP_STATUS)})]
    message: str
    retryable: bool
    details: list[Problem]
    upstream: NotRequired[Any]
    challenge: NotRequired[str]
    comment: NotRequired[str]
    url: NotRequired[str]


class Approval(TypedDict):
    url: str
    expires_at: datetime


@dataclass
class Answer(answers.Answer):
    """What became of a call, or why a request was refused."""

    error: Error | None = None  # type: ignore[assignment]
    approval: Approval | None = None  # type: ignore[assignment]


class ResultRequest(Selection, kw_only=True):
    """A part of a stored result."""

    result_budget: Asked = True


class Page(TypedDict, Generic[T]):
    results: list[T]
    next: str | None


class Facts(TypedDict):
    id: str
    tool: str
    at: datetime
    facts: Any


class AccessRequest(TypedDict):
    tool: str
    reason: str


class Receipt(TypedDict):
    status: Literal["received"]
    message: str


class ClientForm(TypedDict, total=False):
    client_id: str
    client_secret: str
    user: str
    subject_token: str


class TokenForm(ClientForm, total=False):
    grant_type: Required[Literal["client_credentials", "urn:ietf:params:oauth:grant-type:token-exchange"]]
    tenant: str
    scene: str
    scope: str
    session_id: str


class Token(TypedDict):
    access_token: str
    token_type: Literal["Bearer"]
    expires_in: int
    session_id: str
    issued_token_type: NotRequired[str]
    scope: NotRequired[str]


class ConfirmationForm(ClientForm):
    decision: Literal["show", "confirm", "decline"]


class Confirmation(TypedDict):
    id: str
    tool: str
    status: Status
    params: JSON


class OAuthError(TypedDict):
    error: str
    error_description: str
