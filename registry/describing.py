"""Asks a connector's system about itself. This is network I/O, so callers do it before they take the policy lock."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, runtime_checkable

from registry import importing
from registry.adapters.base import Adapter, BadConfig, Description, Document, Fault, NeedsSecret
from registry.adapters.http.auth import AccountRefused
from registry.models import Connector, ConnectorSecret
from registry.secrets import ConnectorSecrets

T = TypeVar("T")
Secrets = Sequence[ConnectorSecret]
HEALTH_SECONDS = 10


@runtime_checkable
class Publishing(Protocol):
    """An adapter whose system can serve its own document."""

    async def fetch(self) -> Document | None:
        """The document as it is now, or None where no place is configured. Raises a `Fault` or `BadConfig`."""


@dataclass(frozen=True)
class Described:
    basis: object  # All of ours that it depends on.
    description: Description | None  # None until the connector has its secret, or where there is a `problem`.
    problem: str = ""  # Why the system of an unchanged connector could not be asked.


def ask(connector: Connector, question: Callable[[Adapter[Any]], Awaitable[T]], secrets: Secrets | None = None) -> T:
    """Put a question to an adapter of its own, for the production destination."""
    adapter_class, limits = connector.adapter_class, importing.limits()
    usable = ConnectorSecrets(connector, stored_secrets(connector) if secrets is None else secrets)

    async def run() -> T:
        async with aclosing(adapter_class(connector.config, usable, limits)) as adapter:
            return await question(adapter)

    with ThreadPoolExecutor(1) as thread:  # The caller's own may have a loop already.
        return thread.submit(asyncio.run, run()).result()


async def check_health(adapter: Adapter[Any]) -> str:
    """Why the system is not healthy, or nothing."""
    try:
        async with asyncio.timeout(HEALTH_SECONDS):
            await adapter.check()
    except AccountRefused:
        pass  # The check has no person's account, and a system that asks for one is up.
    except (Fault, TimeoutError) as fault:
        return str(fault) or "The system did not answer in time."
    return ""


def stored_secrets(connector: Connector) -> list[ConnectorSecret]:
    return list(ConnectorSecret.objects.filter(connector_id=connector.pk)) if connector.pk else []


def describe(
    connector: Connector,
    document: Document | None,
    secrets: Secrets,
    earlier: Described | None = None,
    *,
    unchanged: bool = False,
) -> Described:
    """`earlier` where nothing that it depends on has changed since. Raises `BadConfig`, unless `unchanged`."""
    basis = (connector.type, connector.config, document, ConnectorSecrets(connector, secrets).state)
    if earlier and earlier.basis == basis:
        return earlier
    try:
        return Described(basis, ask(connector, lambda adapter: adapter.describe(document), secrets))
    except NeedsSecret:  # It can be entered only once the connector exists, and that imports the tools.
        return Described(basis, None)
    except BadConfig as bad:
        if not unchanged:
            raise
        return Described(basis, None, str(bad))
