"""What the ledger keeps of a call, encrypted. The names of these fields are part of the stored format."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from audit import crypto, exactjson
from gateway.domain import digests
from gateway.domain.answers import Outcome
from gateway.domain.calls import Authorized
from gateway.domain.requests import CallRequest, Trace
from gateway.domain.states import Kind, Status
from gateway.models import Call
from registry.adapters.base import JSON, Preview


def encrypt(call_id: object, part: str, value: Any) -> bytes:
    return crypto.encrypt(exactjson.dumps(value), f"call.{part}:{call_id}")


def decrypt(call_id: object, part: str, blob: bytes | memoryview) -> Any:
    return exactjson.loads(crypto.decrypt(bytes(blob), f"call.{part}:{call_id}"))


def outcome_of(call: Call) -> Outcome:
    if not call.outcome:
        return Outcome(Status(call.status))
    return msgspec.convert(decrypt(call.id, "outcome", call.outcome), Outcome)


@dataclass(slots=True)
class Redacted:
    """What approvers see of a held call that has secrets."""

    params: JSON
    context: JSON
    reason: str
    suspects: list[tuple[str, Any]]  # Each field's name and real value.
    summary: str = ""  # The adapter's preview of these parameters.
    request: str = ""


@dataclass(slots=True)
class Stored:
    request: CallRequest  # With the final parameters.
    terms: JSON  # What it was decided on, besides the request.
    trace: Trace
    upstream_key: str
    preview: Preview | None = None
    lookups: dict[str, bool] = field(default_factory=dict)
    veiled: Redacted | None = None
    choices: list[str] = field(default_factory=list)  # Of a to-do card.
    answer: JSON | None = None  # What a person wrote on it.
    labels: frozenset[str] = frozenset()  # Its session's, when it was accepted.

    @classmethod
    def of(cls, call: Call) -> "Stored":
        """Only for a call whose request is kept: an open one, a dead letter, or one held, async, keyed or cut."""
        assert call.request is not None
        return msgspec.convert(decrypt(call.id, "request", call.request), cls)


def encrypted_request(call: Authorized, preview: Preview | None = None, redacted: Redacted | None = None) -> bytes:
    request = call.request
    body = msgspec.structs.replace(request.body, tool=call.tool.name, params=call.allowed.params, challenge=None)
    stored = Stored(body, digests.terms(call), request.trace, request.upstream_key, preview, {**call.lookups}, redacted)
    stored.labels = request.caller.labels
    if call.kind == Kind.TODO:
        stored.choices = call.tool.version.spec.operation["choices"]
    return encrypt(request.id, "request", stored)
