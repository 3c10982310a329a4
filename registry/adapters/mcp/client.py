"""Speaks each revision of MCP's streamable HTTP, and sends each request once.

The SDK gives the types and the rules for headers. Its client is not used: it runs on another HTTP library, rounds
decimals, and cannot say whether a request left.
"""

import asyncio
import itertools
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version

import mcp_types as types
from mcp.shared.inbound import encode_header_value
from mcp_types import jsonrpc
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION

from audit import exactjson
from registry.adapters import shares
from registry.adapters.base import (
    JSON,
    Ambiguous,
    Business,
    Crashed,
    Fault,
    Invocation,
    Limits,
    NotDelivered,
    OutcomeUnknown,
    Permanent,
    Preview,
)
from registry.adapters.http import replies, rpc
from registry.adapters.http.messages import HEADER_NAME, Outgoing
from registry.adapters.http.replies import Reply
from registry.adapters.mcp.config import McpConfig
from registry.adapters.mcp.streams import EventClient, message_in

MOST_IDLE_SESSIONS = 100
MOST_COOKIES = 20
_GOODBYE_SECONDS = 1.0
_SET_COOKIE = re.compile(rf"({HEADER_NAME.pattern}) *= *([ -:<-~]{{0,4096}})(;.*)?")
_EXPIRED = re.compile(r"; *max-age *= *(0+|-\d+) *(;|$)", re.IGNORECASE)
_US = {"name": "agent-reach", "version": version("django-agent-reach")}
_ENVELOPE = {
    types.PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
    types.CLIENT_CAPABILITIES_META_KEY: {},
    types.CLIENT_INFO_META_KEY: _US,
}
# The errors that a server gives before it runs a tool. Not INVALID_PARAMS: SDKs also give it for a tool's bad result.
_REFUSALS = (
    *(jsonrpc.PARSE_ERROR, jsonrpc.INVALID_REQUEST, jsonrpc.METHOD_NOT_FOUND),
    *(jsonrpc.HEADER_MISMATCH, jsonrpc.MISSING_REQUIRED_CLIENT_CAPABILITY, jsonrpc.UNSUPPORTED_PROTOCOL_VERSION),
)


@dataclass(frozen=True)
class Session:
    revision: str = ""  # Empty before the handshake.
    id: str = ""  # Empty where the server keeps no state.
    # A load balancer sets one to send the session's requests to the node that knows it.
    cookies: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    credential: str = field(default="", compare=False, repr=False)  # Of the personal account that must also end it.

    def note_cookies(self, reply: Reply) -> None:
        if not self.id:  # All callers share such a session, and a cookie could carry one's state to another.
            return
        for line in reply.headers.getall("set-cookie", []):
            cookie = _SET_COOKIE.fullmatch(line)
            if not cookie:
                continue
            self.cookies.pop(cookie[1], None)
            if cookie[2] and not _EXPIRED.search(line) and len(self.cookies) < MOST_COOKIES:
                self.cookies[cookie[1]] = cookie[2].strip()

    def headers(self) -> dict[str, str]:
        found = {"MCP-Protocol-Version": self.revision, "Mcp-Session-Id": self.id}
        return {name: value for name, value in found.items() if value}


MODERN = Session(LATEST_MODERN_VERSION)


class McpClient:
    """A server may remember things in a session, so no two callers share one."""

    def __init__(self, config: McpConfig, secrets: Mapping[str, str], limits: Limits) -> None:
        self._http, self._nesting = EventClient(config, secrets, limits), limits.nesting
        self._numbers = itertools.count(1)
        self._stateless: Session | None = None
        self._shakes_hands = False
        self.capabilities: JSON = {}  # As the server last stated them.
        self._idle: dict[tuple[str, ...], Session] = {}
        self._goodbyes: set[asyncio.Task[None]] = set()

    async def request(self, method: str, params: JSON, invocation: Invocation, headers: dict[str, str]) -> JSON:
        """The result, or a `Fault`. `headers` go only to a server of the current revision."""
        deadline = asyncio.get_running_loop().time() + invocation.timeout
        caller = (invocation.agent, invocation.user, invocation.tenant, invocation.person, invocation.account)
        known = self._stateless or await self._resume(caller, replace(invocation, idempotency=None), deadline)
        session = known or await self._open(replace(invocation, idempotency=None), deadline)
        try:
            reply, answer = await self._ask(session, method, params, invocation, deadline, headers)
        except BaseException:
            self._end(session)  # It may still be busy with this request.
            raise
        if known and _is_forgotten(session, reply, answer):
            self._stateless = None
            raise NotDelivered("The server no longer knows the gateway's session; a new one will be opened.")
        if reply.status in (400, 404) and not answer:  # It may speak another revision by now, so ask again next time.
            self._stateless = None
            self._end(session)
        else:
            self._keep(caller, session)
        return _result(reply, answer)

    async def check(self) -> None:
        """A handshake of its own, since a session that has lapsed says nothing about health."""
        invocation = Invocation({}, {})
        self._end(await self._open(invocation, asyncio.get_running_loop().time() + invocation.timeout))

    def preview(self, method: str, params: JSON, invocation: Invocation) -> Preview:
        """Without what depends on the revision, which only the server can tell."""
        return self._http.preview(_post(Session(), {"method": method, "params": params}), invocation)

    async def aclose(self) -> None:
        while self._idle:
            self._end(self._idle.popitem()[1])
        await asyncio.gather(*self._goodbyes)
        await self._http.aclose()

    async def _resume(self, caller: tuple[str, ...], invocation: Invocation, deadline: float) -> Session | None:
        """The caller's idle session, if the server still knows it.

        Many servers say 400 to a session that they have forgotten, and only its wording tells that from a call that
        ran. So a ping asks before the call is sent.
        """
        session = self._idle.pop(caller, None)
        if session is None:
            return None
        session = replace(session, credential=invocation.credential)
        with suppress(Fault):
            reply, _ = await self._ask(session, "ping", {}, invocation, deadline, {})
            if reply.status == 200:
                return session
        self._end(session)
        return None

    async def _open(self, invocation: Invocation, deadline: float) -> Session:
        try:
            if not self._shakes_hands:
                _, answer = await self._ask(MODERN, "server/discover", {}, invocation, deadline, {})
                match answer:
                    case {"result": {"supportedVersions": [*revisions]} as found} if MODERN.revision in revisions:
                        self._note_capabilities(found)
                        return MODERN
            self._shakes_hands = False
            session = await self._shake_hands(invocation, deadline)
            self._shakes_hands = True
            return session
        except OutcomeUnknown as fault:  # The call itself has not left.
            raise NotDelivered(f"The MCP handshake failed. {fault}", timed_out=fault.timed_out) from None
        except Business:
            raise Permanent("The server refused the MCP handshake.") from None

    async def _shake_hands(self, invocation: Invocation, deadline: float) -> Session:
        offer = {"protocolVersion": LATEST_HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": _US}
        reply, answer = await self._ask(Session(), "initialize", offer, invocation, deadline, {})
        found = _result(reply, answer)
        session = Session(str(found.get("protocolVersion")), reply.headers.get("mcp-session-id", ""))
        if session.revision not in HANDSHAKE_PROTOCOL_VERSIONS or not re.fullmatch(r"[!-~]{0,4096}", session.id):
            raise Permanent("The server speaks no revision of MCP that the gateway knows.")
        if session.id:
            session = replace(session, credential=invocation.credential)
        session.note_cookies(reply)
        self._note_capabilities(found)
        try:
            reply = await self._send(_post(session, {"method": "notifications/initialized"}), invocation, deadline)
            session.note_cookies(reply)
            if reply.status >= 300:
                raise replies.classify(reply, None, reads=True)
        except BaseException:
            self._end(session)
            raise
        return session

    def _note_capabilities(self, result: JSON) -> None:
        stated = result.get("capabilities")
        self.capabilities = stated if isinstance(stated, dict) else {}

    async def _ask(
        self, session: Session, method: str, params: JSON, invocation: Invocation, deadline: float, more: dict[str, str]
    ) -> tuple[Reply, JSON]:
        """The reply, and the answer to this very request if it holds one."""
        number, modern = next(self._numbers), session == MODERN
        params = params | {"_meta": _ENVELOPE} if modern else params
        request = _post(session, {"id": number, "method": method, "params": params})
        if modern:
            request.headers |= more | {"Mcp-Method": method}
            if name := params.get("name") or params.get("uri"):
                request.headers["Mcp-Name"] = encode_header_value(name)
        reply = await self._send(request, invocation, deadline)
        session.note_cookies(reply)
        try:
            answer = await shares.compute(reply.large, message_in, reply, self._nesting)
        except replies.Unusable as exc:
            raise rpc.no_verdict(reply, str(exc), reads=False) from None
        return reply, answer if answer.get("id") == number else {}

    async def _send(self, request: Outgoing, invocation: Invocation, deadline: float) -> Reply:
        return await self._http.send(request, replace(invocation, timeout=deadline - asyncio.get_running_loop().time()))

    def _keep(self, caller: tuple[str, ...], session: Session) -> None:
        if not session.id:
            self._stateless = session
        elif self._idle.setdefault(caller, session) is not session:
            self._end(session)
        elif len(self._idle) > MOST_IDLE_SESSIONS:
            self._end(self._idle.pop(next(iter(self._idle))))

    def _end(self, session: Session) -> None:
        async def goodbye() -> None:
            with suppress(Fault):
                request = Outgoing("DELETE", headers=session.headers(), cookies=dict(session.cookies))
                await self._http.send(
                    request, Invocation({}, {}, timeout=_GOODBYE_SECONDS, credential=session.credential)
                )

        if session.id:
            self._goodbyes.add(task := asyncio.create_task(goodbye()))
            task.add_done_callback(self._goodbyes.discard)


def _post(session: Session, message: JSON) -> Outgoing:
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    body = exactjson.dumps({"jsonrpc": "2.0", **message})
    return Outgoing("POST", headers=headers | session.headers(), cookies=dict(session.cookies), body=body)


def _is_forgotten(session: Session, reply: Reply, answer: JSON) -> bool:
    """After a restart or an upgrade. The call will be sent again, so only what the specification defines is proof."""
    match answer:
        case {"error": {"code": jsonrpc.UNSUPPORTED_PROTOCOL_VERSION}}:
            return reply.status in (400, 404)
    return bool(session.id) and reply.status == 404 and not answer


def _result(reply: Reply, answer: JSON) -> JSON:
    match answer:
        case {"result": dict(result)} if reply.status == 200:
            return result
        case {"error": {"code": int(code)} as error} if reply.status in (200, 400, 404):
            said = {"code": code, "message": error.get("message")}
            if code in _REFUSALS:
                raise Business("The server refused the request.", said)
            if code == jsonrpc.REQUEST_TIMEOUT:
                raise OutcomeUnknown(f"The server failed (MCP error {code}).", timed_out=True)
            if code == jsonrpc.INTERNAL_ERROR:
                raise Crashed(f"The server failed (MCP error {code}).", said)
            raise Ambiguous(f"The server answered with an error (MCP error {code}).", said)
    raise rpc.no_verdict(reply, "holds no MCP answer", reads=False)
