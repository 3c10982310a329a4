"""The REST adapter."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from registry.adapters.base import (
    JSON,
    Adapter,
    Description,
    Document,
    Invocation,
    Limits,
    Permanent,
    Preview,
    Problem,
    Result,
)
from registry.adapters.http import replies
from registry.adapters.http.client import HttpClient
from registry.adapters.http.messages import Outgoing
from registry.adapters.rest import importer, references, requests
from registry.adapters.rest.config import RestConfig


class RestAdapter(Adapter[RestConfig]):
    config_class = RestConfig
    document_key = "openapi"

    def __init__(self, config: RestConfig, secrets: Mapping[str, str], limits: Limits) -> None:
        super().__init__(config, secrets, limits)
        self._client = HttpClient(config, secrets, limits)

    @classmethod
    def collect(cls, path: Path, limits: Limits) -> Document:
        return references.collect(path, limits)

    @classmethod
    def vet(cls, operation: JSON, params: JSON) -> list[Problem]:
        return requests.build(operation, params)[1]

    async def describe(self, document: Document | None) -> Description:
        return await asyncio.to_thread(importer.describe, self.config, document, self.limits)

    async def check(self) -> None:
        """`health_path` must answer 2xx. Without one, the system must take a connection, and is sent no request."""
        if not self.config.health_path:
            return await self._client.connect()
        reply = await self._client.send(Outgoing("GET", self.config.health_path), Invocation({}, {}))
        if reply.status >= 300:
            raise replies.classify(reply, None, reads=True)
        return None

    async def preview(self, invocation: Invocation) -> Preview:
        return self._client.preview(_request(invocation), invocation)

    async def execute(self, invocation: Invocation) -> Result:
        request = _request(invocation)
        reply = await self._client.send(request, invocation)
        return replies.result(reply, reads=request.method in ("GET", "HEAD"), nesting=self.limits.nesting)

    async def aclose(self) -> None:
        await self._client.aclose()


def _request(invocation: Invocation) -> Outgoing:
    request, problems = requests.build(invocation.operation, invocation.params)
    if problems:
        raise Permanent(f"A parameter cannot be sent. {problems[0].problem}")
    return request
