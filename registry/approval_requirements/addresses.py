"""Where an operation is reached, in a form that is the same under any name, and how it was classified there before."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from urllib.parse import unquote, urlsplit

import msgspec

from registry.adapters.base import JSON, ToolSpec
from registry.adapters.mapping.importer import KEY as MAPPED
from registry.approval_requirements.stored import Needs
from registry.models import Connector, Tool
from registry.secrets import digest_of

ANY = "{}"


def operation_of(spec: ToolSpec) -> str:
    """What a tool does, whatever it and its fields are called."""
    own = spec.operation["operation"] if MAPPED in spec.operation else spec.operation
    path = re.split("[?#]", spec.path)[0] if spec.path.startswith("/") else f"/{digest_of(own)}"
    return f"{spec.method} {path}"


def systems_of(connector: Connector) -> list[tuple[str, str]]:
    """The host and base path of each of its destinations, without what only says how to get in."""
    found = set()
    for view in connector.everywhere().values():
        where = {key: value for key, value in view.config.destination().items() if key not in ("auth", "tls", "proxy")}
        url = urlsplit(next((each for each in where.values() if isinstance(each, str) and "://" in each), ""))
        host = re.sub(r"\.?(:(80|443)?)?$", "", url.netloc.lower(), count=1)
        found.add((host or digest_of(where), url.path))
    return sorted(found)


def address_of(host: str, base: str, operation: str) -> str:
    method, _, path = operation.partition(" /")
    steps = posixpath.normpath(unquote(f"/{base}/{path}").casefold()).split("/")
    return "/".join([f"{method} {host}", *(re.sub(r"\{[^}]*\}", ANY, step) for step in steps if step)])


def addresses_of(tool: Tool) -> list[list[str]]:
    return [[host, address_of(host, base, tool.operation)] for host, base in systems_of(tool.connector)]


class Earlier:
    """How operations on these hosts were classified, under any name and on any connector, even a deleted one."""

    def __init__(self, rows: Iterable[tuple[str, JSON]] = ()) -> None:
        self._exact: dict[str, list[Needs]] = defaultdict(list)
        self._alike: dict[tuple[str, int], list[tuple[list[str], Needs]]] = defaultdict(list)
        for address, stored in rows:
            needs = msgspec.convert(stored, Needs)
            start, *steps = address.split("/")
            self._exact[address].append(needs)
            self._alike[start, len(steps)].append((steps, needs))

    def of(self, address: str) -> list[Needs]:
        """`/orders/7` and `/{kind}/{id}` both reach `/orders/{id}`."""
        start, *steps = address.split("/")
        return self._exact.get(address) or [
            needs for others, needs in self._alike[start, len(steps)] if overlap(steps, others)
        ]


def overlap(steps: Sequence[str], others: Sequence[str]) -> bool:
    return all(a == b or ANY in a or ANY in b for a, b in zip(steps, others, strict=True))
