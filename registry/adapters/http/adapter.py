"""The base of the adapters that reach their system through one `HttpClient`."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from registry.adapters import fetching
from registry.adapters.base import JSON, Adapter, Limits
from registry.adapters.http.client import HttpClient
from registry.adapters.http.config import HttpConfig

C = TypeVar("C", bound=HttpConfig)


class HttpAdapter(Adapter[C]):
    preview_reads = False

    def __init__(self, config: C, secrets: Mapping[str, str], limits: Limits) -> None:
        super().__init__(config, secrets, limits)
        self._client = HttpClient(config, secrets, limits)

    @classmethod
    def own_labels(cls, operation: JSON, input_schema: JSON, *, writes: bool) -> Collection[str]:
        return fetching.labels(input_schema, writes=writes)

    async def check(self) -> None:
        """Where no request is sure to be harmless, the system only has to take a connection."""
        await self._client.connect()

    async def aclose(self) -> None:
        await self._client.aclose()
