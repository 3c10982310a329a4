"""The clients that people sign in with, and their OAuth registrations."""

import hmac
import re
from collections.abc import Sequence
from datetime import timedelta

from allauth.idp.oidc.models import Client as Registration
from django.db import transaction
from django.utils import timezone
from django.utils.text import slugify

from audit import events
from reach_project.signin import addresses, connections
from reach_project.signin.models import Client, Connection
from registry import secrets
from registry.adapters.base import BadConfig
from registry.services import lock_policy
from registry.staff import Actor

SCOPE = "mcp"  # The only one: grants say what a session may do.
GRANT_TYPES = ["authorization_code", "refresh_token"]
UNUSED_FOR = timedelta(days=1)

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


def find(client_id: str) -> Registration | None:
    """The registration of a client that may sign people in now."""
    registration = Registration.objects.filter(pk=client_id).first()
    if registration is None or is_blocked(registration):
        return None
    if registration.data["kind"] == Client.Kind.DOCUMENT and not addresses.may_fetch(client_id):
        return None
    return registration


def is_blocked(registration: Registration) -> bool:
    return Client.objects.filter(key=registration.data["key"], blocked=True).exists()


def is_public(registration: Registration) -> bool:
    return bool(registration.type == Registration.Type.PUBLIC)


def has_secret(registration: Registration, secret: str) -> bool:
    return hmac.compare_digest(registration.secret, secrets.hash_of(secret))


def may_return_to(registration: Registration, uri: str) -> bool:
    own = [addresses.without_port(each) for each in registration.get_redirect_uris()]
    if addresses.without_port(uri) not in own:
        return False
    return registration.data["kind"] == Client.Kind.REGISTERED or addresses.may_return_to(uri)


def client_of(registration: Registration) -> Client:
    """Made at the first sign-in, so that a registration which nobody uses leaves nothing for staff to read."""
    fields = {"name": registration.name, "kind": registration.data["kind"]}
    return Client.objects.update_or_create(key=registration.data["key"], defaults=fields)[0]


def save_registration(
    client_id: str, name: str, redirect_uris: Sequence[str], *, kind: str, key: str, public: bool
) -> tuple[Registration, str]:
    """Returns its secret too, unless it is public. We choose the secret, so it needs none of allauth's slow hashing."""
    secret = "" if public else secrets.generate("reach_cs")
    fields = {
        "name": "".join(filter(str.isprintable, name)).strip()[:100] or "Unnamed client",
        "type": Registration.Type.PUBLIC if public else Registration.Type.CONFIDENTIAL,
        "secret": secret and secrets.hash_of(secret),
        "scopes": SCOPE,
        "grant_types": "\n".join(GRANT_TYPES),
        "redirect_uris": "\n".join(redirect_uris),
        "data": {"kind": kind, "key": key},
        "created_at": timezone.now(),
    }
    registration, _created = Registration.objects.update_or_create(id=client_id, defaults=fields)
    return registration, secret


def dynamic_key(name: str, redirect_uris: Sequence[str]) -> str:
    """Many clients register anew for each sign-in. What they say of themselves stays the same, so that names them."""
    places = sorted({addresses.without_port(uri) for uri in redirect_uris})
    return f"dynamic:{slugify(name)[:40]}:{secrets.digest_of([name, places])[:16]}"


@transaction.atomic
def register(client_id: str, redirect_uris: Sequence[str], *, name: str = "", public: bool = False, by: Actor) -> str:
    """Returns the client's secret, which cannot be read again."""
    lock_policy()
    if not _ID.fullmatch(client_id):
        raise BadConfig("A client's id has up to 100 letters, digits, dots, hyphens and underscores.", "client.key")
    if Registration.objects.filter(pk=client_id).exists():
        raise BadConfig(f"There is already a client '{client_id}'.", "client.key")
    if public and not redirect_uris:
        raise BadConfig("A client with no secret needs a redirect address.", "client.redirect_uris")
    for uri in redirect_uris:
        addresses.check_redirect(uri, "client.redirect_uris")
    registration, secret = save_registration(
        client_id, name or client_id, redirect_uris, kind=Client.Kind.REGISTERED, key=client_id, public=public
    )
    client_of(registration)
    events.record("client.registered", actor=by, client=client_id, redirect_uris=list(redirect_uris), public=public)
    return secret


@transaction.atomic
def issue_secret(client: Client, *, by: Actor) -> str:
    """The earlier secret stops working at once."""
    lock_policy()
    secret = secrets.generate("reach_cs")
    own = Registration.objects.filter(pk=client.key, type=Registration.Type.CONFIDENTIAL)
    if not own.update(secret=secrets.hash_of(secret)):
        raise BadConfig("Only a client that staff registered with a secret can have a new one.")
    events.record("client.secret_issued", actor=by, client=client.key)
    return secret


@transaction.atomic
def block(client: Client, *, by: Actor) -> None:
    """Ends everyone's connections from it, and refuses new ones."""
    lock_policy()
    if Client.objects.filter(pk=client.pk, blocked=False).update(blocked=True):
        events.record("client.blocked", actor=by, client=client.key)
    connections.disconnect(client.connections.all(), by=by, why="Its client was blocked.")


@transaction.atomic
def unblock(client: Client, *, by: Actor) -> None:
    lock_policy()
    if Client.objects.filter(pk=client.pk, blocked=True).update(blocked=False):
        events.record("client.unblocked", actor=by, client=client.key)


@transaction.atomic
def remove(client: Client, *, by: Actor) -> None:
    lock_policy()
    if client.kind != Client.Kind.REGISTERED:
        raise BadConfig("This client would come back by itself. Block it instead.")
    Registration.objects.filter(pk=client.key).delete()
    connections.disconnect(client.connections.all(), by=by, why="Its client was removed.")
    events.record("client.removed", actor=by, client=client.key)
    client.delete()


@transaction.atomic
def remove_unused() -> None:
    """A connection's row stays for 40 days after it expires, so a client that was used is kept for that long."""
    before = timezone.now() - UNUSED_FOR
    used = Connection.objects.values("registration_id")
    registrations = Registration.objects.filter(created_at__lt=before).exclude(data__kind=Client.Kind.REGISTERED)
    registrations.exclude(pk__in=used).delete()
    clients = Client.objects.filter(created_at__lt=before, blocked=False, connections=None)
    clients.exclude(kind=Client.Kind.REGISTERED).delete()
