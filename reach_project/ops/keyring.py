"""Whether this process has the keys that the database was written with."""

import base64
import secrets
from collections.abc import Iterator
from contextlib import suppress

from allauth.mfa.models import Authenticator
from django.conf import settings

from approvals.models import CallbackSecret
from audit import chain, crypto, events, exactjson, proofs
from audit.models import Event, Original
from gateway.models import Call
from permissions.models import LinkedAccount
from reach_project.conf import keys
from reach_project.server import database
from registry.models import ConnectorSecret

# A restore ends every login, so it does not need the cookie key.
FOR_DATA = ("REACH_ENCRYPTION_KEYS", "REACH_DIGEST_KEY", "REACH_SIGNING_KEY")


def fresh() -> dict[str, str]:
    return {key.variable: _as_text(secrets.token_bytes(keys.KEY_BYTES)) for key in keys.KEYS}


def current() -> dict[str, str]:
    found = keys.existing(settings.REACH_HOME)
    return {key.variable: _as_text(found[key.setting]) for key in keys.KEYS if key.setting in found}


def _as_text(key: object) -> str:
    if isinstance(key, list):
        return ",".join(map(_as_text, key))
    return base64.b64encode(key).decode() if isinstance(key, bytes) else str(key)


def signing_problem(statement: object, kind: str) -> str:
    if proofs.is_signed(statement, kind, chain.trusted_keys()):
        return ""
    return (
        "REACH_SIGNING_KEY is not the key that signed the audit log. Set that one, or after a change of key "
        "name the old public key in REACH_AUDIT_OLD_KEYS_FILE."
    )


def identity_problems() -> list[str]:
    """What shows that the digest key or the signing key belongs to another installation."""
    found = [database.OTHER_DIGEST_KEY] if database.has_other_digest_key() else []
    with suppress(ValueError):  # A damaged checkpoint is for `reach audit verify` to name.
        if line := chain.newest_checkpoint():
            found.append(signing_problem(exactjson.loads(line), "checkpoint"))
    return list(filter(None, found))


def try_stored() -> tuple[int, list[str]]:
    """How many encrypted values were tried, and for each that does not open, why."""
    stored, found = list(_samples()), []
    for what, blob, context in stored:
        try:
            crypto.decrypt(bytes(blob), context)
        except crypto.WrongKey as error:
            found.append(f"{what} does not open. {error}")
    return len(stored), found


def factors() -> Iterator[tuple[str, bytes, str]]:
    """Staff's second factors, which alone are stored as text."""
    for name, data in Authenticator.objects.values_list("user__username", "data"):
        if text := data.get("secret") or data.get("seed"):
            yield f"A second factor of {name}", base64.b64decode(text), "staff.factor"


def _samples() -> Iterator[tuple[str, bytes | memoryview, str]]:
    """Every secret, and the oldest and newest of the calls and audit originals, which are too many to try."""
    yield from factors()
    for secret in ConnectorSecret.objects.select_related("connector"):
        name = secret.connector.name
        yield f"The secret '{secret.name}' of {name}", secret.encrypted, f"secret:{name}:{secret.name}"
    for callback in CallbackSecret.objects.select_related("agent"):
        yield f"The callback secret of {callback.agent}", callback.encrypted, f"callback:{callback.pk}"
    for account in LinkedAccount.objects.exclude(encrypted=None).select_related("user", "connector"):
        if account.encrypted:
            yield f"The account of {account}", account.encrypted, account.context
    calls = Call.objects.exclude(request=None).only("request")
    for call in {calls.first(), calls.last()}:
        if call and call.request:
            yield f"The request of call {call.pk}", call.request, f"call.request:{call.pk}"
    for kind in ("params", "result"):
        originals = Original.objects.filter(kind=kind).order_by("event_id")
        for original in {originals.first(), originals.last()}:
            if original and (event := Event.objects.filter(pk=original.event_id).first()):
                context = events.original_context(kind, event.call_id, events.timestamp(event.at))
                yield "An original in the audit log", original.blob, context
