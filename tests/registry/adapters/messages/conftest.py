import asyncio
import base64
import email
import email.policy
import socket
import ssl
import threading
from contextlib import contextmanager

import pytest
from aiosmtpd.smtp import SMTP, AuthResult

from registry import adapters
from registry.adapters.base import Invocation, Limits
from registry.adapters.http import addresses
from tests.registry.adapters.conftest import accepts, using
from tests.registry.adapters.test_auth import identity
from tests.system import System

PASSWORD = "a-long-mail-password"


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """A connector that lacks its `relay` fails the test before any name is looked up."""
    strays, look_up = [], addresses.look_up

    async def guarded(host, port):
        if host != "127.0.0.1":
            strays.append(host)
            return []
        return await look_up(host, port)

    monkeypatch.setattr(addresses, "look_up", guarded)
    yield
    assert strays == []


class Mailbox:
    """aiosmtpd's handler. It refuses `gone@`, and answers the message itself with `verdict`."""

    def __init__(self, cert):
        self.cert, self.envelopes, self.logins, self.verdict = cert, [], [], "250 OK"
        self.token = "token-1"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("gone@"):
            return "550 No such mailbox"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.verdict.startswith("2"):
            self.envelopes.append(envelope)
        return self.verdict

    def authenticate(self, server, session, envelope, mechanism, login):
        self.logins.append(login.login.decode())
        return AuthResult(success=login.password.decode() == PASSWORD, handled=False)

    async def auth_XOAUTH2(self, server, arguments):
        login = base64.b64decode(arguments[1]).decode()
        self.logins.append(login)
        if login.endswith(f"\x01auth=Bearer {self.token}\x01\x01"):
            return AuthResult(success=True)
        await server.challenge_auth('{"status": "401"}')
        return AuthResult(success=False, handled=False)

    @property
    def messages(self):
        return [email.message_from_bytes(each.content, policy=email.policy.default) for each in self.envelopes]

    def config(self, **more):
        keys = {"host": "127.0.0.1", "port": self.port, "sender": "shop@example.com", "tls": {"ca": self.cert}}
        login = {"username": "shop", "password": {"secret": "password"}}
        return keys | login | {"allow": ["*@example.com", "Boss@example.org"]} | more


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    cert, key = identity()
    (path := tmp_path_factory.mktemp("smtp") / "server.pem").write_text(key + cert)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return cert, context


@contextmanager
def smtp_server(certificate, security):
    cert, context = certificate
    mailbox, loop = Mailbox(cert), asyncio.new_event_loop()
    options = {
        "starttls": {"tls_context": context, "require_starttls": True, "auth_required": True},
        "tls": {"auth_require_tls": False},
        "none": {},
    }[security]
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    mailbox.port = listener.getsockname()[1]
    server = loop.run_until_complete(
        loop.create_server(
            lambda: SMTP(mailbox, hostname="mail.example.com", authenticator=mailbox.authenticate, **options),
            sock=listener,
            ssl=context if security == "tls" else None,
        )
    )
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    async def stop():
        server.close()
        sessions = asyncio.all_tasks() - {asyncio.current_task()}
        for session in sessions:
            session.cancel()
        await asyncio.gather(*sessions, return_exceptions=True)

    try:
        yield mailbox
    finally:
        asyncio.run_coroutine_threadsafe(stop(), loop).result(5)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@pytest.fixture
def mailbox(certificate):
    with smtp_server(certificate, "starttls") as mailbox:
        yield mailbox


@pytest.fixture
def stand_in():
    system = System()
    yield system
    system.stop()


class Connector:
    def __init__(self, kind, config, secrets):
        self.kind, self.secrets = adapters.load(kind), secrets
        self.config = self.kind.config_class.model_validate(config)
        self.spec = self.adapter().tool()

    def adapter(self):
        return self.kind(self.config, self.secrets, Limits())

    def refuses(self, params):
        """The parameters that fit the schema, and that the adapter finds fault with."""
        assert accepts(self.spec, params)
        return [problem.param for problem in self.kind.vet(self.spec.operation, params)]

    def run(self, verb, params):
        adapter = self.adapter()
        invocation = Invocation(self.spec.operation, params, "call-1", "helpdesk", "ana", "north")
        return using(adapter, lambda: getattr(adapter, verb)(invocation))

    def send(self, params):
        return self.run("execute", params).value
