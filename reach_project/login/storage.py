"""Where logins keep their state: in PostgreSQL, so that every process and node sees the same."""

import base64
import pickle
from typing import Any

from cryptography.fernet import Fernet
from django.core.cache.backends.base import DEFAULT_TIMEOUT, BaseCache
from django.core.signing import JSONSerializer
from django.db import connection
from django.db.models.functions import Now
from django.utils.crypto import salted_hmac

from audit import crypto
from reach_project.models import CacheEntry

_WRITE = """
INSERT INTO reach_project_cacheentry AS entry (key, value, expires_at)
VALUES (%s, %s, statement_timestamp() + make_interval(secs => %s))
ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at
WHERE %s OR entry.expires_at <= statement_timestamp()
"""
_FOREVER = 100 * 365 * 24 * 3600


class Cache(BaseCache):
    """Holds allauth's counts of attempts, its locks on them, and the codes that were used.

    Django's own database cache would not do: its `add` can succeed twice, it drops live entries when a flood fills
    it, and it stores keys as they are, which here derive from what was typed.
    """

    def __init__(self, location: str, params: dict[str, Any]) -> None:
        super().__init__(params)

    def get(self, key: Any, default: Any = None, version: int | None = None) -> Any:
        entry = CacheEntry.objects.filter(pk=self._digest(key, version), expires_at__gt=Now()).first()
        return pickle.loads(entry.value) if entry else default

    def add(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        return self._write(self._digest(key, version), value, timeout, replace=False)

    def set(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> None:
        self._write(self._digest(key, version), value, timeout, replace=True)

    def delete(self, key: Any, version: int | None = None) -> bool:
        return bool(CacheEntry.objects.filter(pk=self._digest(key, version)).delete()[0])

    def _digest(self, key: Any, version: int | None) -> str:
        return crypto.digest("cache", self.make_key(key, version).encode())

    def _write(self, digest: str, value: Any, timeout: Any, *, replace: bool) -> bool:
        seconds = self.default_timeout if timeout is DEFAULT_TIMEOUT else timeout
        life = _FOREVER if seconds is None else float(seconds)
        with connection.cursor() as cursor:
            cursor.execute(_WRITE, [digest, pickle.dumps(value), life, replace])
            return bool(cursor.rowcount)


class EncryptedJSON(JSONSerializer):
    """Django only signs what it stores for a browser, and that holds the TOTP secret while an app is being set up."""

    def dumps(self, obj: Any) -> bytes:
        return _cipher().encrypt(super().dumps(obj))

    def loads(self, data: bytes) -> Any:
        return super().loads(_cipher().decrypt(data))


def _cipher() -> Fernet:
    return Fernet(base64.urlsafe_b64encode(salted_hmac("staff.login", "state", algorithm="sha256").digest()))
