"""Reads a broker's URL, and keeps a connector away from the gateway's own broker and database."""

import ipaddress
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from registry.adapters.base import BadConfig, Limits, Permanent
from registry.adapters.http.addresses import check_host, reachable, resolve
from registry.adapters.logins import Login

_PORTS = {"amqp": 5672, "amqps": 5671, "redis": 6379, "rediss": 6379}
_SHAPE = "must look like amqp://USER@HOST/VHOST or redis://HOST/DATABASE, or amqps:// or rediss:// for TLS"


@dataclass(frozen=True)
class Target(Login):
    redis: bool
    tls: bool
    host: str
    port: int
    space: str  # A virtual host, or a database's number.

    def addresses(self, limits: Limits) -> list[str]:
        """Where it may be reached. Blocks, and raises `NotDelivered` or `Permanent`."""
        allowed = reachable(self.host, "broker")
        for what, host, port, space in _ours(limits):
            if port == self.port and space in (None, self.space) and _machines(host) & _machines(self.host, *allowed):
                raise Permanent(f"A connector cannot point at the gateway's own {what}.")
        return allowed


def parse(text: str) -> Target:
    """Raises a `BadConfig` that repeats nothing of the URL."""
    try:
        url = urlsplit(text.strip())
        port = url.port or _PORTS[url.scheme]
    except (KeyError, ValueError):
        raise BadConfig(_SHAPE) from None
    redis, space = url.scheme.startswith("redis"), unquote(url.path.removeprefix("/"))
    if url.scheme not in _PORTS or not url.hostname or (redis and space and not space.isdecimal()):
        raise BadConfig(_SHAPE)
    # kombu's options can name files and classes, and it reads what follows a `;` as another broker.
    if any(sign in text for sign in "?#;") or "\x00" in unquote(text):
        raise BadConfig("must have no options, and percent-encode any ?, # or ;")
    if not (redis or url.username):
        raise BadConfig("must name its user, as in amqp://USER@HOST/VHOST")
    check_host(url.hostname)
    user, password = unquote(url.username or ""), unquote(url.password or "")
    tls = url.scheme in ("amqps", "rediss")
    return Target(redis, tls, url.hostname, port, space or ("0" if redis else "/"), user=user, password=password)


def _ours(limits: Limits) -> Iterator[tuple[str, str, int, str | None]]:
    """Only a virtual host is a boundary. Redis's databases share their users and their memory."""
    database = limits.own_database
    if (host := str(database.get("host") or "")) and not host.startswith("/"):
        yield "database", host, int(database.get("port") or 5432), None
    for text in filter(None, limits.own_broker.split(";")):
        with suppress(ValueError):
            url = urlsplit(text.strip())
            scheme = url.scheme.removeprefix("py")
            space = unquote(url.path.removeprefix("/")) or "/" if scheme.startswith("amqp") else None
            yield "broker", url.hostname or "localhost", url.port or _PORTS.get(scheme, 0), space


def _machines(host: str, *addresses: str) -> set[str]:
    """The host under every spelling. All of this machine's addresses count as one."""
    found = {host}
    for text in addresses or resolve(host):
        address = ipaddress.ip_address(text.partition("%")[0])
        address = getattr(address, "ipv4_mapped", None) or address
        found.add(str(address))
        with suppress(OSError), socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as local:
            local.bind((str(address), 0))  # Works only for an address of our own, and sends nothing.
            found.add("")
    return found
