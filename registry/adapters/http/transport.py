"""An httpx transport that sends a request once. Only `NOT_DELIVERED` errors prove that nothing left.

Client libraries send some requests again by themselves, and cost several times what this does.
"""

import asyncio
import base64
import functools
import re
import ssl
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import NamedTuple

import httpx

from registry.adapters.http import addresses
from registry.adapters.http.connection import Connection, Response

NOT_DELIVERED = (httpx.ConnectError, httpx.ConnectTimeout)

# Shorter than common servers' five seconds: a write on a connection that is just closing has an unknown outcome.
_KEEPALIVE = 4.0
_URL = re.compile(r"([^:/?#]*://[^/?#]*)([^#]*)")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_BODILESS = ("GET", "HEAD", "OPTIONS", "TRACE")
_FRAMING = (b"host", b"content-length", b"transfer-encoding")


class _Origin(NamedTuple):
    scheme: str
    host: str
    port: int
    authority: str  # As the Host header has it.
    login: str  # The user and password that came with it, as a header's value.


@functools.lru_cache(maxsize=1024)
def _origin_of(text: str) -> _Origin:
    """Raises `httpx.ConnectError`."""
    try:
        url = httpx.URL(text)
        port = url.port or {"http": 80, "https": 443}[url.scheme]
    except (httpx.InvalidURL, KeyError):
        raise httpx.ConnectError("the address is no HTTP URL") from None
    login = "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode() if url.userinfo else ""
    return _Origin(url.scheme, url.raw_host.decode(), port, url.netloc.decode(), login)


@functools.cache
def _public_tls() -> ssl.SSLContext:
    return ssl.create_default_context()


class OnceTransport(httpx.AsyncBaseTransport):
    """One pool, without cookies, redirects or proxies from the environment. The caller sets the deadline of a reply.

    With `origin` (any URL on it), it reaches nothing else. The pool has no cap: concurrency is the pipeline's to limit.
    """

    def __init__(self, *, origin: str = "", tls: ssl.SSLContext | None = None, proxy: str = "") -> None:
        self._origin = _origin_of(origin) if origin else None
        self._proxy = _origin_of(proxy) if proxy else None
        self._tls, self._resolver = tls, addresses.Resolver()
        self._idle: defaultdict[_Origin, list[Connection]] = defaultdict(list)  # The newest last.
        self._sweep: asyncio.TimerHandle | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        headers = {name.decode(): value.decode() for name, value in request.headers.raw if name.lower() not in _FRAMING}
        connect = request.extensions.get("timeout", {}).get("connect")
        response = await self.send(request.method, str(request.url), headers, await request.aread(), connect=connect)
        received = [(name.encode(), value.encode()) for name, value in response.headers.items()]
        return httpx.Response(response.status, headers=received, stream=response)

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes, *, connect: float | None
    ) -> Response:
        """`url` is percent-encoded already, and `connect` is in seconds. Raises httpx's transport errors."""
        parts = _URL.match(url)
        origin = _origin_of(parts[1] if parts else "")
        if parts is None or (self._origin and origin != self._origin):
            raise httpx.ConnectError("the address is outside the connector's origin")
        target = parts[2] if parts[2].startswith("/") else f"/{parts[2]}"
        own = {"Host": origin.authority}
        if body or method not in _BODILESS:
            own["Content-Length"] = str(len(body))
        if self._proxy and origin.scheme == "http":
            target = f"http://{origin.authority}{target}"
            own |= self._proxy_login()
        message = _head(method, target, {**own, **headers}) + body
        connection = self._take_idle(origin) or await self._connect(origin, connect)
        if method != "HEAD":
            return await connection.send(message)
        try:
            return await connection.send(message, head_only=True)
        finally:
            connection.socket.abort()

    async def aclose(self) -> None:
        if self._sweep:
            self._sweep.cancel()
        self._close_idle(before=time.monotonic())
        await asyncio.sleep(0)  # The loop closes the sockets in its next turn.

    def _take_idle(self, origin: _Origin) -> Connection | None:
        idle = self._idle[origin]
        while idle:
            connection = idle.pop()
            if connection.is_open and time.monotonic() - connection.idle_since < _KEEPALIVE:
                return connection
            connection.socket.abort()
        return None

    def _keep(self, origin: _Origin, connection: Connection) -> None:
        connection.idle_since = time.monotonic()
        self._idle[origin].append(connection)
        if self._sweep is None:
            self._sweep = asyncio.get_running_loop().call_later(_KEEPALIVE, self._close_stale)

    def _close_stale(self) -> None:
        self._close_idle(before=time.monotonic() - _KEEPALIVE)
        if any(self._idle.values()):
            self._sweep = asyncio.get_running_loop().call_later(_KEEPALIVE, self._close_stale)

    def _close_idle(self, before: float) -> None:
        self._sweep = None
        for idle in self._idle.values():
            while idle and idle[0].idle_since <= before:
                idle.pop(0).socket.abort()

    async def _connect(self, origin: _Origin, seconds: float | None) -> Connection:
        """Its errors never quote the system's, which can hold an address."""
        connection = Connection(functools.partial(self._keep, origin))
        try:
            if addresses.is_forbidden(origin.host):  # Behind a proxy, our resolver never sees it.
                raise addresses.ForbiddenAddress
            async with asyncio.timeout(seconds):
                await self._dial(origin, connection)
        except TimeoutError:
            raise httpx.ConnectTimeout("connecting took too long") from None
        except addresses.ForbiddenAddress:
            raise httpx.ConnectError("its address is link-local") from None
        except addresses.UnknownName:
            raise httpx.ConnectError("its name does not resolve") from None
        except ssl.SSLCertVerificationError:
            raise httpx.ConnectError("its TLS certificate is not trusted") from None
        except ssl.SSLError:
            raise httpx.ConnectError("the TLS handshake failed") from None
        except (OSError, httpx.ReadError):
            raise httpx.ConnectError("the proxy did not connect" if self._proxy else "the connection failed") from None
        return connection

    async def _dial(self, origin: _Origin, connection: Connection) -> None:
        peer = self._proxy or origin
        socket = await self._resolver.connect(peer.host, peer.port)
        await asyncio.get_running_loop().create_connection(lambda: connection, sock=socket)
        with ExitStack() as on_failure:
            on_failure.callback(connection.socket.abort)
            if peer.scheme == "https":
                await connection.start_tls(self._tls or _public_tls(), peer.host)
            if self._proxy and origin.scheme == "https":
                await self._tunnel(origin, connection)
                await connection.start_tls(self._tls or _public_tls(), origin.host)
            on_failure.pop_all()

    async def _tunnel(self, origin: _Origin, connection: Connection) -> None:
        host = f"[{origin.host}]" if ":" in origin.host else origin.host
        target = f"{host}:{origin.port}"
        reply = await connection.send(_head("CONNECT", target, {"Host": target} | self._proxy_login()), head_only=True)
        if reply.status >= 300:
            raise ConnectionRefusedError

    def _proxy_login(self) -> dict[str, str]:
        return {"Proxy-Authorization": self._proxy.login} if self._proxy and self._proxy.login else {}


def _head(method: str, target: str, headers: dict[str, str]) -> bytes:
    """Raises `httpx.ConnectError` for text that could end its line, and begin a header or a request of its own."""
    lines = [f"{method} {target} HTTP/1.1", *map(": ".join, headers.items())]
    if _CONTROL.search("".join(lines)):
        raise httpx.ConnectError("a header of the request holds a control character")
    return "\r\n".join(lines).encode() + b"\r\n\r\n"


def build_client(*, origin: str = "", tls: ssl.SSLContext | None = None, proxy: str = "") -> httpx.AsyncClient:
    """An ordinary httpx client on the guarded transport, with no timeout: use it inside `asyncio.timeout`."""
    return httpx.AsyncClient(
        transport=OnceTransport(origin=origin, tls=tls, proxy=proxy),
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        headers={"Accept-Encoding": "gzip"},
        timeout=None,
        trust_env=False,
    )
