"""The queue adapter. An operation is `{exchange, routing_key}`, and the parameters are the message."""

import asyncio
import uuid
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import quote

from audit import exactjson
from registry.adapters import logins
from registry.adapters.base import (
    JSON,
    Adapter,
    BadConfig,
    Description,
    Document,
    Invocation,
    Limits,
    NeedsSecret,
    NotDelivered,
    Permanent,
    Preview,
    Result,
    Risk,
    ToolSpec,
)
from registry.adapters.http.messages import call_headers
from registry.adapters.queue import urls
from registry.adapters.queue.config import Message, QueueConfig
from registry.adapters.queue.pool import Pool, sender_class
from registry.adapters.queue.senders import Envelope

CHECK_SECONDS = 5
_GIVES = {"type": "object", "properties": {"published": {"const": True}, "message_id": {"type": "string"}}}


class QueueAdapter(Adapter[QueueConfig]):
    config_class = QueueConfig
    preview_reads = False

    def __init__(self, config: QueueConfig, secrets: Mapping[str, str], limits: Limits) -> None:
        super().__init__(config, secrets, limits)
        self._pool = Pool(self._target, config.ca, limits, config.connections)

    async def describe(self, document: Document | None) -> Description:
        """The broker is not asked, and need not be up."""
        url = self.config.url
        try:
            text = url if isinstance(url, str) else self.secrets[url.secret]
        except Permanent as fault:
            raise NeedsSecret(str(fault)) from None
        try:
            target = urls.parse(text)
            sender_class(target)
            with suppress(NotDelivered):
                await asyncio.to_thread(target.addresses, self.limits)
        except (BadConfig, Permanent) as bad:
            raise BadConfig(f"url: {bad}") from None
        return self._description(redis=bool(target.redis))

    async def describe_offline(self, document: Document | None) -> Description | None:
        url = self.config.url
        return self._description(redis=isinstance(url, str) and bool(urls.parse(url).redis))

    def _description(self, *, redis: bool) -> Description:
        for name, message in self.config.messages.items():
            if redis and message.exchange:
                raise BadConfig(f"messages.{name}: Redis has no exchanges. Name a `queue`.")
        return Description([_tool(name, message) for name, message in self.config.messages.items()])

    async def check(self) -> None:
        await self._pool.run(None, CHECK_SECONDS)

    async def preview(self, invocation: Invocation) -> Preview:
        envelope = self._envelope(invocation)
        place = f"exchange {envelope.exchange}, routing key" if envelope.exchange else "queue"
        summary = f"Publish to {place} {envelope.routing_key}"
        headers = [f"{name}: {value}" for name, value in envelope.headers.items()]
        return Preview(summary, "\n".join([summary, *headers, "", envelope.body.decode()]))

    async def execute(self, invocation: Invocation) -> Result:
        envelope = self._envelope(invocation)
        if invocation.user_token:
            envelope.headers["X-Reach-User-Token"] = invocation.user_token
        await self._pool.run(envelope, invocation.timeout)
        return Result({"published": True, "message_id": envelope.id})

    async def aclose(self) -> None:
        await self._pool.aclose()

    def _envelope(self, invocation: Invocation) -> Envelope:
        headers = call_headers(invocation, self.config.context)
        operation, body = invocation.operation, exactjson.dumps(invocation.params)
        identity = invocation.call_id or str(uuid.uuid4())
        return Envelope(operation["exchange"], operation["routing_key"], body, headers, identity)

    def _target(self) -> urls.Target:
        return logins.read(urls.parse, self.config.url, self.config.password, self.secrets)


def _tool(name: str, message: Message) -> ToolSpec:
    operation = {"exchange": message.exchange, "routing_key": message.queue or message.routing_key}
    # A consumer may act on a field that staff never meant to offer, so the schema is closed unless it says otherwise.
    schema: JSON = {"type": "object", **message.shape}
    if not schema.keys() & {"additionalProperties", "unevaluatedProperties"}:
        combines = schema.keys() & {"allOf", "anyOf", "oneOf", "$ref", "if", "dependentSchemas"}
        schema["unevaluatedProperties" if combines else "additionalProperties"] = False
    path = f"/{quote(message.exchange or '(queue)', safe='()')}/{quote(operation['routing_key'], safe='')}"
    risk = Risk(message.risk or Risk.WRITE)
    return ToolSpec(name, message.description, risk, schema, operation, _GIVES, "PUBLISH", path)
