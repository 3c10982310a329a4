"""A request before credentials are added, and the headers that only the gateway may set."""

import re
from functools import lru_cache
from urllib.parse import quote

from msgspec import Struct

from audit import exactjson
from registry.adapters.base import Invocation

HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")

_RESERVED = re.compile(
    r"(proxy-)?authorization|cookie|host|content-(length|type|encoding)|accept(-encoding)?|expect"
    r"|connection|keep-alive|proxy-(authenticate|connection)|te|trailers?|transfer-encoding|upgrade"
    r"|x-(http-)?method(-override)?|x-(original|rewrite)-url|trace(parent|state)|x-reach-.*"
)
_PLAIN = "".join(chr(code) for code in range(0x21, 0x7F) if chr(code) != "%")


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """A header's name as servers compare it. CGI and WSGI read `_` and `-` alike."""
    return name.lower().replace("_", "-")


def is_reserved(name: str) -> bool:
    return bool(_RESERVED.fullmatch(fold(name)))


def header_text(value: object) -> str:
    """Any value as a header that percent-decodes to it."""
    if type(value) is str and (value.isalnum() or not value) and value.isascii():
        return value
    return quote(value if isinstance(value, str) else exactjson.dumps(value), safe=_PLAIN)


def call_headers(invocation: Invocation, context: tuple[str, ...]) -> dict[str, str]:
    """What a system is told of a call, with these fields of its `context`."""
    headers = {
        "X-Reach-Call-Id": invocation.call_id,
        "X-Reach-Agent": header_text(invocation.agent),
        "X-Reach-User": header_text(invocation.user),
        "X-Reach-Tenant": header_text(invocation.tenant),
    }
    if invocation.traceparent:
        headers["traceparent"] = invocation.traceparent
    for name in context:
        if name in invocation.context:
            headers[f"X-Reach-Context-{name.replace('_', '-')}"] = header_text(invocation.context[name])
    if invocation.idempotency:
        headers[invocation.idempotency[0]] = header_text(invocation.idempotency[1])
    return headers


class Outgoing(Struct):
    method: str
    path: str = ""  # Percent-encoded, and appended to the base URL.
    query: list[str] = []  # Percent-encoded `name=value` pairs.
    headers: dict[str, str] = {}
    cookies: dict[str, str] = {}
    body: bytes = b""

    @property
    def target(self) -> str:
        return f"{self.path}?{'&'.join(self.query)}" if self.query else self.path

    def impose(self, headers: dict[str, str]) -> None:
        """Set headers, in place of any other spelling of their names."""
        taken = set(map(fold, headers))
        if not taken.isdisjoint(map(fold, self.headers)):
            self.headers = {name: value for name, value in self.headers.items() if fold(name) not in taken}
        self.headers.update(headers)

    def all_headers(self) -> dict[str, str]:
        if not self.cookies:
            return self.headers
        return self.headers | {"Cookie": "; ".join(f"{name}={value}" for name, value in self.cookies.items())}
