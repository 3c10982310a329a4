"""People from the company's identity provider: in a browser, and by its assertion."""

import time
import uuid
from datetime import timedelta

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from django.contrib.auth.models import User
from django.utils import timezone

from permissions.models import Session
from reach_project.login import accounts
from reach_project.signin import clients, connections
from reach_project.signin.models import Member
from tests.permissions.conftest import Provider
from tests.reach_project.login.test_oidc import arrive, provider, running_provider  # noqa: F401
from tests.reach_project.signin.conftest import SIGN_IN, App, error_of, register

MEI = {"preferred_username": "mei", "groups": ["engineering"]}


@pytest.fixture
def idp(provider, coding):  # noqa: F811
    return provider


def test_an_employee_comes_from_the_provider_with_their_groups_and_is_not_staff(web, idp):
    browser = arrive(idp, **MEI)
    assert App(web).sign_in(browser).works()
    caller = connections.live().get().session.as_caller()
    assert (caller.user, caller.identity.issuer, caller.identity.subject) == ("mei", idp.url, "u-17")
    assert caller.claims["groups"] == ["engineering"]
    assert browser.get("/admin/registry/agent/").status_code == 403
    assert arrive(idp, "u-18", groups=["sales"]).answer.status_code == 403


def test_a_removal_that_a_login_shows_ends_the_persons_connections(web, idp):
    app = App(web).sign_in(arrive(idp, **MEI))
    arrive(idp, **MEI)
    assert app.works()
    arrive(idp, groups=[])
    assert app.is_out()


def test_the_provider_is_asked_again_within_twelve_hours(web, idp):
    browser = arrive(idp, **MEI)
    app = App(web).sign_in(browser)
    Member.objects.update(checked_at=timezone.now() - timedelta(hours=11, minutes=59))
    assert app.refresh().json()["expires_in"] <= 60
    assert browser.get(app.url()).url.startswith(idp.url)
    Member.objects.update(checked_at=timezone.now() - timedelta(hours=12))
    assert error_of(app.refresh()) == "invalid_grant"


class Managed(App):
    """A client that the provider vouches for."""

    def assertion(self, typ="oauth-id-jag+jwt", key=None, **changes):
        now = int(time.time())
        claims = {"iss": self.issuer, "sub": "u-17", "aud": self.web.url, "resource": f"{self.web.url}/mcp"}
        claims |= {"client_id": self.client_id, "jti": uuid.uuid4().hex, "iat": now, "exp": now + 300, **MEI, **changes}
        present = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(present, key or self.keys.key, "ES256", {"kid": self.keys.name, "typ": typ})

    def send(self, assertion=None, **form):
        grant_type = "urn:ietf:params:oauth:grant-type:jwt-bearer"
        return self.ask(grant_type=grant_type, assertion=assertion or self.assertion(), **form)


@pytest.fixture
def managed(web, idp):
    app = Managed(web, "chat", clients.register("chat", [], by="operator"))
    app.issuer, app.keys = idp.url, Provider()
    idp.bend["/.well-known/openid-configuration"] = {"jwks_uri": f"{app.keys.url}/keys"}
    yield app
    app.keys.stop()


def test_an_assertion_opens_a_session_once_and_makes_nobody_staff(managed, erp):
    assertion = managed.assertion(groups=["engineering", "it"])
    assert "refresh_token" not in managed.send(assertion).json()
    assert managed.works()
    assert "used before" in managed.send(assertion).json()["error_description"]
    assert not User.objects.get(username="mei").is_staff

    accounts.disable("mei", by="operator")
    assert managed.call("erp.getOrder", {"id": 1}).http == 401
    assert error_of(managed.send()) == "invalid_grant"
    assert len(erp.seen) == 1


def test_an_assertion_is_refused_unless_all_of_it_is_right(web, managed):
    for change in [
        {"typ": "JWT"},
        {"key": ec.generate_private_key(ec.SECP256R1())},
        {"iss": "https://other.example"},
        {"aud": "chat"},
        {"aud": [web.url, "https://other.example"]},
        {"client_id": "other"},
        {"jti": None},
        {"sub": None},
        {"exp": 1},
        {"exp": int(time.time()) + 7200},
        {"groups": ["sales"]},
        {"groups": None},
    ]:
        assert error_of(managed.send(managed.assertion(**change))) == "invalid_grant", change
    assert error_of(managed.send("no.jwt")) == "invalid_grant"
    assert error_of(managed.send(managed.assertion(resource="https://other.example/mcp"))) == "invalid_target"
    assert error_of(managed.send(client_secret="")) == "invalid_client"
    managed.client_id = register(web).json()["client_id"]
    assert error_of(managed.send()) == "unauthorized_client"
    assert not User.objects.exists()


def test_the_scope_chooses_among_several_agents(company, managed):
    company.agent(name="docs", settings=SIGN_IN)
    assert "agent:coding, agent:docs" in managed.send().json()["error_description"]
    assert managed.send(scope="agent:docs").json()["scope"] == "agent:docs"
    assert error_of(managed.send(managed.assertion(scope="agent:coding"), scope="agent:docs")) == "invalid_scope"


def test_the_next_assertion_continues_the_session_whose_token_is_running_out(managed):
    managed.send()
    connections.live().update(refreshed_at=timezone.now() - timedelta(minutes=10))
    managed.send()
    assert managed.works()
    assert Session.objects.filter(user="mei").count() == 1


def test_a_consent_page_that_was_left_open_asks_the_provider_before_it_gives_a_code(web, idp):
    browser, app = arrive(idp, **MEI), App(web)
    Member.objects.update(checked_at=timezone.now() - timedelta(hours=11, minutes=59))

    assert browser.post(app.url(), {"decision": "allow", "agent": "coding"})["Location"].startswith(idp.url)
    assert "access_denied" in browser.post(app.url(), {"decision": "deny"})["Location"]
    assert not Session.objects.filter(user="mei").exists()


def test_an_address_that_the_provider_has_not_checked_names_no_session(web, idp):
    browser = arrive(
        idp, email="ceo@example.com", email_verified=False, preferred_username=None, groups=["engineering"]
    )
    App(web).sign_in(browser)
    assert connections.live().get().session.user == "u-17"
