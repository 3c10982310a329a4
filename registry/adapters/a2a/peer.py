"""The other agent for the length of one call: a2a-sdk's client, carried by the guarded HTTP client."""

import asyncio
import dataclasses
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
from a2a.client import Client, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.types import AgentCard, AgentInterface
from a2a.utils import errors
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from google.protobuf.json_format import ParseError
from google.protobuf.message import DecodeError

from registry.adapters.base import Business, Invocation, NotDelivered, OutcomeUnknown, Outdated, Permanent, Temporary
from registry.adapters.http import replies
from registry.adapters.http.client import HttpClient
from registry.adapters.http.messages import Outgoing

_CARD_SECONDS = 10.0
_VERSIONS = re.compile(r"1\.\d+(\.\d+)?|0\.3(\.\d+)?")
_PLAIN_PATH = re.compile(r"(/[\w~:-][\w.~:-]*)*/?", re.ASCII)  # No `..`, in any spelling.
_UNREADABLE = (ParseError, DecodeError, ValueError, TypeError, RecursionError)
_NOT_FOR_IT = (errors.InvalidParamsError, errors.ContentTypeNotSupportedError, errors.UnsupportedOperationError)
_NOT_UNDERSTOOD = (
    errors.JSONParseError,
    errors.InvalidRequestError,
    errors.MethodNotFoundError,
    errors.VersionNotSupportedError,
    errors.ExtensionSupportRequiredError,
)


class Unreadable(OutcomeUnknown):
    """An answer that arrived and cannot be used, so asking again is no help."""


@contextmanager
def faults() -> Iterator[None]:
    """Turn the SDK's errors into faults. Only a refusal of the request itself proves that no work began."""
    try:
        yield
    except _NOT_FOR_IT as exc:
        raise Business("The agent does not take this task.", {"text": str(exc)}) from None
    except _NOT_UNDERSTOOD as exc:
        raise Permanent(f"The agent does not understand the gateway's request ({type(exc).__name__}).") from None
    except errors.A2AError:
        raise OutcomeUnknown("The agent answered with an error of its own.") from None
    except _UNREADABLE:
        raise Unreadable("The agent's answer is not valid A2A.") from None


class Peer(httpx.AsyncBaseTransport):
    """Whatever address the SDK asks for, a request goes to one path under the connector's URL."""

    def __init__(self, http: HttpClient, invocation: Invocation, headers: dict[str, str]) -> None:
        self._http, self._invocation, self._headers, self._path = http, invocation, headers, ""
        self.until = asyncio.get_running_loop().time() + invocation.timeout  # When the next request must have ended.

    async def client(self, url: str) -> Client:
        """Reads the agent's card, for the path and the version that it speaks. No fault here has had an effect."""
        interface = _interface(await self._card())
        base, path = urlsplit(url).path.rstrip("/"), urlsplit(interface.url).path
        if not (f"{path}/".startswith(f"{base}/") and _PLAIN_PATH.fullmatch(path.removeprefix(base))):
            raise Permanent("The agent's card names a path that is not under the connector's URL.")
        self._path = path.removeprefix(base)
        interface.url = url
        http = httpx.AsyncClient(transport=self, trust_env=False)
        factory = ClientFactory(ClientConfig(httpx_client=http, streaming=False, polling=True))
        return factory.create(AgentCard(supported_interfaces=[interface]))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        headers = {"Content-Type": "application/json", "A2A-Version": request.headers["A2A-Version"], **self._headers}
        reply = await self._send(Outgoing("POST", self._path, headers=headers, body=await request.aread()))
        # The key belongs to the message. A system that honours it would answer each poll as it did the first request.
        self._invocation = dataclasses.replace(self._invocation, idempotency=None)
        if not 200 <= reply.status < 300:
            raise replies.classify(reply, reply.body[:2000].decode(errors="replace"), reads=False)
        if reply.lost:
            raise reply.lost if isinstance(reply.lost, OutcomeUnknown) else Unreadable(str(reply.lost))
        return httpx.Response(reply.status, content=reply.body)

    async def _send(self, request: Outgoing, longest: float = float("inf")) -> replies.Reply:
        timeout = min(longest, self.until - asyncio.get_running_loop().time())
        reply = await self._http.send(request, dataclasses.replace(self._invocation, timeout=timeout))
        if delegation := self._invocation.delegation:
            reply.body = reply.body.replace(delegation.encode(), b"[secret]")
        return reply

    async def _card(self) -> AgentCard:
        try:
            reply = await self._send(Outgoing("GET", AGENT_CARD_WELL_KNOWN_PATH), _CARD_SECONDS)
            if reply.status != 200:
                raise replies.classify(reply, None, reads=True)
            if reply.lost:
                raise reply.lost
            return parse_agent_card(json.loads(reply.body))
        except (OutcomeUnknown, Outdated, Temporary) as fault:
            message = f"The agent's card could not be read. {fault}"
            raise NotDelivered(message, timed_out=fault.timed_out, retry_after=fault.retry_after) from None
        except (Business, *_UNREADABLE):
            raise Permanent(f"There is no agent card at {AGENT_CARD_WELL_KNOWN_PATH} under the URL.") from None


def _interface(card: AgentCard) -> AgentInterface:
    spoken = [
        interface
        for interface in card.supported_interfaces
        if interface.protocol_binding == "JSONRPC" and _VERSIONS.fullmatch(interface.protocol_version or "1.0")
    ]
    if not spoken:
        raise Permanent("The agent's card offers neither A2A 1 nor 0.3 over JSON-RPC.")
    return min(spoken, key=lambda interface: interface.protocol_version.startswith("0"))
