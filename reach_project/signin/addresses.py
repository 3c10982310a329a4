"""Where a sign-in may return to, and whose metadata documents are fetched: loopback, and what staff have listed."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from django.db import transaction
from django.db.models import QuerySet

from audit import events
from reach_project.login.config import is_loopback
from reach_project.signin import connections
from reach_project.signin.models import AllowedAddress, Client, Connection
from registry.adapters.base import BadConfig
from registry.services import lock_policy
from registry.staff import Actor

Kind = AllowedAddress.Kind

# The addresses that these clients' makers publish. A bare host serves the client's metadata document.
WELL_KNOWN = {
    "claude": ["https://claude.ai/api/mcp/auth_callback", "https://claude.com/api/mcp/auth_callback", "claude.ai"],
    "chatgpt": ["https://chatgpt.com/connector_platform_oauth_redirect", "chatgpt.com"],
    "cursor": ["cursor://anysphere.cursor-mcp/oauth/callback", "https://www.cursor.com/agents/mcp/oauth/callback"],
    "vscode": ["https://vscode.dev/redirect", "https://insiders.vscode.dev/redirect", "vscode.dev"],
}

# No user name, backslash or fragment, on which browsers and Python could disagree about the host.
_URI = re.compile(r"[a-z][a-z0-9+.-]*:(//[\w.:\[\]-]+|(?=/[^/]))([/?][\w.~:/?@!$&'()+,;=%-]*)?", re.ASCII)
_HOST = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:[0-9]{1,5})?")
_UNSAFE_SCHEMES = ("javascript", "vbscript", "data", "blob", "file", "ftp", "ws", "wss")


def is_well_formed(uri: str) -> bool:
    """Whether it is https, http on loopback, or an application's own scheme."""
    if len(uri) > 500 or not _URI.fullmatch(uri):
        return False
    try:
        parts = urlsplit(uri)
        if parts.port == 0:
            return False
    except ValueError:
        return False
    if parts.scheme == "http":
        return is_loopback(parts.hostname)
    if parts.scheme == "https":
        return bool(parts.hostname)
    return parts.scheme not in _UNSAFE_SCHEMES


def is_on_loopback(uri: str) -> bool:
    return is_well_formed(uri) and uri.startswith(("http:", "https:")) and is_loopback(urlsplit(uri).hostname)


def without_port(uri: str) -> str:
    """A program on the person's computer listens on whichever port is free (RFC 8252), so that port says nothing."""
    if not is_on_loopback(uri):
        return uri
    parts = urlsplit(uri)
    return parts._replace(netloc=re.sub(r":[0-9]*$", "", parts.netloc)).geturl()


def may_return_to(uri: str) -> bool:
    if not is_well_formed(uri):
        return False
    return is_on_loopback(uri) or AllowedAddress.objects.filter(kind=Kind.REDIRECT, value=uri).exists()


def may_fetch(url: str) -> bool:
    return AllowedAddress.objects.filter(kind=Kind.HOST, value=urlsplit(url).netloc).exists()


def check_redirect(uri: str, place: str = "") -> None:
    if not is_well_formed(uri):
        raise BadConfig(
            f"'{uri}' is no redirect address. It must be https, http on loopback or an application's own scheme, "
            "with no `*`, `#` or user name.",
            place,
        )


def expand(names: Iterable[str]) -> list[str]:
    return [value for name in names for value in WELL_KNOWN.get(name, [name])]


@transaction.atomic
def allow(names: Iterable[str], *, by: Actor) -> None:
    """Each is a well-known client, a redirect address or a host."""
    lock_policy()
    for value in expand(names):
        kind = _kind_of(value)
        if AllowedAddress.objects.get_or_create(value=value, kind=kind)[1]:
            events.record("client_address.allowed", actor=by, kind=kind.value, address=value)


def _kind_of(value: str) -> Kind:
    if "/" in value:
        check_redirect(value)
        return Kind.REDIRECT
    if "." in value and len(value) <= 100 and _HOST.fullmatch(value):
        return Kind.HOST
    raise BadConfig(f"'{value}' is no redirect address, no host in lower case, and none of: {', '.join(WELL_KNOWN)}.")


@transaction.atomic
def disallow(names: Iterable[str], *, by: Actor) -> None:
    """The connections that were made through these addresses end too."""
    lock_policy()
    for name in names:
        listed = AllowedAddress.objects.filter(value__in=expand([name]))
        if not listed:
            raise BadConfig(f"'{name}' is not allowed now. `reach client list` shows what is.")
        for address in listed:
            connections.disconnect(_made_through(address), by=by, why="Its client's address is no longer allowed.")
            events.record("client_address.removed", actor=by, kind=address.kind, address=address.value)
            address.delete()


def _made_through(address: AllowedAddress) -> QuerySet[Connection]:
    if address.kind == Kind.HOST:
        return Connection.objects.filter(client__key__startswith=f"https://{address.value}/")
    return Connection.objects.filter(redirect_uri=address.value).exclude(client__kind=Client.Kind.REGISTERED)
