"""Secrets: those we issue are stored as hashes, and a connector's go only to the destination they were meant for."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from audit import crypto, exactjson
from registry.adapters.base import Permanent
from registry.models import Connector, ConnectorSecret


def generate(prefix: str) -> str:
    """256 random bits behind a prefix that secret scanners can match."""
    return f"{prefix}_{secrets.token_urlsafe(32)}"


def hash_of(secret: str) -> str:
    """A fast hash is enough, since we choose the secret and it cannot be guessed."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def digest_of(value: object) -> str:
    return hashlib.sha256(exactjson.canonical(value)).hexdigest()


def destination_of(connector: Connector) -> str:
    return digest_of([connector.type, connector.environment, connector.config.destination()])


def slots(connector: Connector) -> dict[str, str]:
    """Every secret that the connector needs in any environment, with the digest of the destination that it is for."""
    views = connector.everywhere().values()
    return {view.slot(name): destination_of(view) for view in views for name in sorted(view.config.secret_names())}


def problems(connector: Connector) -> dict[str, str]:
    """Why a secret cannot be used, by slot."""
    stored, views = connector.secrets.all(), connector.everywhere().values()
    return {slot: why for view in views for slot, why in ConnectorSecrets(view, stored).problems().items()}


def variable(connector: str, secret: str) -> str:
    return f"REACH_SECRET_{connector}__{secret}".upper().replace("-", "_")


def encrypt(connector: str, name: str, value: str) -> bytes:
    return crypto.encrypt(value.encode(), f"secret:{connector}:{name}")


class ConnectorSecrets(Mapping[str, str]):
    """One connector's secrets. One entered in the admin comes before one from the environment."""

    def __init__(self, connector: Connector, stored: Iterable[ConnectorSecret]) -> None:
        destination = destination_of(connector)
        self._connector, self._slot = connector.name, connector.slot
        self._config, self._names = connector.config, connector.config.secret_names()
        self._may_send = destination in connector.confirmed_destinations
        self._stored = {row.name: (bytes(row.encrypted), row.destination == destination) for row in stored}

    @property
    def state(self) -> object:
        """Differs whenever a lookup may give another answer."""
        return self._may_send, self._stored

    def __getitem__(self, name: str) -> str:
        name = self._slot(name)
        encrypted, meant = self._stored.get(name, (b"", False))
        if meant:
            return crypto.decrypt(encrypted, f"secret:{self._connector}:{name}").decode()
        key = variable(self._connector, name)
        value, file = os.environ.get(key), os.environ.get(f"{key}_FILE")
        if self._may_send and value:
            return value
        if self._may_send and file:
            try:
                return Path(file).read_text(encoding="utf-8-sig").strip()
            except (OSError, UnicodeError):
                raise Permanent(f"The gateway cannot read the file that {key}_FILE names.") from None
        if encrypted or value or file:
            raise Permanent(
                f"The connector's secret '{name}' is not confirmed for its current destination. "
                "Staff must enter it again, or confirm the destination with `reach apply`."
            )
        raise Permanent(
            f"The connector's secret '{name}' is not set. "
            f"Staff must enter it in the admin, or start the gateway with {key}."
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def problems(self) -> dict[str, str]:
        """Why a secret cannot be used, by slot."""
        found = {}
        for name in sorted(self._names):
            try:
                if flaw := self._config.secret_flaw(name, self[name]):
                    found[self._slot(name)] = f"The connector's secret '{self._slot(name)}' {flaw}."
            except Permanent as fault:
                found[self._slot(name)] = str(fault)
        return found
