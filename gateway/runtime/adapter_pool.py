"""This process's adapters, one per connector, replaced when the connector changes."""

import asyncio
from dataclasses import dataclass
from typing import Any

from registry import importing
from registry.adapters.base import Adapter
from registry.catalogue import LiveConnector


@dataclass(eq=False)
class Link:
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


class Links:
    def __init__(self) -> None:
        self._links: dict[str, Link] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def to(self, connector: LiveConnector) -> Link:
        """The adapter for the connector exactly as this snapshot has it, so a call goes where it was decided to go."""
        link = self._links.get(connector.key)
        if link and link.connector is not connector:
            old = link.connector
            if (old.id, old.config, old.secrets.state) == (connector.id, connector.config, connector.secrets.state):
                link.connector = connector
            else:
                self._retire(link)
                link = None
        if link is None:
            adapter = connector.adapter_class(connector.config, connector.secrets, importing.limits())
            link = self._links[connector.key] = Link(connector, adapter)
        return link

    def _retire(self, link: Link) -> None:
        link.replaced = True
        del self._links[link.connector.key]
        if not link.calls:
            task = asyncio.create_task(link.adapter.aclose())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        for link in list(self._links.values()):
            self._retire(link)
        await asyncio.gather(*self._closing)
