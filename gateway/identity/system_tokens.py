"""The signed, one-minute token with which a system can check who a call is for."""

import hashlib
import time
import uuid
from functools import lru_cache

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from django.conf import settings
from jwt.algorithms import ECAlgorithm

from permissions.identity import LOCAL_ISSUER, Identity
from permissions.live import Caller
from registry.adapters.base import JSON
from registry.catalogue import LiveTool

LIFETIME = 60


@lru_cache(maxsize=1)
def _key(seed: bytes) -> tuple[ec.EllipticCurvePrivateKey, JSON]:
    """ES256, which every JWT library has, on a key derived for this one purpose."""
    scalar = int.from_bytes(hashlib.blake2b(b"call tokens", key=seed, digest_size=31).digest()) + 1
    key = ec.derive_private_key(scalar, ec.SECP256R1())
    public = ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
    return key, public | {"kid": hashlib.sha256(public["x"].encode()).hexdigest()[:16], "alg": "ES256", "use": "sig"}


def key_set() -> JSON:
    return {"keys": [_key(settings.REACH_SIGNING_KEY)[1]]}


def issue(caller: Caller, tool: LiveTool, call_id: str) -> str:
    claims: JSON = {"aud": tool.connector.name, "jti": call_id, "tool": tool.name}
    claims |= {"act": {"sub": caller.agent}, "user_verified": caller.verified}
    claims |= {name: value for name, value in (("sub", caller.user), ("tenant", caller.tenant)) if value}
    return _sign(claims)


def for_exchange(person: Identity, username: str, token_url: str) -> str:
    """Names a person to a token service. Its audience is a URL, so no token of `issue` can pass for it."""
    subject = person.subject
    if person.issuer == LOCAL_ISSUER:  # A username must not be taken for someone's subject at the provider.
        subject = f"local:{subject}"
    claims: JSON = {"aud": token_url, "jti": str(uuid.uuid4()), "sub": subject, "preferred_username": username}
    return _sign(claims | {"sub_id": {"format": "iss_sub", "iss": person.issuer, "sub": person.subject}})


def _sign(claims: JSON) -> str:
    (key, public), now = _key(settings.REACH_SIGNING_KEY), int(time.time())
    claims = {"iss": settings.REACH_PUBLIC_URL, "iat": now, "exp": now + LIFETIME} | claims
    return jwt.encode(claims, key, "ES256", {"kid": public["kid"]})
