"""The SOAP adapter."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

from registry.adapters import shares
from registry.adapters.base import (
    JSON,
    Description,
    Document,
    Invocation,
    Limits,
    NotDelivered,
    Permanent,
    Preview,
    Problem,
    Result,
)
from registry.adapters.http.adapter import HttpAdapter
from registry.adapters.http.messages import Outgoing
from registry.adapters.soap import files, importer, reading, simple, writing
from registry.adapters.soap.config import SoapConfig

_MOST_PROBLEMS = 50


class SoapAdapter(HttpAdapter[SoapConfig]):
    config_class = SoapConfig
    document_key = "wsdl"

    @classmethod
    def collect(cls, path: Path, limits: Limits) -> Document:
        return files.collect(path, limits)

    @classmethod
    def vet(cls, operation: JSON, params: JSON) -> list[Problem]:
        return list(islice(writing.problems(operation["types"], operation["input"]["type"], params), _MOST_PROBLEMS))

    async def describe(self, document: Document | None) -> Description:
        return await asyncio.to_thread(importer.describe, self.config, document, self.limits)

    async def describe_offline(self, document: Document | None) -> Description | None:
        return await self.describe(document)

    async def preview(self, invocation: Invocation) -> Preview:
        config = self.config
        if config.wsse:  # A digest would differ each time, and be one of the stand-in.
            config = config.model_copy(update={"wsse": config.wsse.model_copy(update={"digest": False})})
        names = {name: f"SECRET.{name}" for name in _in_envelope(self.config)}
        request = await asyncio.to_thread(_request, invocation, config, names)
        preview, message = self._client.preview(request, invocation), invocation.operation["input"]
        name = files.local(message.get("tag", "")) or invocation.operation["action"]
        return replace(preview, summary=f"{preview.summary} {name}".strip())

    async def execute(self, invocation: Invocation) -> Result:
        deadline = time.monotonic() + invocation.timeout
        secrets = {name: self.secrets[name] for name in _in_envelope(self.config)}
        try:
            request = await asyncio.wait_for(
                asyncio.to_thread(_request, invocation, self.config, secrets), invocation.timeout
            )
        except TimeoutError:
            raise NotDelivered("No time was left to reach the system.", timed_out=True) from None
        reply = await self._client.send(request, replace(invocation, timeout=deadline - time.monotonic()))
        # The client knows only its own secret, and not how XML spells it.
        sent = [*secrets.values(), *self._client.secrets_sent(invocation)]
        return await shares.compute(True, reading.result, reply, invocation.operation, self.limits, sent)


def _in_envelope(config: SoapConfig) -> set[str]:
    return config.header_secrets() | ({config.wsse.secret} if config.wsse else set())


def _request(invocation: Invocation, config: SoapConfig, secrets: Mapping[str, str]) -> Outgoing:
    try:
        return writing.request(invocation.operation, invocation.params, config, secrets)
    except (simple.Unfit, ValueError):
        raise Permanent("A parameter, a SOAP header or a secret does not fit its XML type.") from None
