"""Who may be a client, and where it may return to."""

import json
import re
import ssl
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from allauth.idp.oidc.models import Client as Registration
from django.core.management import CommandError
from django.utils import timezone

from permissions.models import Session
from reach_project.signin import addresses, clients, tasks
from reach_project.signin.models import AllowedAddress, Client
from tests.reach_project.commands import reach
from tests.reach_project.signin.conftest import CALLBACK, App, error_of, logged_in, register, sign_in
from tests.registry.adapters.test_auth import identity

CLAUDE = "https://claude.ai/api/mcp/auth_callback"


def test_a_client_cannot_register_an_unlisted_address(web, coding):
    addresses.allow(["claude"], by="operator")
    for uri in [
        "https://evil.example/callback",
        f"{CLAUDE}?next=https://evil.example",
        f"{CLAUDE}/../../elsewhere",
        "http://localhost.evil.example/",
        "http://127.0.0.1@evil.example/",
        "http://evil.example\\@127.0.0.1/",
        f"{CALLBACK}\nhttps://evil.example/",
        f"{CALLBACK}#fragment",
        "http://127.0.0.1:99999/",
        "javascript://localhost/%0aalert(1)",
    ]:
        assert error_of(register(web, redirect_uris=[uri])) == "invalid_redirect_uri", uri
    mixed = register(web, redirect_uris=["https://evil.example/", CLAUDE, "http://[::1]:5/cb"])
    assert mixed.json()["redirect_uris"] == [CLAUDE, "http://[::1]:5/cb"]


def test_metadata_of_the_wrong_shape_is_refused(web, coding):
    for body in (b"[]", b"{", b'{"redirect_uris": [1]}', b'{"redirect_uris": "x"}', b"{}"):
        assert web.http.post("/oauth/register", content=body).status_code == 400
    assert error_of(register(web, token_endpoint_auth_method="private_key_jwt")) == "invalid_client_metadata"


def test_a_sign_in_returns_only_to_the_clients_own_address_on_any_loopback_port(web, alice):
    app, browser = App(web), logged_in("alice")
    for uri in ("https://evil.example/callback", "http://127.0.0.1:7777/other", f"{CALLBACK}?x=1"):
        answer = browser.post(app.url(redirect_uri=uri), {"decision": "allow", "agent": "coding"})
        assert (answer.status_code, "location" in answer) == (400, False)
    app.redirect_uri = "http://127.0.0.1:50123/callback"
    assert app.sign_in(browser).works()


@pytest.mark.parametrize(("name", "uri"), [("claude", CLAUDE), ("cursor", addresses.WELL_KNOWN["cursor"][0])])
def test_a_well_known_client_works_only_while_it_is_allowed(web, alice, name, uri):
    assert register(web, redirect_uris=[uri]).status_code == 400
    reach("client", "allow", name)
    app = sign_in(web, "alice", redirect_uri=uri)
    assert app.works()
    reach("client", "disallow", name)
    assert app.is_out()
    assert logged_in("alice").get(app.url()).status_code == 400
    with pytest.raises(CommandError, match="none of: claude"):
        reach("client", "allow", "cluade")


def test_registration_is_rate_limited(web, coding):
    assert [register(web).status_code for _ in range(21)] == [201] * 20 + [429]


def test_a_client_that_registers_again_is_the_same_client_and_stays_blocked(web, alice):
    first = sign_in(web, "alice")
    second = sign_in(web, "alice", redirect_uri="http://127.0.0.1:8888/callback")
    other = sign_in(web, "alice", client_name="Other")
    keys = list(Session.objects.exclude(client="").order_by("created_at").values_list("client", flat=True))
    assert keys[0] == keys[1] != keys[2]

    reach("client", "block", keys[0])
    assert first.is_out() and second.is_out() and other.works()
    assert "blocked" in register(web).json()["error_description"]
    assert logged_in("alice").get(first.url()).status_code == 400
    assert "blocked" in reach("client", "list").out


def test_unused_clients_are_removed(web, alice):
    used, _unused = sign_in(web, "alice"), App(web)
    clients.register("portal", [], by="operator")
    Registration.objects.update(created_at=timezone.now() - timedelta(days=2))
    fresh = App(web)
    tasks.sweep()
    assert set(Registration.objects.values_list("pk", flat=True)) == {used.client_id, fresh.client_id, "portal"}


def test_a_registered_client_has_its_own_addresses_and_needs_its_secret(web, alice):
    uri = "https://portal.example/callback"
    secret = reach("client", "add", "portal", "--redirect-uri", uri).out.split()[-1]
    app = App(web, "portal", secret, uri)
    code = app.consent(logged_in("alice"))
    assert error_of(app.redeem(code, client_secret="")) == "invalid_client"
    form = {"grant_type": "authorization_code", "code": code, "code_verifier": app.verifier, "redirect_uri": uri}
    assert web.http.post("/v1/token", data=form, auth=("portal", secret)).status_code == 200

    app.sign_in(logged_in("alice"))
    renewed = reach("client", "secret", "portal").out.split()[-1]
    assert error_of(app.refresh()) == "invalid_client"
    assert app.refresh(client_secret=renewed).status_code == 200
    reach("client", "remove", "portal")
    assert app.is_out()


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """An https host that serves `publisher.document`, and counts its requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            host.asked += 1
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps(host.document).encode())

    (tmp_path / "ca.pem").write_text("".join(identity()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    host = HTTPServer(("127.0.0.1", 0), Handler)
    host.socket = context.wrap_socket(host.socket, server_side=True)
    host.asked, host.name = 0, f"127.0.0.1:{host.server_port}"
    host.url = f"https://{host.name}/client.json"
    uris = ["http://127.0.0.1/callback", "https://evil.example/"]
    host.document = {"client_id": host.url, "client_name": "<b>Ed</b>", "redirect_uris": uris, "logo_uri": "x" * 4000}
    threading.Thread(target=host.serve_forever, args=[0.02], daemon=True).start()
    yield host
    host.shutdown()
    host.server_close()


def test_a_metadata_document_is_fetched_only_from_a_listed_host(web, alice, publisher):
    app, browser = App(web, publisher.url), logged_in("alice")
    assert (browser.get(app.url()).status_code, publisher.asked) == (400, 0)

    addresses.allow([publisher.name], by="operator")
    assert "&lt;b&gt;Ed" in browser.get(app.url()).text
    assert browser.get(app.url(redirect_uri="https://evil.example/")).status_code == 400
    assert app.sign_in(browser).works()
    assert (publisher.asked, Client.objects.get().key) == (1, publisher.url)

    Registration.objects.update(created_at=timezone.now() - timedelta(hours=1))
    publisher.document["client_name"] = "Renamed"
    assert "Renamed" in browser.get(app.url()).text
    assert app.refresh().status_code == 200
    addresses.disallow([publisher.name], by="operator")
    assert app.is_out()


def test_a_metadata_document_must_be_about_itself_and_small(web, alice, publisher):
    addresses.allow([publisher.name], by="operator")
    good = publisher.document
    for publisher.document in ([], good | {"client_id": "https://other.example/c"}, good | {"x": "x" * 70_000}):
        assert logged_in("alice").get(App(web, publisher.url).url()).status_code == 400
    assert publisher.asked == 3


def test_security_allows_registers_and_blocks_in_the_admin_and_an_auditor_only_looks(web, company, alice):
    company.staff("ana", "security")
    company.staff("aud", "auditors")
    ana, auditor = logged_in("ana"), logged_in("aud")

    def submit(path, **fields):
        return ana.post(path, {"opened": ana.get(path).context["form"]["opened"].value(), **fields})

    submit("/admin/signin/allowedaddress/add/", known=["vscode"], others="https://chat.example/back")
    assert AllowedAddress.objects.count() == 4
    assert "is no redirect address" in submit("/admin/signin/client/add/", key="p", redirect_uris="http://x.y/").text
    shown = submit("/admin/signin/client/add/", key="portal", redirect_uris=CALLBACK).context["detail"]
    app = App(web, "portal", re.search(r"reach_cs_[\w-]+", str(shown.properties))[0]).sign_in(logged_in("alice"))

    page = f"/admin/signin/client/{Client.objects.get().pk}"
    assert CALLBACK.replace(":7777", "") in auditor.get(f"{page}/change/").text
    assert auditor.post(f"{page}/block/").status_code == 403
    assert app.works()
    ana.post(f"{page}/block/")
    assert app.is_out()
    ana.post(ana.get(f"{page}/change/").context["detail"].buttons[0].url)
    assert app.sign_in(logged_in("alice")).works()
