"""Where we never connect: link-local addresses, at which clouds hand out the machine's own credentials."""

import asyncio
import ipaddress
import socket
import time
from collections.abc import Sequence

import httpx
from aiohappyeyeballs import AddrInfoType, start_connection

from registry.adapters.base import BadConfig, NotDelivered, Permanent

# Metadata services that lie outside the link-local ranges: AWS and Google over IPv6, and Alibaba.
_METADATA = frozenset(map(ipaddress.ip_address, ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200")))
# IPv4-mapped, IPv4-compatible and NAT64 addresses end in an IPv4 address.
_HOLDS_IPV4 = tuple(map(ipaddress.IPv6Network, ("::ffff:0:0/96", "::/96", "64:ff9b::/96")))
NAME_SECONDS = 10


class ForbiddenAddress(OSError):
    pass


class UnknownName(OSError):
    pass


def is_forbidden(host: str) -> bool:
    """Whether `host` spells a forbidden address, in any way the system accepts. Pure: a name is not looked up."""
    host = host.strip("[]").partition("%")[0].rstrip(".")
    try:
        address = ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))
    except (ValueError, OSError):
        return False
    if isinstance(address, ipaddress.IPv6Address) and any(address in network for network in _HOLDS_IPV4):
        address = ipaddress.IPv4Address(address.packed[-4:])
    return address.is_link_local or address in _METADATA


def check_host(host: str) -> None:
    if is_forbidden(host):
        raise BadConfig("must not be a link-local or cloud metadata address")


def resolve(host: str) -> list[str]:
    """The addresses of a name, or none where it is not known. Blocks."""
    try:
        return [str(each[4][0]) for each in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return []


def reachable(host: str, whose: str) -> list[str]:
    """Connect to these very addresses, so that the name cannot change after it was checked. Raises a `Fault`."""
    found = resolve(host)
    if not found:
        raise NotDelivered(f"The {whose}'s host name is not known.")
    if allowed := [address for address in found if not is_forbidden(address)]:
        return allowed
    raise Permanent(f"The {whose}'s host is a link-local or cloud metadata address.")


def permitted(found: Sequence[AddrInfoType]) -> list[AddrInfoType]:
    """The addresses of a name that we may connect to. Raises `ForbiddenAddress` if that leaves none."""
    if allowed := [each for each in found if not is_forbidden(str(each[4][0]))]:
        return allowed
    raise ForbiddenAddress


async def look_up(host: str, port: int) -> Sequence[AddrInfoType]:
    """No addresses where the name is not known."""
    try:
        return await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []


class Resolver:
    """Remembers names for a moment, so that many new connections wait for one lookup, and take one thread."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], tuple[float, asyncio.Task[Sequence[AddrInfoType]]]] = {}

    async def connect(self, host: str, port: int) -> socket.socket:
        """Connects to the very addresses that were checked, so a name cannot change in between. Raises `OSError`."""
        until, lookup = self._known.get((host, port), (0, None))
        if lookup is None or until < time.monotonic():
            lookup = asyncio.create_task(look_up(host, port))
            self._known[host, port] = time.monotonic() + NAME_SECONDS, lookup
        found = await asyncio.shield(lookup)
        if not found:
            self._known.pop((host, port), None)
            raise UnknownName
        return await start_connection(permitted(found), happy_eyeballs_delay=0.25)


async def connect(host: str, port: int) -> socket.socket:
    """Raises `OSError`."""
    return await Resolver().connect(host, port)


def check_url(text: str) -> str:
    """`text`, if it is a URL that configuration may hold. Raises a `ValueError` that does not repeat it."""
    try:
        url = httpx.URL(text)
        usable = url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 65536
    except (httpx.InvalidURL, ValueError):
        usable = False
    if not usable or any(character in text for character in " {}\\"):
        raise ValueError("must be a full http:// or https:// URL")
    if url.userinfo:
        raise ValueError("must not hold a user name or password; name a secret under `auth`")
    if "?" in text or "#" in text:
        raise ValueError("must not have a query or a fragment; an API key goes under `auth`")
    check_host(url.host)
    return text
