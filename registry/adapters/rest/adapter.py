"""The REST adapter."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from urllib.parse import urlsplit

from registry.adapters import shares
from registry.adapters.base import (
    JSON,
    BadConfig,
    Description,
    Document,
    Fault,
    Invocation,
    Permanent,
    Preview,
    Problem,
    Result,
)
from registry.adapters.http import headers, replies, rpc
from registry.adapters.http.adapter import HttpAdapter
from registry.adapters.http.client import HttpClient
from registry.adapters.http.messages import Outgoing
from registry.adapters.rest import importer, paging, references, requests
from registry.adapters.rest.config import RestConfig

FETCH_SECONDS = 20


class RestAdapter(HttpAdapter[RestConfig]):
    config_class = RestConfig
    document_key = "openapi"
    collect = staticmethod(references.collect)
    sent_as = staticmethod(requests.sent_as)

    @classmethod
    def vet(cls, operation: JSON, params: JSON) -> list[Problem]:
        return requests.build(operation, params)[1]

    async def describe(self, document: Document | None) -> Description:
        try:
            document = document or await self.fetch()
        except Fault as fault:
            raise BadConfig(f"Its document could not be fetched from openapi_path. {fault}") from None
        return await asyncio.to_thread(importer.describe, self.config, document, self.limits)

    async def describe_offline(self, document: Document | None) -> Description | None:
        if document is None and self.config.openapi_path:
            return None
        return await self.describe(document)

    async def fetch(self) -> Document | None:
        """The document that the system serves now, or None without `openapi_path`. Raises a `Fault` or `BadConfig`."""
        if not self.config.openapi_path:
            return None
        base, (path, _, query) = urlsplit(self.config.base_url), self.config.openapi_path.partition("?")
        # Credentials were entered for base_url, and the rest of its host may belong to someone else.
        auth = self.config.auth if f"{path}/".startswith(f"{base.path.rstrip('/')}/") else None
        config = self.config.model_copy(
            update={"base_url": base.netloc and f"{base.scheme}://{base.netloc}", "auth": auth}
        )
        rpc.require_secrets(config, self.secrets)
        limits = replace(self.limits, reply_bytes=self.limits.document_bytes)
        async with aclosing(HttpClient(config, self.secrets, limits)) as client:
            request = Outgoing("GET", path, query=[query] if query else [])
            reply = await client.send(request, Invocation({}, {}, timeout=FETCH_SECONDS))
        if reply.status >= 300 or reply.lost:
            raise reply.lost or replies.classify(reply, None, reads=True)
        name = "openapi.json" if path.endswith(".json") else "openapi.yaml"  # YAML 1.2 reads JSON, too.
        return await asyncio.to_thread(references.alone, name, reply.body, self.limits)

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
        reads = request.method in ("GET", "HEAD") and not invocation.writes
        return await shares.compute(reply.large, self._result, reply, invocation, reads)

    def _result(self, reply: replies.Reply, invocation: Invocation, reads: bool) -> Result:
        result = replies.result(reply, reads=reads, nesting=self.limits.nesting, expects_json=invocation.reads_fields)
        if shown := headers.for_agent(reply.headers, invocation.operation.get("reply_headers", ())):
            result = replace(result, headers=shown)
        return paging.with_next(result, reply, invocation)


def _request(invocation: Invocation) -> Outgoing:
    request, problems = requests.build(invocation.operation, invocation.params)
    if problems:
        raise Permanent(f"A parameter cannot be sent. {problems[0].problem}")
    return request
