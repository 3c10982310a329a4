"""What an agent asks for. Every door parses once into this, and nothing later reads the original bytes."""

import random
import re
from decimal import Decimal
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from gateway.domain.answers import Refusal
from gateway.domain.reading import Asked, check_budget
from registry import portable
from registry.adapters.base import JSON
from registry.arguments import Reader

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")
Short = Annotated[str, Meta(min_length=1, max_length=320)]
MAX_CONTEXT = 1000


class CallRequest(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    tool: Short
    params: dict[str, Any] | None = None
    reason: Annotated[str, Meta(max_length=4000)] | None = None
    idempotency_key: Short | None = None
    mode: Literal["sync", "async"] | None = None
    timeout_ms: Annotated[int, Meta(gt=0, lt=2**31)] | None = None
    retries: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    schema_version: Annotated[int, Meta(gt=0, lt=2**31)] | None = None
    context: Annotated[dict[Short, Any], Meta(max_length=32)] | None = None
    fields: Annotated[list[Short], Meta(max_length=200)] | None = None
    challenge: Short | None = None
    result_budget: Asked = None


@cache
def schema_of(struct: type[msgspec.Struct]) -> JSON:
    """The schema that clients are offered for the gateway's own arguments."""
    return portable.offered(msgspec.json.schema_components([struct])[1][struct.__name__], {})


@cache
def reader_of(struct: type[msgspec.Struct]) -> Reader:
    return Reader(schema_of(struct))


def read(body: Any, header_key: str | None = None) -> CallRequest:
    """Raises `Refusal`."""
    if header_key and isinstance(body, dict):
        if body.get("idempotency_key") not in (None, header_key):
            raise Refusal("invalid_request", "The Idempotency-Key header and `idempotency_key` differ. Send one.")
        body = body | {"idempotency_key": header_key}
    if isinstance(body, dict) and str in map(type, map(body.get, ("params", "context", "fields"))):
        body = reader_of(CallRequest).read(body).params
    try:
        request = msgspec.convert(body, CallRequest)
    except msgspec.ValidationError as exc:
        keys = ", ".join(CallRequest.__struct_fields__)
        raise Refusal("invalid_request", f"{str(exc)[:300]}. A call is a JSON object with the keys {keys}.") from None
    check_budget(request.result_budget)
    for value in (request.context or {}).values():
        if not isinstance(value, str | int | Decimal) or len(str(value)) > MAX_CONTEXT:
            message = f"Each value in `context` is a number, a boolean or a string of at most {MAX_CONTEXT} characters."
            raise Refusal("invalid_request", message)
    return request


class Trace(NamedTuple):
    id: str
    parent: str = ""  # The caller's span.
    flags: str = "01"


def trace(traceparent: str | None) -> Trace:
    """The caller's W3C trace, or a new one."""
    found = _TRACEPARENT.fullmatch(traceparent) if traceparent else None
    return Trace(*found.groups()) if found else Trace(f"{random.getrandbits(128):032x}")
