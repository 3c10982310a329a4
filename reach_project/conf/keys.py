"""Keys come from the environment, or are generated once in REACH_HOME/keys. There is no default key.

Importing the settings only reads keys. `load` generates them, and runs before anything that opens the database,
so that offline commands leave nothing behind. Until then a missing key is a missing setting, never an empty one.
"""

import base64
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psycopg
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from reach_project.conf import environment
from reach_project.conf.home import lock, write_atomically
from reach_project.server.postgres import Cluster

KEY_BYTES = 32


def _one_key(text: str) -> bytes:
    key = base64.b64decode(text, altchars=b"-_", validate=True)
    if len(key) != KEY_BYTES:
        raise ValueError
    return key


def _many_keys(text: str) -> list[bytes]:
    return [_one_key(word) for word in text.replace(",", " ").split() or [""]]


def _long_text(text: str) -> str:
    if len(text) < KEY_BYTES:
        raise ValueError
    return text


class Key(NamedTuple):
    setting: str
    variable: str
    file: str
    parse: Callable[[str], object]


KEYS = (
    # REACH_SECRET_* belongs to connectors, which must not be able to name this key.
    Key("SECRET_KEY", "REACH_COOKIE_KEY", "cookie", _long_text),
    Key("REACH_ENCRYPTION_KEYS", "REACH_ENCRYPTION_KEYS", "encryption", _many_keys),
    Key("REACH_DIGEST_KEY", "REACH_DIGEST_KEY", "digest", _one_key),
    Key("REACH_SIGNING_KEY", "REACH_SIGNING_KEY", "signing", _one_key),
)


def _stored(home: Path, name: str) -> str:
    try:
        return (home / "keys" / name).read_text(errors="replace").strip()
    except (FileNotFoundError, NotADirectoryError):
        return ""


def database_password(home: Path) -> str:
    return _stored(home, "database")


def existing(home: Path) -> dict[str, object]:
    """The keys there are so far, by the name of their setting."""
    found = {}
    for key in KEYS:
        given = environment.text(key.variable)
        if text := given or _stored(home, key.file):
            try:
                found[key.setting] = key.parse(text)
            except ValueError:
                source = key.variable if given else home / "keys" / key.file
                raise ImproperlyConfigured(
                    f"{source} does not hold a key: 32 random bytes in base64, as from `openssl rand -base64 32`."
                ) from None
    return found


def missing() -> list[str]:
    """The variables of the keys that neither the environment nor the home gives."""
    found = existing(settings.REACH_HOME)
    return [key.variable for key in KEYS if key.setting not in found]


def generate(home: Path, *, embedded: bool) -> None:
    """Write the keys that are missing, unless the home's database was written with others."""

    def unwritten() -> list[str]:
        wanted = [key.file for key in KEYS if not environment.text(key.variable)]
        if embedded:
            wanted.append("database")
        return [name for name in wanted if not _stored(home, name)]

    if not unwritten():
        return
    with lock(home / "keys.lock"):
        names = unwritten()
        if names and embedded and Cluster(home).exists():
            raise ImproperlyConfigured(
                f"{home} holds a database, but {home / 'keys'} lacks its keys: {', '.join(names)}. "
                "New keys could not read it. Restore them, or set REACH_HOME to a new folder."
            )
        (home / "keys").mkdir(mode=0o700, exist_ok=True)
        for name in names:
            write_atomically(home / "keys" / name, base64.b64encode(secrets.token_bytes(KEY_BYTES)).decode() + "\n")


def _refuse_new_keys_for_a_database_in_use() -> None:
    """A node that generated keys of its own could not decrypt what the other nodes wrote."""
    if lacking := missing():
        # Django's own connection is not to be used before its apps are loaded.
        with psycopg.connect(**connection.get_connection_params()) as database:
            in_use = database.execute("SELECT to_regclass('audit_event')").fetchone() != (None,)
        if in_use:
            raise ImproperlyConfigured(
                f"The database in DATABASE_URL is in use, and this node lacks its keys. Set {', '.join(lacking)} to "
                "the values that the other nodes have; `reach keys export` prints them there."
            )


def load() -> None:
    """Complete the settings with every key, generating those that a first start lacks."""
    home = settings.REACH_HOME
    if not settings.REACH_EMBEDDED_DATABASE:
        _refuse_new_keys_for_a_database_in_use()
    generate(home, embedded=settings.REACH_EMBEDDED_DATABASE)
    for name, value in existing(home).items():
        setattr(settings, name, value)
    if settings.REACH_EMBEDDED_DATABASE:
        settings.DATABASES["default"]["PASSWORD"] = database_password(home)
