"""Reads the settings that guard the admin, and refuses unsafe ones. The settings import this, so it loads no model."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from reach_project.conf.environment import origin, text, words

MAX_ISSUER = 200  # It is stored with each of its accounts.


@dataclass(frozen=True)
class Oidc:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    groups: Mapping[str, list[str]]
    group_claim: str
    scopes: list[str]
    name: str

    def grants(self, theirs: Iterable[str]) -> set[str]:
        """Our groups for these of the provider's."""
        return {ours for group in theirs for ours in self.groups.get(group, ())}


def is_loopback(host: str | None) -> bool:
    """By its spelling alone: a name that merely resolves to this machine today is not."""
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def is_protected(url: str) -> bool:
    """Whether nobody on the network can read or change what is sent there."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    if parts.scheme == "http":
        return is_loopback(parts.hostname)
    return parts.scheme == "https" and bool(parts.hostname)


def public_url(default: str) -> str:
    url = origin("REACH_PUBLIC_URL", default)
    if not is_protected(url):
        raise ImproperlyConfigured(
            "REACH_PUBLIC_URL must start with https:// unless it is loopback, or passwords and tokens would cross the "
            "network readable. Put a TLS proxy in front, and set it to the proxy's address."
        )
    return url


def more_hosts() -> list[str]:
    hosts = words("REACH_ALLOWED_HOSTS")
    if any("*" in host for host in hosts):
        raise ImproperlyConfigured("REACH_ALLOWED_HOSTS must list names, such as reach.internal, with no `*`.")
    return hosts


def trusted_proxies() -> list[str]:
    try:
        networks = [ip_network(word) for word in words("REACH_TRUSTED_PROXIES")]
        if all(network.prefixlen for network in networks):
            return [str(network) for network in networks]
    except ValueError:
        pass
    raise ImproperlyConfigured(
        "REACH_TRUSTED_PROXIES must list the addresses or networks of your proxies, such as 10.0.0.5,10.1.0.0/24. "
        "It cannot be everyone, since a caller could then claim any address."
    )


def oidc() -> Oidc | None:
    needed = {name: text(f"REACH_OIDC_{name}") for name in ("ISSUER", "CLIENT_ID", "CLIENT_SECRET", "GROUPS")}
    if not any(needed.values()):
        return None
    if missing := [f"REACH_OIDC_{name}" for name, value in needed.items() if not value]:
        raise ImproperlyConfigured(f"{' and '.join(missing)} must be set too, for login through an identity provider.")
    issuer = needed["ISSUER"].removesuffix("/.well-known/openid-configuration").rstrip("/")
    if not is_protected(issuer) or len(issuer) > MAX_ISSUER or {*"?#@"} & {*issuer}:
        raise ImproperlyConfigured(
            "REACH_OIDC_ISSUER must be the provider's https address, such as https://login.example.com/realms/staff, "
            f"in at most {MAX_ISSUER} characters. Only a provider on loopback may use http."
        )
    return Oidc(
        issuer=issuer,
        client_id=needed["CLIENT_ID"],
        client_secret=needed["CLIENT_SECRET"],
        groups=_group_map(needed["GROUPS"]),
        group_claim=text("REACH_OIDC_GROUP_CLAIM"),
        scopes=sorted({"openid", *words("REACH_OIDC_SCOPES")}),
        name=text("REACH_OIDC_NAME"),
    )


def _group_map(written: str) -> dict[str, list[str]]:
    """JSON, because a directory's group names hold commas, spaces and equals signs."""
    try:
        given = json.loads(written)
    except ValueError:
        given = None
    if given and isinstance(given, dict):
        groups = {theirs: ours if isinstance(ours, list) else [ours] for theirs, ours in given.items()}
        if all(isinstance(name, str) for ours in groups.values() for name in ours):
            return groups
    raise ImproperlyConfigured(
        "REACH_OIDC_GROUPS must be JSON that maps the provider's groups to ours, such as "
        '{"it-security": ["security", "auditors"], "finance-leads": "approvers"}.'
    )
