"""The GraphQL adapter. An agent gives variables, and never a part of the query."""

import asyncio
from dataclasses import replace
from pathlib import Path

from graphql import GraphQLSchema, get_introspection_query

from audit import exactjson
from registry.adapters import shares
from registry.adapters.base import JSON, BadConfig, Description, Document, Invocation, Limits, Preview, Result
from registry.adapters.graphql import answers, importer
from registry.adapters.graphql.config import USUAL_REFUSALS, GraphqlConfig
from registry.adapters.http import rpc
from registry.adapters.http.adapter import HttpAdapter
from registry.adapters.http.messages import Outgoing

_HEADERS = {"Content-Type": "application/json", "Accept": "application/graphql-response+json, application/json"}


class GraphqlAdapter(HttpAdapter[GraphqlConfig]):
    config_class = GraphqlConfig
    document_key = "schema"

    @classmethod
    def collect(cls, path: Path, limits: Limits) -> Document:
        try:
            with path.open("rb") as file:
                document = Document(path.name, {path.name: file.read(limits.document_bytes + 1)})
        except OSError as error:
            raise BadConfig(f"{path.name} cannot be read: {error.strerror}.") from None
        importer.read_schema(document, limits)
        return document

    async def describe(self, document: Document | None) -> Description:
        schema = importer.read_schema(document, self.limits) if document else await self._introspect()
        return await asyncio.to_thread(importer.describe, self.config, schema)

    async def check(self) -> None:
        await self.execute(Invocation({"kind": "query", "query": "{ __typename }"}, {}))

    async def preview(self, invocation: Invocation) -> Preview:
        preview, operation = self._client.preview(_request(invocation), invocation), invocation.operation
        return replace(preview, summary=f"{preview.summary} {operation['kind']} {operation['fields']}")

    async def execute(self, invocation: Invocation) -> Result:
        reply = await self._client.send(_request(invocation), invocation)
        usual = set(self.config.refusal_codes).intersection(USUAL_REFUSALS)  # The others may wait for signatures.
        nesting = self.limits.nesting
        return Result(await shares.compute(reply.large, answers.data_of, reply, invocation.operation, usual, nesting))

    async def _introspect(self) -> GraphQLSchema:
        with rpc.asking(self.config, self.secrets, "The system did not give its schema; a `schema` file would do."):
            operation: JSON = {"kind": "query", "query": get_introspection_query()}
            found = await self.execute(Invocation(operation, {}, timeout=rpc.DESCRIBE_SECONDS))
        return importer.introspected(found.value, "The system's schema")


def _request(invocation: Invocation) -> Outgoing:
    body = exactjson.dumps({"query": invocation.operation["query"], "variables": invocation.params})
    return Outgoing("POST", headers=dict(_HEADERS), body=body)
