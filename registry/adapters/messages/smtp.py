"""The email adapter: one SMTP connection for each message."""

import asyncio
import hashlib
import re
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.headerregistry import Address
from functools import cached_property
from typing import Annotated, Literal, Self

import aiosmtplib
from pydantic import AfterValidator, Field, model_validator

from registry.adapters.base import (
    JSON,
    Business,
    Fault,
    Invocation,
    Limits,
    NotDelivered,
    OutcomeUnknown,
    Outdated,
    Permanent,
    Preview,
    Problem,
    Result,
    Temporary,
    ToolSpec,
)
from registry.adapters.http.addresses import check_host, connect
from registry.adapters.http.auth import Tokens
from registry.adapters.http.config import HttpConfig, Line, OAuth2, OptionalUrl, Tls
from registry.adapters.http.tls import build_context
from registry.adapters.messages import common, mail

_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_CHECK_SECONDS = 5.0
_QUIT_SECONDS = 1.0


def _host(text: str) -> str:
    if not re.fullmatch(
        r"[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})*\.?|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*", text
    ):
        raise ValueError("must be a host's name or address, without a scheme or a port")
    check_host(text)
    return text


def _address(text: str) -> str:
    if not mail.ADDRESS.fullmatch(text):
        raise ValueError("must be one bare address, such as name@example.com")
    return text


def _allowed(text: str) -> str:
    if not (mail.ADDRESS.fullmatch(text) or re.fullmatch(rf"\*@{mail.DOMAIN}", text)):
        raise ValueError("must be an address such as name@example.com, or a whole domain such as *@example.com")
    return text.lower()


class MailOAuth2(OAuth2):
    proxy: OptionalUrl = ""  # An HTTP proxy for the token service.


class EmailConfig(common.MessageConfig):
    host: Annotated[str, AfterValidator(_host)] = Field(
        description="The SMTP server, such as `smtp.example.com`. Log in with `username` and `password`, or `auth`."
    )
    security: Literal["starttls", "tls", "none"] = Field(
        "starttls", description="With `starttls` or `tls`, nothing is sent unless the server's certificate is trusted."
    )
    sender: Annotated[str, AfterValidator(_address)] = Field(description="The address that every email comes from.")
    allow: tuple[Annotated[str, AfterValidator(_allowed)], ...] = Field(
        min_length=1, description="Who may be written to: `name@example.com`, or `*@example.com`."
    )
    port: int | None = Field(None, ge=1, le=65535, description="By default 587, 465 or 25, following `security`.")
    username: Line = Field("", description="The account to log in as.")
    password: common.NamedSecret | None = Field(None, description="Its password, as {secret: password}.")
    auth: MailOAuth2 | None = Field(
        None,
        description="OAuth 2 client credentials in place of a password, as Exchange Online needs.",
        exclude_if=lambda auth: auth is None,  # The digests of a connector without it stay as they were stored.
    )
    sender_name: Line = Field("", max_length=100, description="The name that is shown with the sender's address.")
    rate_per_recipient: common.RecipientRate = "10/h"
    tls: Tls | None = Field(None, description="A private CA, and a client certificate with its key.")

    @model_validator(mode="after")
    def _login_is_whole_and_private(self) -> Self:
        if self.password and self.auth:
            raise ValueError("give `password` or `auth`, not both")
        if not self.auth and bool(self.username) != bool(self.password):
            raise ValueError("`username` and `password` go together")
        if (self.password or self.auth) and self.security == "none":
            raise ValueError("a password or token is sent only when `security` is `starttls` or `tls`")
        return self

    def secret_names(self) -> set[str]:
        pems = (self.tls.ca, self.tls.cert, self.tls.key) if self.tls else ()
        holders = (self.password, self.auth, *pems)
        return {holder.secret for holder in holders if holder and not isinstance(holder, str)}

    def destination(self) -> JSON:
        return self.model_dump(mode="json", include={"host", "port", "security", "username", "password", "auth", "tls"})

    def operation(self) -> JSON:
        return {"allow": list(self.allow)}


class EmailAdapter(common.MessageAdapter[EmailConfig]):
    config_class = EmailConfig

    def __init__(self, config: EmailConfig, secrets: Mapping[str, str], limits: Limits) -> None:
        super().__init__(config, secrets, limits)
        self._tokens: Tokens | None = None
        if config.auth:
            route = HttpConfig.model_validate({"tls": config.tls, "proxy": config.auth.proxy})
            self._tokens = Tokens(config.auth, route, secrets)

    @classmethod
    def normalise(cls, operation: JSON, params: JSON) -> JSON:
        """Mail servers ignore an address's case, so `Boss@` must not pass a rule against `boss@`."""
        to = params.get("to")
        if isinstance(to, str) and "@" in to and to.isascii():
            return params | {"to": to.lower()}
        return params

    @classmethod
    def vet(cls, operation: JSON, params: JSON) -> list[Problem]:
        return mail.vet(operation["allow"], params)

    def tool(self) -> ToolSpec:
        description, config = "Send a plain-text email, with any attachments, to one person.", self.config
        return common.send_tool(
            description, config.operation(), config.rate_per_recipient, mail.REQUIRED, mail.OPTIONAL
        )

    async def check(self) -> None:
        """The server must take a connection and our login. It is sent no message."""
        deadline = asyncio.get_running_loop().time() + _CHECK_SECONDS
        async with self._session(deadline) as smtp:
            await _quit(smtp, deadline)

    async def preview(self, invocation: Invocation) -> Preview:
        params = self.message(invocation)
        lines = [f"From: {self._sender}", f"To: {params['to']}", f"Subject: {params['subject']}"]
        for attachment in params.get("attachments", ()):
            content = mail.content(attachment)
            about = f"{mail.media_type(attachment)}, {len(content):,} bytes"
            lines.append(f"Attachment: {attachment['name']} ({about}, SHA-256 {hashlib.sha256(content).hexdigest()})")
        return Preview(f"Email to {params['to']}", "\n".join([*lines, "", params["text"]]))

    async def execute(self, invocation: Invocation) -> Result:
        deadline = asyncio.get_running_loop().time() + invocation.timeout
        params, identifier = self.message(invocation), mail.message_id(self._sender, invocation.call_id)
        content = await asyncio.to_thread(mail.compose, self._sender, identifier, params)
        async with self._session(deadline) as smtp:
            await _deliver(smtp, self.config.sender, params["to"], content, deadline)
            await _quit(smtp, deadline)
        return Result({"accepted": True, "message_id": identifier})

    async def aclose(self) -> None:
        if self._tokens:
            await self._tokens.aclose()

    @property
    def _sender(self) -> Address:
        return Address(self.config.sender_name, addr_spec=self.config.sender)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return build_context(self.config.tls, self.secrets) or ssl.create_default_context()

    @asynccontextmanager
    async def _session(self, deadline: float) -> AsyncIterator[aiosmtplib.SMTP]:
        config = self.config
        password = self.secrets[config.password.secret] if config.password else ""
        smtp = aiosmtplib.SMTP(
            hostname=config.host,
            local_hostname=self._sender.domain,
            use_tls=config.security == "tls",
            start_tls=config.security == "starttls",
            tls_context=None if config.security == "none" else await asyncio.to_thread(lambda: self._tls),
            timeout=None,
        )
        try:
            try:
                async with asyncio.timeout_at(deadline):
                    await smtp.connect(sock=await connect(config.host, config.port or _PORTS[config.security]))
                    if self._tokens:
                        await _present_token(smtp, config.username or config.sender, self._tokens, deadline)
                    elif config.username:
                        await smtp.login(config.username, password)
            except (aiosmtplib.SMTPException, OSError) as exc:
                raise _before_the_message(exc) from None
            yield smtp
        finally:
            if isinstance(smtp.transport, asyncio.WriteTransport):
                smtp.transport.abort()  # `close` would go on sending a message that we have given up on.
            smtp.close()


async def _present_token(smtp: aiosmtplib.SMTP, username: str, tokens: Tokens, deadline: float) -> None:
    token, cached = await tokens.get(deadline)
    try:
        await smtp.auth_xoauth2(username, token)
    except aiosmtplib.SMTPAuthenticationError:
        tokens.drop(token)
        if cached:
            raise Outdated("The mail server no longer takes our token; a new one will be fetched.") from None
        raise


async def _deliver(smtp: aiosmtplib.SMTP, sender: str, to: str, content: bytes, deadline: float) -> None:
    try:
        async with asyncio.timeout_at(deadline):
            await smtp.mail(sender)
            await smtp.rcpt(to)
    except (aiosmtplib.SMTPException, OSError) as exc:
        raise _before_the_message(exc) from None
    try:
        async with asyncio.timeout_at(deadline):
            await smtp.data(content)
    except (aiosmtplib.SMTPException, OSError) as exc:
        if isinstance(exc, aiosmtplib.SMTPDataError) and 400 <= exc.code < 600:
            raise _refusal(exc, "message") from None
        timed_out = isinstance(exc, TimeoutError)
        raise OutcomeUnknown("The mail server did not say whether it took the message.", timed_out=timed_out) from None


async def _quit(smtp: aiosmtplib.SMTP, deadline: float) -> None:
    """A courtesy, whose failure changes nothing."""
    with suppress(aiosmtplib.SMTPException, OSError):
        async with asyncio.timeout_at(min(deadline, asyncio.get_running_loop().time() + _QUIT_SECONDS)):
            await smtp.quit()


def _refusal(exc: aiosmtplib.SMTPResponseException, what: str) -> Fault:
    if exc.code < 500:
        return Temporary(f"The mail server asks for a later try (SMTP {exc.code}).")
    return Business(f"The mail server refused the {what} (SMTP {exc.code}).", {"code": exc.code, "text": exc.message})


def _before_the_message(exc: Exception) -> Fault:
    """Never quotes the library, whose errors name the host, nor a reply to our login, which may echo it."""
    match exc:
        case TimeoutError():
            return NotDelivered("The mail server did not answer in time.", timed_out=True)
        case aiosmtplib.SMTPResponseException(code=code) if 400 <= code < 500:
            return _refusal(exc, "message")
        case aiosmtplib.SMTPRecipientRefused(code=code) if code >= 500:
            return _refusal(exc, "recipient")
        case aiosmtplib.SMTPAuthenticationError(code=code):
            return Permanent(f"The mail server refused the gateway's credentials (SMTP {code}).")
        case aiosmtplib.SMTPResponseException(code=code):
            return Permanent(f"The mail server does not take mail from this connector (SMTP {code}).")
        case OSError() if isinstance(exc.__cause__ or exc, ssl.SSLError):
            return NotDelivered("The mail server's TLS certificate is not trusted, or the handshake failed.")
        case OSError():
            return NotDelivered("The mail server could not be reached.")
    return Permanent("The mail server does not offer the STARTTLS or the login that the connector needs.")
