"""One TLS context for a connector's private CA and its client certificate."""

import os
import ssl
import tempfile
from collections.abc import Mapping

from cryptography.hazmat.primitives import serialization

from registry.adapters.base import Permanent
from registry.adapters.http.config import Secret, Tls


def build_context(tls: Tls | None, secrets: Mapping[str, str], *, public_too: bool = False) -> ssl.SSLContext | None:
    """A private CA replaces the public ones, unless `public_too`. Raises `Permanent`."""
    if tls is None:
        return None
    ca, cert, key = (secrets[pem.secret] if isinstance(pem, Secret) else pem for pem in (tls.ca, tls.cert, tls.key))
    try:
        context = ssl.create_default_context(cadata=ca)
        if public_too:
            context.load_default_certs()
        if cert and key:
            _load_identity(context, cert, key)
    except (ssl.SSLError, TypeError, ValueError):
        raise Permanent("The connector's TLS certificate or key is not valid PEM, or they do not match.") from None
    return context


def _load_identity(context: ssl.SSLContext, cert: str, key: str) -> None:
    # `ssl` reads keys only from files, so the key is written under a password that never leaves memory.
    password = os.urandom(32).hex().encode()
    encrypted = serialization.load_pem_private_key(key.encode(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(password)
    )
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(encrypted + cert.encode())
        context.load_cert_chain(file.name, password=password)
