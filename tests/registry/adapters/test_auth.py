import asyncio
import datetime
import hmac
import ipaddress
import json
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import ValidationError

from registry.adapters.base import Business, Fault, Invocation, NotDelivered, Outdated, Permanent
from registry.adapters.rest.config import RestConfig
from tests.registry.adapters.conftest import adapter, bare, call, tool, using

SECRETS = {"key": "s3cret/value"}


def identity():
    """A self-signed certificate for loopback, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    serial, day = x509.random_serial_number(), datetime.timedelta(days=1)
    name = x509.Name.from_rfc4514_string(f"CN={serial}")
    builder = x509.CertificateBuilder(name, name, key.public_key(), serial, now - day, now + day)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    cert, pem = builder.add_extension(loopback, False).sign(key, hashes.SHA256()), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return cert.public_bytes(pem).decode(), private.decode()


@pytest.fixture
def secure(system, tmp_path):
    """Puts the system behind TLS, and gives the configuration that trusts it."""
    cert, key = identity()
    (tmp_path / "server.pem").write_text(key + cert)
    system.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    system.tls.load_cert_chain(tmp_path / "server.pem")
    system.get_request = lambda: (system.tls.wrap_socket(system.socket.accept()[0], server_side=True), ("", 0))
    return {"base_url": system.url.replace("http", "https"), "tls": {"ca": cert}}


@pytest.mark.parametrize(
    ("auth", "header", "expected"),
    [
        ({"type": "bearer"}, "Authorization", "Bearer s3cret/value"),
        ({"type": "basic", "username": "ana"}, "Authorization", "Basic YW5hOnMzY3JldC92YWx1ZQ=="),
        ({"type": "api_key"}, "X-API-Key", "s3cret/value"),
        ({"type": "api_key", "name": "Authorization", "prefix": "Token "}, "Authorization", "Token s3cret/value"),
        ({"type": "api_key", "in": "cookie", "name": "k"}, "Cookie", "k=s3cret/value"),
        ({"type": "api_key", "in": "query", "name": "k"}, None, "/things?k=s3cret%2Fvalue"),
    ],
)
def test_credentials_reach_the_system_and_never_come_back(system, secure, auth, header, expected):
    system.answer = (400, {}, json.dumps({"echo": expected}).encode())
    connector = adapter(SECRETS, auth=auth | {"secret": "key"}, **secure)
    with pytest.raises(Business) as raised:
        call(connector, bare())
    assert (system.seen[0].headers[header] if header else system.seen[0].target) == expected
    assert raised.value.body["echo"].endswith("[secret]")
    assert RestConfig.model_validate(connector.config.model_dump(mode="json")) == connector.config


def test_a_signature_covers_the_request_as_the_system_sees_it(system, secure):
    spec = tool({"parameters": [{"name": "q", "in": "query"}], "requestBody": {"content": {"application/json": {}}}})
    secure["base_url"] += "/v1/"
    call(adapter(SECRETS, auth={"type": "hmac", "secret": "key"}, **secure), spec, {"q": "é ~'", "body": [1]})
    (seen,) = system.seen
    signed = f"{seen.headers['X-Timestamp']}\nPOST\n{seen.target}\n[1]".encode()
    assert seen.headers["X-Signature"] == hmac.digest(b"s3cret/value", signed, "sha256").hex()


def oauth(secure):
    auth = {"type": "oauth2", "token_url": secure["base_url"] + "/token", "client_id": "reach", "secret": "key"}
    return adapter(SECRETS, auth=auth, **secure), Invocation(bare().operation, {})


def test_calls_share_one_token_and_a_revoked_one_is_replaced(system, secure):
    issued, revoked = [], set()

    def answer(seen):
        if seen.target == "/token":
            issued.append(f"token-{len(issued)}")
            return 200, {}, json.dumps({"access_token": issued[-1], "expires_in": 3600}).encode()
        return (401 if seen.headers["Authorization"].removeprefix("Bearer ") in revoked else 200), {}, b""

    async def calls():
        await asyncio.gather(*(connector.execute(invocation) for _ in range(5)))
        assert issued == ["token-0"]
        revoked.update({"token-0", "token-1"})
        for fault in (Outdated, Permanent):  # A token that was fetched for this very call is not worth a retry.
            with pytest.raises(fault):
                await connector.execute(invocation)
        await connector.execute(invocation)

    system.answer = answer
    connector, invocation = oauth(secure)
    using(connector, calls)
    assert system.seen[0].body == b"grant_type=client_credentials"
    assert system.seen[-1].headers["Authorization"] == "Bearer token-2"


def test_an_expired_token_is_not_used(system, secure):
    system.answer = (200, {}, b'{"access_token": "brief", "expires_in": 0.000001}')
    connector, _ = oauth(secure)
    call(connector, bare())
    call(connector, bare())
    assert [seen.target for seen in system.seen] == ["/token", "/things"] * 2


@pytest.mark.parametrize(
    ("answer", "fault"),
    [(None, NotDelivered), ((503, {}, b""), NotDelivered), ((401, {}, b""), Permanent), ((200, {}, b"<"), Permanent)],
)
def test_without_a_token_the_call_is_not_sent(system, secure, answer, fault):
    system.answer = answer
    with pytest.raises(fault):
        call(oauth(secure)[0], bare("POST"))
    assert [seen.target for seen in system.seen] == ["/token"]


def test_an_untrusted_system_gets_nothing(system, secure):
    for tls in (None, {"ca": identity()[0]}):
        with pytest.raises(NotDelivered, match="not trusted"):
            call(adapter(**secure | {"tls": tls}), bare())
    assert system.seen == []


def test_a_client_certificate_opens_a_system_that_demands_one(system, secure):
    cert, key = identity()
    system.tls.verify_mode = ssl.CERT_REQUIRED
    system.tls.load_verify_locations(cadata=cert)
    with pytest.raises(Fault):
        call(adapter(**secure), bare())
    secure["tls"] |= {"cert": cert, "key": {"secret": "tls_key"}}
    with pytest.raises(Permanent, match="do not match"):
        call(adapter({"tls_key": identity()[1]}, **secure), bare())
    connector = adapter({"tls_key": key}, **secure)
    call(connector, bare())
    assert len(system.seen) == 1
    assert connector.config.secret_names() == {"tls_key"}


@pytest.mark.parametrize(
    "config",
    [
        {"auth": {"type": "bearer", "secret": "Hunter2!"}},
        {"auth": {"type": "bearer", "secret": "sk_live_hunter2"}},
        {"auth": {"type": "bearer", "secret": "hunter2a8f3c09d17be4"}},
        {"auth": {"type": "basic", "username": "a", "secret": "a", "password": "hunter2"}},
        {"base_url": "https://a:hunter2@erp.test"},
        {"base_url": "https://erp.test/?key=hunter2"},
        {"proxy": "http://a:hunter2@proxy.test"},
        {"headers": {"Authorization": "hunter2"}},
        {"headers": {"X-Api-Key": "hunter2"}},
        {"tls": {"cert": {"secret": "a"}, "key": "hunter2"}},
        {"tls": {"ca": "/etc/hunter2.pem"}},
        {"base_url": "http://[fe80::1]/hunter2"},
    ],
)
def test_a_literal_secret_a_path_or_a_forbidden_address_is_refused_unechoed(config):
    with pytest.raises(ValidationError) as refusal:
        RestConfig.model_validate(config)
    assert "hunter2" not in str(refusal.value).lower()


def test_the_route_ignores_what_shapes_no_request():
    plain, more = RestConfig(), RestConfig(health_path="/up", operations={"a": {"path": "/a"}})
    assert plain.route() == more.route() != RestConfig(headers={"X-Plan": "a"}).route()
    assert plain.destination() != RestConfig(proxy="http://proxy.test").destination()


def test_a_token_request_names_its_resource_and_an_unset_one_moves_no_secret(system):
    auth = {"type": "oauth2", "token_url": f"{system.url}/token", "client_id": "reach", "secret": "key"}
    system.answer = (200, {}, b'{"access_token": "a-token"}')

    call(adapter({"key": "hunter22"}, base_url=system.url, auth=auth | {"resource": "urn:erp"}), bare())

    assert system.seen[0].body == b"grant_type=client_credentials&resource=urn%3Aerp"
    assert "resource" not in adapter(base_url=system.url, auth=auth).config.destination()["auth"]
