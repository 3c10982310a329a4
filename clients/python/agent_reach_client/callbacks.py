"""Checks a callback's signature, as Standard Webhooks describes it."""

import base64
import hmac
import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass

from agent_reach_client.answers import Status, known_fields
from agent_reach_client.errors import BadSignature

TOLERANCE = 300  # Seconds. An older callback may be a recording.


@dataclass(frozen=True)
class Callback:
    """Says that a call's status changed. `Client.get(callback.id)` has its result."""

    id: str
    tool: str
    status: Status
    trace_id: str
    resubmitted_as: str | None = None


def verify_callback(secret: str, body: bytes, headers: Mapping[str, str]) -> Callback:
    """`body` is the request's bytes as they arrived. Raises `BadSignature`."""
    if not re.fullmatch(r"whsec_[A-Za-z0-9+/]{32,}={0,2}", secret.strip()):
        raise ValueError("The secret is what `reach agent callback-secret NAME` prints, and starts with whsec_.")
    key = base64.b64decode(secret.strip().removeprefix("whsec_"))

    given = {name.lower(): value for name, value in headers.items()}
    sent_at = given.get("webhook-timestamp", "")
    if not re.fullmatch(r"[0-9]{1,12}", sent_at) or abs(time.time() - int(sent_at)) > TOLERANCE:
        raise BadSignature("The callback's timestamp is missing, or more than five minutes from this clock.")

    signed = f"{given.get('webhook-id', '')}.{sent_at}.".encode(errors="replace") + body
    expected = b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256"))
    signatures = given.get("webhook-signature", "").encode(errors="replace").split()
    if not any(hmac.compare_digest(signature, expected) for signature in signatures):
        raise BadSignature("The callback's signature does not match its body and this secret.")
    return Callback(**known_fields(Callback, json.loads(body)))
