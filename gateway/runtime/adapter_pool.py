"""This process's adapters, one per connector, replaced when the connector changes."""

import asyncio
from dataclasses import dataclass
from typing import Any

from registry import importing
from registry.adapters.base import Adapter
from registry.catalogue import Catalogue, LiveConnector


@dataclass(eq=False)
class Pooled:
    """Lends out an adapter, and closes a replaced one after its last call."""

    connector: LiveConnector
    adapter: Adapter[Any]
    calls: int = 0
    replaced: bool = False

    async def __aenter__(self) -> Adapter[Any]:
        self.calls += 1
        return self.adapter

    async def __aexit__(self, *_: object) -> None:
        self.calls -= 1
        if self.replaced and not self.calls:
            await self.adapter.aclose()


class AdapterPool:
    def __init__(self) -> None:
        self._pooled: dict[str, Pooled] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def lend(self, connector: LiveConnector) -> Pooled:
        """The adapter for the connector exactly as this snapshot has it, so a call goes where it was decided to go."""
        pooled = self._pooled.get(connector.key)
        if pooled and pooled.connector is not connector:
            old = pooled.connector
            if (old.id, old.config, old.secrets.state) == (connector.id, connector.config, connector.secrets.state):
                pooled.connector = connector
            else:
                self._retire(pooled)
                pooled = None
        if pooled is None:
            adapter = connector.adapter_class(connector.config, connector.secrets, importing.limits())
            pooled = self._pooled[connector.key] = Pooled(connector, adapter)
        return pooled

    def keep_only(self, catalogue: Catalogue) -> None:
        """Let go of deleted connectors, so that their connections and secrets do not stay in memory."""
        live = {each.key for connector in catalogue.connectors.values() for each in connector.environments.values()}
        for key in self._pooled.keys() - live:
            self._retire(self._pooled[key])

    def _retire(self, pooled: Pooled) -> None:
        pooled.replaced = True
        del self._pooled[pooled.connector.key]
        if not pooled.calls:
            task = asyncio.create_task(pooled.adapter.aclose())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        for pooled in list(self._pooled.values()):
            self._retire(pooled)
        await asyncio.gather(*self._closing)
