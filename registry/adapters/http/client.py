"""A connector's way to its system: one origin, one pool, its credentials, and each request sent once."""

import asyncio
import json
import re
from collections.abc import AsyncIterable, Mapping
from urllib.parse import quote

import httpx

from registry.adapters import shares
from registry.adapters.base import Invocation, Limits, NotDelivered, OutcomeUnknown, Outdated, Permanent, Preview
from registry.adapters.http import addresses, auth, replies
from registry.adapters.http.config import HttpConfig, OAuth2, PersonalAuth, UserSecret
from registry.adapters.http.connection import Headers, Response
from registry.adapters.http.messages import Outgoing, call_headers
from registry.adapters.http.replies import Reply
from registry.adapters.http.tls import build_context
from registry.adapters.http.transport import NOT_DELIVERED, OnceTransport

# Anything shorter would also match ordinary data.
SHORTEST_SECRET = 6
LONGEST_URL = 65_536
# Parameters are encoded already, but the path that a document or staff wrote may hold a space or an accent.
_NOT_IN_A_URL = re.compile(r"[^!#-;=?-~]+")


def _escaped(found: re.Match[str]) -> str:
    return quote(found[0])


class HttpClient:
    """Opens nothing until the first request."""

    def __init__(self, config: HttpConfig, secrets: Mapping[str, str], limits: Limits) -> None:
        self._config, self._secrets, self._limits = config, secrets, limits
        url = httpx.URL(config.base_url)
        self._base_url, self._base_path = str(url).rstrip("/"), url.raw_path.decode().rstrip("/")
        self._url_as_given, self._base_as_given = str(url), url.raw_path.decode()
        self._tokens = auth.Tokens(config.auth, config, secrets) if isinstance(config.auth, OAuth2) else None
        self._transport: OnceTransport | None = None
        self._shown: tuple[str, ...] = ()
        self._spellings: list[bytes] = []
        self._constant = Outgoing("", headers={"User-Agent": "agent-reach", "Accept-Encoding": "gzip"})
        self._constant.impose(config.headers)

    async def send(self, request: Outgoing, invocation: Invocation) -> Reply:
        """Send once, within `invocation.timeout`. Returns a reply of any status, or raises a `Fault`."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + invocation.timeout
        # A connect that hangs must end first, or it could not be told from a lost reply.
        connect_by = deadline - min(0.05, invocation.timeout / 10)
        self._address(request, invocation)
        scheme, secret, shown, cached = self._config.auth, self._secret(invocation), "", False
        if scheme and secret is not None:
            if self._tokens:
                shown, cached = await self._tokens.get(connect_by)
            else:
                shown = auth.credential(
                    scheme, secret, request, self._base_path if request.path else self._base_as_given
                )
            auth.attach(scheme, shown, request)
        if invocation.user_token:
            request.headers["X-Reach-User-Token"] = invocation.user_token
        reply = await self._exchange(request, connect_by - loop.time(), deadline)
        if secret is not None or invocation.user_token:
            self._scrub_reply(reply, *self.secrets_sent(invocation), shown, invocation.user_token)
        if isinstance(scheme, PersonalAuth):
            if secret is None and reply.status in (401, 403):
                raise auth.AccountRefused("The system asks for credentials. Name a token as `auth.listing_secret`.")
            if invocation.credential and reply.status == 401:
                raise auth.AccountRefused("The system refused the person's credentials (HTTP 401).")
        if reply.status == 401 and self._tokens:
            self._tokens.drop(shown)
            if cached:
                raise Outdated("The system no longer accepts the gateway's token; a new one will be fetched.")
        return reply

    def secrets_sent(self, invocation: Invocation) -> list[str]:
        """What a reply to this invocation must not repeat."""
        scheme, secret = self._config.auth, self._secret(invocation)
        if secret is None:
            return []
        if isinstance(scheme, UserSecret) and scheme.scheme == "basic":
            return [secret.partition(":")[2]]
        return [secret]

    def _secret(self, invocation: Invocation) -> str | None:
        """None where the request goes without credentials. Raises `Permanent`."""
        scheme = self._config.auth
        if scheme is None:
            return None
        if not isinstance(scheme, PersonalAuth):
            return self._secrets[scheme.secret]
        if invocation.credential:
            return invocation.credential
        if invocation.call_id:
            raise Permanent("This connector takes calls only with a person's own account.")
        return self._secrets[scheme.listing_secret] if scheme.listing_secret else None

    async def connect(self) -> None:
        """Open a connection to the system, or to its proxy, and close it. Raises a `Fault`."""
        if not self._base_url:
            raise Permanent("The connector has no base_url.")
        url = httpx.URL(self._config.proxy or self._base_url)
        port = url.port or (443 if url.scheme == "https" else 80)
        try:
            (await addresses.connect(url.raw_host.decode(), port)).close()
        except OSError:
            raise NotDelivered("The system takes no connection.") from None

    def preview(self, request: Outgoing, invocation: Invocation) -> Preview:
        """The request as `send` would make it, with the secret's name in its place. Reads no secret."""
        self._address(request, invocation)
        summary = f"{request.method} {self._base_url}{request.path}"
        scheme = self._config.auth
        if isinstance(scheme, PersonalAuth):
            auth.attach(scheme, "SECRET.own_account", request)
        elif scheme:
            auth.attach(scheme, f"SECRET.{scheme.secret}", request)
        lines = [f"{request.method} {self._base_url}{request.target}"]
        lines += [f"{name}: {value}" for name, value in request.all_headers().items()]
        if request.body:
            lines += ["", request.body.decode(errors="backslashreplace").replace("\x00", "\\x00")]
        return Preview(summary, "\n".join(lines))

    async def aclose(self) -> None:
        if self._tokens:
            await self._tokens.aclose()
        if transport := self._transport:
            self._transport = None
            await transport.aclose()

    def _address(self, request: Outgoing, invocation: Invocation) -> None:
        """Add the headers that no parameter may overwrite."""
        if not self._base_url:
            raise Permanent("The connector has no base_url.")
        request.impose(self._constant.headers | call_headers(invocation, self._config.context))

    async def _exchange(self, request: Outgoing, connect: float, deadline: float) -> Reply:
        if connect <= 0:
            raise NotDelivered("No time was left to reach the system.", timed_out=True)
        if self._transport is None:
            tls = build_context(self._config.tls, self._secrets)
            self._transport = OnceTransport(origin=self._base_url, tls=tls, proxy=self._config.proxy)
        target = _NOT_IN_A_URL.sub(_escaped, request.target)
        url = (self._base_url if request.path else self._url_as_given) + target
        if len(url) > LONGEST_URL:
            raise Permanent("The parameters make a URL that is too long to send.")
        reply = None
        try:
            with shares.deadline(deadline):
                # Straight to the transport: httpx would add only cookies, redirects and a second parse of the URL.
                headers = request.all_headers()
                response = await self._transport.send(request.method, url, headers, request.body, connect=connect)
                reply = Reply(response.status, response.headers)
                try:
                    reply.body = await replies.read(self._body_of(response), reply.headers, self._limits.reply_bytes)
                finally:
                    response.close()
        except NOT_DELIVERED as exc:
            timed_out = isinstance(exc, httpx.ConnectTimeout)
            raise NotDelivered(f"The system could not be reached: {exc}.", timed_out=timed_out) from None
        except replies.Unusable as exc:
            assert reply
            reply.lost = Permanent(f"The reply {exc}.")
        except (httpx.TransportError, TimeoutError) as exc:
            timed_out = isinstance(exc, TimeoutError | httpx.TimeoutException)
            cause = "did not finish its reply in time" if timed_out else "broke off before its reply was complete"
            fault = OutcomeUnknown(f"The system {cause}.", timed_out=timed_out)
            if reply is None:
                raise fault from None
            reply.lost = fault
        return reply

    def _body_of(self, response: Response) -> AsyncIterable[bytes]:
        """A protocol whose answer ends before its reply does gives only that much."""
        return response

    def _scrub_reply(self, reply: Reply, *secrets: str) -> None:
        reply.body = self._scrub(reply.body, *secrets)
        values = "\n".join(reply.headers.values()).encode()
        if self._scrub(values, *secrets) != values:
            headers = reply.headers.items()
            reply.headers = Headers((name, self._scrub(value.encode(), *secrets).decode()) for name, value in headers)

    def _scrub(self, body: bytes, *secrets: str) -> bytes:
        """Remove our credentials from a reply that echoes them, as they are or escaped for a URL or JSON."""
        if secrets != self._shown:
            texts = [text for text in map(str.strip, secrets) if len(text) >= SHORTEST_SECRET]
            escaped = [json.dumps(text)[1:-1] for text in texts]
            found = {*texts, *escaped, *(quote(text, safe="") for text in texts)}
            found |= {text.replace("/", "\\/") for text in escaped}
            self._shown, self._spellings = secrets, sorted(map(str.encode, found), key=len, reverse=True)
        for spelling in self._spellings:
            body = body.replace(spelling, b"[secret]")
        return body
