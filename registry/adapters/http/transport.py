"""An httpx transport over aiohttp that sends a request once. Only `NOT_DELIVERED` errors prove that nothing left."""

import functools
import math
import ssl
from collections.abc import AsyncIterator, Mapping, Sequence
from http.cookiejar import CookieJar, DefaultCookiePolicy

import aiohttp
import httpx
import yarl
from aiohttp.http import HttpProcessingError

from registry.adapters.http.addresses import ForbiddenAddress, GuardedResolver, is_forbidden

Headers = Mapping[str, str] | Sequence[tuple[str, str]]

NOT_DELIVERED = (httpx.ConnectError, httpx.ConnectTimeout)

_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)
_FORBIDDEN = "its address is link-local"
# Shorter than common servers' five seconds: a write on a connection that is just closing has an unknown outcome.
_KEEPALIVE = 4.0
_is_forbidden = functools.lru_cache(maxsize=1024)(is_forbidden)


def _origin_of(url: yarl.URL) -> tuple[str, str]:
    return url.scheme, url.raw_authority.rpartition("@")[2]


def _translate(exc: Exception) -> httpx.TransportError:
    """Never uses `str(exc)`, which can hold the URL and its query."""
    match exc:
        case aiohttp.ConnectionTimeoutError():
            return httpx.ConnectTimeout("connecting took too long")
        case aiohttp.ClientConnectorCertificateError():
            return httpx.ConnectError("its TLS certificate is not trusted")
        case aiohttp.ClientSSLError():
            return httpx.ConnectError("the TLS handshake failed")
        case aiohttp.ClientConnectorDNSError():
            forbidden = isinstance(exc.os_error, ForbiddenAddress)
            return httpx.ConnectError(_FORBIDDEN if forbidden else "its name does not resolve")
        case aiohttp.ClientHttpProxyError() | aiohttp.ClientProxyConnectionError():
            return httpx.ConnectError("the proxy did not connect")
        case aiohttp.ClientConnectorError() | aiohttp.InvalidURL():
            return httpx.ConnectError("the connection failed")
        case TimeoutError():
            return httpx.ReadTimeout(type(exc).__name__)
    return httpx.ReadError(type(exc).__name__)


async def _once(request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp sends PUT and DELETE again after a reset, but its loop lets httpx's errors through."""
    try:
        return await handler(request)
    except _FAILURES as exc:
        raise _translate(exc) from None


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self._response.content.readany():
                yield chunk
        except _FAILURES as exc:
            raise _translate(exc) from None

    async def aclose(self) -> None:
        self._response.release()


class OnceTransport(httpx.AsyncBaseTransport):
    """One pool, without cookies, redirects or proxies from the environment. Build it inside the running loop.

    With `origin` (any URL on it), it reaches nothing else. The pool has no cap: concurrency is the pipeline's to limit.
    """

    def __init__(self, *, origin: str = "", tls: ssl.SSLContext | None = None, proxy: str = "") -> None:
        self._origin = _origin_of(yarl.URL(str(httpx.URL(origin)), encoded=True)) if origin else None
        self._proxy = yarl.URL(proxy) if proxy else None
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=_KEEPALIVE, resolver=GuardedResolver(), ssl=tls or True
            ),
            middlewares=(_once,),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        timeout = request.extensions.get("timeout", {})
        headers = [(name.decode(), value.decode()) for name, value in request.headers.raw]
        body = await request.aread()
        return await self.send(
            request.method, str(request.url), headers, body, connect=timeout.get("connect"), read=timeout.get("read")
        )

    async def send(
        self, method: str, url: str, headers: Headers, body: bytes, *, connect: float | None, read: float | None = None
    ) -> httpx.Response:
        """`url` is percent-encoded already. The timeouts are in seconds."""
        address = yarl.URL(url, encoded=True)
        if self._origin and _origin_of(address) != self._origin:
            raise httpx.ConnectError("the address is outside the connector's origin")
        if _is_forbidden(address.raw_host or ""):  # A literal address never reaches the resolver.
            raise httpx.ConnectError(_FORBIDDEN)
        response = await self._session.request(
            method,
            address,
            headers=headers,
            data=body or None,
            allow_redirects=False,
            proxy=self._proxy,
            timeout=aiohttp.ClientTimeout(connect=connect, sock_read=read, ceil_threshold=math.inf),
        )
        return httpx.Response(response.status, headers=response.raw_headers, stream=_Body(response))

    async def aclose(self) -> None:
        await self._session.close()


def build_client(
    *, origin: str = "", tls: ssl.SSLContext | None = None, proxy: str = "", timeout: float = 5.0
) -> httpx.AsyncClient:
    """An ordinary httpx client on the guarded transport. Stream its replies through `replies.read`."""
    return httpx.AsyncClient(
        transport=OnceTransport(origin=origin, tls=tls, proxy=proxy),
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        headers={"Accept-Encoding": "gzip"},
        timeout=timeout,
        trust_env=False,
    )
