"""Encryption at rest and keyed digests. The keys come from settings and never enter the database."""

import hashlib
import itertools
import os
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from django.conf import settings

_ID, _SALT, _NONCE = 4, 12, 12
_written = itertools.count()


class WrongKey(Exception):
    """The data cannot be opened: its key is gone, or it was altered or moved."""


def encrypt(plain: bytes, context: str) -> bytes:
    """Encrypt with the newest key. The result opens only under the same `context`, which names where it belongs."""
    head, cipher = _writer(settings.REACH_ENCRYPTION_KEYS[0], next(_written) >> 20)
    nonce = os.urandom(_NONCE)
    return head + nonce + cipher.encrypt(nonce, plain, context.encode())


def decrypt(blob: bytes, context: str) -> bytes:
    """Open what `encrypt` made under any configured key, or raise WrongKey."""
    blob = bytes(blob)
    key_id, rest = blob[:_ID], blob[_ID:]
    for key in settings.REACH_ENCRYPTION_KEYS:
        if _key_id(key) == key_id:
            salt, nonce, encrypted = rest[:_SALT], rest[_SALT : _SALT + _NONCE], rest[_SALT + _NONCE :]
            try:
                return _cipher(key, salt).decrypt(nonce, encrypted, context.encode())
            except (InvalidTag, ValueError):
                raise WrongKey("The encrypted data was altered, or belongs to another record.") from None
    raise WrongKey(f"The data was encrypted with key {key_id.hex()}, which is not in REACH_ENCRYPTION_KEYS.")


def key_ids() -> list[bytes]:
    """Of the configured keys. What a key encrypts begins with its id."""
    return [_key_id(key) for key in settings.REACH_ENCRYPTION_KEYS]


def digest(purpose: str, data: bytes) -> str:
    """64 hex digits that nobody can compute, or test a guess against, without the digest key."""
    state = _keyed(settings.REACH_DIGEST_KEY, purpose).copy()
    state.update(data)
    return state.hexdigest()


@lru_cache(maxsize=1)
def _writer(key: bytes, million: int) -> tuple[bytes, AESGCM]:
    """One key is good for 2**32 random nonces, which a busy gateway uses up in weeks. So each million gets its own."""
    salt = os.urandom(_SALT)
    return _key_id(key) + salt, _cipher(key, salt)


def _cipher(key: bytes, salt: bytes) -> AESGCM:
    return AESGCM(hashlib.blake2b(salt, key=key, digest_size=32, person=b"blob").digest())


@lru_cache(maxsize=64)
def _key_id(key: bytes) -> bytes:
    return hashlib.blake2b(key=key, digest_size=_ID, person=b"key id").digest()


@lru_cache(maxsize=64)
def _keyed(key: bytes, purpose: str) -> hashlib.blake2b:
    return hashlib.blake2b(purpose.encode() + b"\0", key=key, digest_size=32)
