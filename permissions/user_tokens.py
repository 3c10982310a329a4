"""Checks the JWT with which an application proves its user (RFC 8693). The JWT itself is neither kept nor passed on."""

import asyncio
import time
from dataclasses import dataclass, field

import httpx
import jwt

from audit import exactjson
from permissions.sessions import SessionRefused
from registry.adapters.base import JSON
from registry.adapters.http import replies
from registry.adapters.http.transport import build_client
from registry.settings import IdentityProvider

# Public-key algorithms only: with HMAC, a published key would be enough to sign.
ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["EdDSA"]
KEYS_SECONDS = 300
RETRY_SECONDS = 5
MAX_BYTES = 32_000


@dataclass
class _KeySet:
    keys: list[jwt.PyJWK] = field(default_factory=list)
    fetched_at: float = -KEYS_SECONDS
    tried_at: float = -KEYS_SECONDS
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def matching(self, key_id: object) -> list[jwt.PyJWK]:
        current = self.keys if time.monotonic() - self.fetched_at < KEYS_SECONDS else []
        return [key for key in current if key_id in (None, key.key_id) and key.public_key_use != "enc"]


class Verifier:
    """Keeps each provider's keys for five minutes, and fetches them sooner when a token names a new one."""

    def __init__(self) -> None:
        self._sets: dict[tuple[str, str], _KeySet] = {}  # A proxy could forge keys, so it shares none with others.

    async def claims(self, provider: IdentityProvider, token: str) -> JSON:
        """Raises `SessionRefused`."""
        try:
            if len(token) > MAX_BYTES:
                raise jwt.DecodeError
            problem: Exception = jwt.InvalidSignatureError()
            for key in await self._keys(provider, jwt.get_unverified_header(token).get("kid")):
                try:
                    return _decode(token, key, provider)
                except (jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError) as exc:
                    problem = exc
            raise problem
        except (jwt.PyJWTError, ValueError, TypeError, RecursionError) as exc:
            cause = _CAUSES.get(type(exc), "is not one that the identity provider signed")
            raise SessionRefused(f"The user's token {cause}.", "invalid_grant") from None

    async def _keys(self, provider: IdentityProvider, key_id: object) -> list[jwt.PyJWK]:
        known = self._sets.setdefault((provider.jwks_url, provider.proxy), _KeySet())
        if found := known.matching(key_id):
            return found
        async with known.lock:
            if not known.matching(key_id) and time.monotonic() - known.tried_at > RETRY_SECONDS:
                known.tried_at = time.monotonic()
                if keys := await _fetch(provider.jwks_url, provider.proxy):
                    known.keys, known.fetched_at = keys, time.monotonic()
        if not known.matching(None):
            raise SessionRefused("The identity provider's keys cannot be fetched.", "temporarily_unavailable")
        return known.matching(key_id)


def _decode(token: str, key: jwt.PyJWK, provider: IdentityProvider) -> JSON:
    options = {"audience": provider.audience, "issuer": provider.issuer, "leeway": 10}
    claims = jwt.decode(token, key.key, ALGORITHMS, {"require": ["exp"]}, **options)  # type: ignore[arg-type]
    exact: JSON = exactjson.parse(exactjson.dumps(claims), max_depth=16)
    return exact


async def _fetch(url: str, proxy: str) -> list[jwt.PyJWK]:
    try:
        async with (
            asyncio.timeout(5),
            build_client(origin=url, proxy=proxy) as client,
            client.stream("GET", url) as response,
        ):
            body = await replies.read(response.raise_for_status().aiter_raw(), response.headers, 1_000_000)
        return [key for key in jwt.PyJWKSet.from_json(body.decode()).keys if key.key_type != "oct"]
    except (httpx.HTTPError, TimeoutError, replies.Unusable, jwt.PyJWTError, ValueError, AttributeError):
        return []


_CAUSES: dict[type, str] = {
    jwt.ExpiredSignatureError: "has expired",
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.InvalidAudienceError: "is meant for another audience",
    jwt.InvalidIssuerError: "comes from another issuer",
    jwt.MissingRequiredClaimError: "lacks its exp, iss or aud claim",
}
