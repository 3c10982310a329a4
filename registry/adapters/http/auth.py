"""Puts a connector's credentials on a request."""

import asyncio
import base64
import hashlib
import hmac
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, quote_plus

import httpx

from audit import exactjson
from registry.adapters.base import NotDelivered, Permanent
from registry.adapters.http import replies
from registry.adapters.http.config import (
    PLACEHOLDER,
    ApiKey,
    Auth,
    Basic,
    Hmac,
    HttpConfig,
    OAuth2,
    PersonalOAuth,
    UserSecret,
)
from registry.adapters.http.messages import CONTROL, Outgoing
from registry.adapters.http.tls import build_context
from registry.adapters.http.transport import build_client

TOKEN_TIMEOUT = 10.0
_ERROR_CODE = re.compile(rb'"error"\s*:\s*"([a-z_]{1,40})"')
_TOKEN_BYTES = 100_000
DEFAULT_LIFETIME = 300.0
_LONGEST_LIFETIME = 365 * 24 * 3600.0


class TokenRefused(Permanent):
    """A token service said no. `code` is its OAuth error, if it named one."""

    def __init__(self, status: int, code: str) -> None:
        super().__init__(f"The system's token service refused the gateway's credentials (HTTP {status}).")
        self.code = code


class AccountRefused(Permanent):
    """The system of a connector with personal accounts turned away a person's credential, or a request with none."""


@dataclass(frozen=True)
class Issued:
    """A token service's answer."""

    access_token: str = field(repr=False)
    refresh_token: str = field(default="", repr=False)
    lifetime: float | None = None  # Seconds.


def credential(auth: Auth, secret: str, request: Outgoing, base_path: str) -> str:
    """What the system is shown in place of `secret`. For OAuth 2 that is a token, which `Tokens` gives."""
    if isinstance(auth, Basic):
        return _basic(auth.username, secret)
    if isinstance(auth, UserSecret) and auth.scheme == "basic":
        username, _colon, password = secret.partition(":")
        return _basic(username, password)
    if isinstance(auth, Hmac):
        return _sign(auth, secret, request, base_path)
    if CONTROL.search(secret := secret.strip()):
        raise Permanent("The connector's secret holds a line break or another control character.")
    return secret


def attach(auth: Auth, value: str, request: Outgoing) -> None:
    """Put a credential in its place, over anything else of that name."""
    match auth:
        case ApiKey(location="query") | UserSecret(location="query"):
            start = quote(auth.name, safe="") + "="
            request.query = [pair for pair in request.query if not pair.startswith(start)]
            request.query.append(start + quote(auth.prefix + value, safe=""))
        case ApiKey(location="cookie") | UserSecret(location="cookie"):
            request.cookies[auth.name] = auth.prefix + value
        case ApiKey() | UserSecret(scheme="api_key"):
            request.impose({auth.name: auth.prefix + value})
        case Hmac():
            request.impose({auth.header: auth.prefix + value})
        case Basic() | UserSecret(scheme="basic"):
            request.headers["Authorization"] = f"Basic {value}"
        case _:
            request.headers["Authorization"] = f"Bearer {value}"


def _basic(username: str, password: str) -> str:
    return base64.b64encode(f"{username}:{password}".encode()).decode()


def _sign(auth: Hmac, secret: str, request: Outgoing, base_path: str) -> str:
    timestamp = str(int(time.time()))
    request.impose({auth.timestamp_header: timestamp})
    parts = {
        "timestamp": timestamp.encode(),
        "method": request.method.encode(),
        "target": (base_path + request.target).encode(),
        "body": request.body,
        "body_sha256": hashlib.sha256(request.body).hexdigest().encode(),
    }
    pieces = PLACEHOLDER.split(auth.message)
    message = b"".join(parts[piece] if index % 2 else piece.encode() for index, piece in enumerate(pieces))
    digest = hmac.digest(secret.encode(), message, auth.algorithm)
    return digest.hex() if auth.encoding == "hex" else base64.b64encode(digest).decode()


class Tokens:
    """OAuth 2 client credentials. Calls share one token, and one fetch when it runs out."""

    def __init__(self, auth: OAuth2, config: HttpConfig, secrets: Mapping[str, str]) -> None:
        self._auth, self._config, self._secrets = auth, config, secrets
        self._token, self._good_until = "", 0.0
        self._fetching: asyncio.Task[str] | None = None

    async def get(self, deadline: float) -> tuple[str, bool]:
        """A token, and whether it came from the cache. Raises `NotDelivered` or `Permanent`."""
        if time.monotonic() < self._good_until:
            return self._token, True
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
            # Every caller may have given up by the time it fails.
            self._fetching.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            async with asyncio.timeout_at(deadline):
                return await asyncio.shield(self._fetching), False
        except TimeoutError:
            raise NotDelivered("The system's token service did not answer in time.", timed_out=True) from None

    def drop(self, token: str) -> None:
        if token == self._token:
            self._good_until = 0.0

    async def aclose(self) -> None:
        if self._fetching:
            self._fetching.cancel()
            await asyncio.wait([self._fetching])

    async def _fetch(self) -> str:
        auth, started = self._auth, time.monotonic()
        form = {"grant_type": "client_credentials", "scope": auth.scope, "audience": auth.audience}
        form["resource"] = auth.resource
        issued = await request_token(auth, self._config, self._secrets, form)
        self._token, self._good_until = issued.access_token, started + usable_for(issued.lifetime or DEFAULT_LIFETIME)
        return issued.access_token


def usable_for(lifetime: float) -> float:
    """A token is replaced a little early, so that it does not run out on its way."""
    return lifetime - min(60.0, lifetime / 4)


async def request_token(
    auth: OAuth2 | PersonalOAuth, config: HttpConfig, secrets: Mapping[str, str], form: dict[str, str]
) -> Issued:
    """Ask the token service once, as the connector's client. Raises `NotDelivered` or `Permanent`."""
    headers = {"Accept": "application/json"}
    secret = secrets[auth.secret] if auth.secret else ""
    if auth.secret and auth.client_auth == "basic":
        headers["Authorization"] = "Basic " + _basic(quote_plus(auth.client_id), quote_plus(secret))
    else:
        form = form | {"client_id": auth.client_id, "client_secret": secret}
    form = {name: value for name, value in form.items() if value}
    tls = build_context(config.tls, secrets, public_too=True)
    try:
        async with (
            asyncio.timeout(TOKEN_TIMEOUT),
            build_client(tls=tls, proxy=config.proxy) as client,
            client.stream("POST", auth.token_url, data=form, headers=headers) as response,
        ):
            body = await replies.read(response.aiter_raw(), response.headers, _TOKEN_BYTES)
    except (httpx.TransportError, replies.Unusable, TimeoutError):
        raise NotDelivered("The system's token service could not be reached.") from None
    return _issued(response.status_code, body)


def _issued(status: int, body: bytes) -> Issued:
    if status >= 500 or status in (408, 429):
        raise NotDelivered(f"The system's token service failed (HTTP {status}).")
    named = _ERROR_CODE.search(body)
    if status >= 300 or (named and b'"access_token"' not in body):  # GitHub reports its errors with HTTP 200.
        raise TokenRefused(status, named[1].decode() if named else "")
    try:
        answer = exactjson.loads(body)
        token, refresh_token = answer["access_token"], answer.get("refresh_token") or ""
        lifetime = min(float(answer.get("expires_in") or 0), _LONGEST_LIFETIME)
        if not token or CONTROL.search(token + refresh_token):
            raise ValueError
    except (ValueError, TypeError, KeyError, ArithmeticError, RecursionError):
        raise Permanent("The system's token service gave no usable token.") from None
    return Issued(token, refresh_token, lifetime if lifetime > 0 else None)
