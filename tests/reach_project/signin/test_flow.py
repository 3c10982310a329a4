"""From a bare URL to a session, and each way in which that must fail."""

import logging
import time
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

import pytest
from django.db import connection
from django.test import Client
from django.utils import timezone

from permissions.models import Session
from reach_project.signin import clients, connections
from tests.harness import PASSWORD, at_once, events, log_in
from tests.reach_project.signin.conftest import (
    CALLBACK,
    SIGN_IN,
    App,
    employee,
    error_of,
    logged_in,
    query_of,
    register,
    sign_in,
)

METADATA = "/.well-known/oauth-authorization-server"


def test_it_is_off_until_an_agent_has_sign_in(web, company):
    company.agent()
    assert "registration_endpoint" not in web.http.get(METADATA).json()
    assert register(web).status_code == 400
    assert "Sign-in is off" in web.http.get("/oauth/authorize").text

    company.agent(name="coding", settings=SIGN_IN)
    metadata = web.http.get(METADATA).json()
    assert metadata["code_challenge_methods_supported"] == ["S256"]
    assert metadata["registration_endpoint"] == f"{web.url}/oauth/register"
    assert register(web).status_code == 201


def test_a_person_logs_in_consents_and_acts_as_themselves(web, company, erp):
    when = '"engineering" in session.claims.groups && session.verified && session.user == "alice"'
    company.agent("erp.getOrder", name="coding", settings=SIGN_IN, when=when)
    employee("alice")
    app, browser = App(web), Client(SERVER_NAME="localhost")

    login = browser.get(app.url()).url
    page = browser.post(login, {"username": "alice", "password": PASSWORD}, follow=True)
    assert all(text in page.text for text in ("Editor", CALLBACK, "coding", "erp.getOrder", ">Allow<", ">Deny<"))
    assert 'type="radio"' not in page.text and "erp.refund" not in page.text
    assert page["X-Frame-Options"] == "DENY" and "frame-ancestors 'none'" in page["Content-Security-Policy"]
    back = query_of(browser.post(app.url(), {"decision": "allow", "agent": "coding"}))
    assert (back["state"], back["iss"]) == ("s 1", web.url)

    assert app.redeem(back["code"]).json()["expires_in"] == 600
    assert app.works()
    assert len(erp.seen) == 1
    (started,) = events("call.started")
    assert (started["user"], started["user_verified"]) == ("alice", True)


def test_only_a_post_from_our_own_page_consents(web, alice):
    app, browser = App(web), logged_in("alice")
    assert browser.get(app.url(decision="allow", agent="coding", prompt="none")).status_code == 200
    assert query_of(browser.post(app.url(), {"decision": "deny"}))["error"] == "access_denied"
    browser.handler.enforce_csrf_checks = True
    assert browser.post(app.url(), {"decision": "allow", "agent": "coding"}).status_code == 403
    assert not alice.connections.exists()


def test_a_person_chooses_among_their_own_agents_only(web, company, alice):
    company.agent(name="docs", settings=SIGN_IN)
    company.agent(name="payroll", settings={"sign_in": {"groups": ["hr"]}})
    app, browser = App(web), logged_in("alice")
    page = browser.get(app.url()).text
    assert page.count('type="radio"') == 2 and "payroll" not in page
    assert "location" not in browser.post(app.url(), {"decision": "allow", "agent": "payroll"})
    app.sign_in(browser, "docs")
    assert connections.live(alice).get().session.agent.name == "docs"


def test_a_person_outside_the_group_gets_no_code(web, coding):
    employee("bob", "sales")
    app, browser = App(web), logged_in("bob")
    assert browser.get(app.url()).status_code == 403
    assert browser.post(app.url(), {"decision": "allow", "agent": "coding"}).status_code == 403
    assert not Session.objects.filter(user="bob").exists()


def test_a_bad_request_goes_back_to_the_client_with_its_cause(web, alice):
    secret = clients.register("portal", [CALLBACK], by="operator")
    app, browser = App(web, "portal", secret), logged_in("alice")
    for change, error in [
        ({"code_challenge": None, "code_challenge_method": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"code_challenge": "short"}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"response_type": "code token"}, "unauthorized_client"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
    ]:
        back = query_of(browser.post(app.url(**change), {"decision": "allow", "agent": "coding"}))
        assert (back["error"], back["state"], "code" in back) == (error, "s 1", False), change
    for change in ({"client_id": "nobody"}, {"client_id": "a\0"}, {"redirect_uri": None}, {"state": ["a", "b"]}):
        assert browser.get(app.url(**change)).status_code == 400, change


def test_a_code_needs_its_verifier_client_address_and_resource(web, alice):
    app, other = App(web), App(web)
    code = app.consent(logged_in("alice"))
    other.verifier = app.verifier

    assert error_of(app.redeem(code, code_verifier="x" * 43)) == "invalid_grant"
    assert error_of(app.redeem(code, code_verifier="")) == "invalid_request"
    assert error_of(app.redeem(code, redirect_uri="http://127.0.0.1:1/callback")) == "invalid_request"
    assert error_of(app.redeem(code, resource="https://other.example/mcp")) == "invalid_target"
    assert error_of(app.redeem("\0")) == "invalid_request"
    assert error_of(other.redeem(code)) == "invalid_grant"
    assert app.redeem(code, resource=f"{web.url}/mcp").status_code == 200
    assert error_of(app.refresh(resource="https://other.example/mcp")) == "invalid_target"
    assert error_of(other.ask(grant_type="refresh_token", refresh_token=app.refresh_token)) == "invalid_grant"
    assert app.get("/v1/tools").http == 200
    assert web.http.get("/v1/tools", headers={"Authorization": f"Bearer {app.refresh_token}"}).status_code == 401


def test_a_reused_code_ends_the_session(web, alice):
    app = App(web)
    code = app.consent(logged_in("alice"))
    app.redeem(code)
    assert app.works()
    assert error_of(app.redeem(code)) == "invalid_grant"
    assert app.is_out()
    assert [event["reused"] for event in events("session.token_reused")] == ["code"]


def test_a_reused_refresh_token_ends_the_session_in_every_process(web, second_web, alice):
    app = sign_in(web, "alice")
    first = app.refresh_token
    app.refresh()
    app.refresh()
    app.web = second_web
    assert app.works()
    app.web = web
    assert error_of(app.refresh(refresh_token=first)) == "invalid_grant"
    app.web = second_web
    assert app.is_out()


def test_two_refreshes_at_once_never_both_succeed(web, alice):
    app = sign_in(web, "alice")
    token = app.refresh_token
    answers = at_once(*[lambda: app.refresh(refresh_token=token)] * 2)
    assert sorted(answer.status_code for answer in answers) == [200, 400]


def test_a_refresh_continues_the_session_after_its_token_expires(web, company, erp, settings):
    company.agent("erp.getOrder", name="coding", settings=SIGN_IN | {"limits": {"session": "2/h"}})
    employee("alice")
    settings.REACH_SIGN_IN_TOKEN_SECONDS = 1
    app = sign_in(web, "alice")
    time.sleep(1)
    assert app.call("erp.getOrder", {"id": 1}).http == 401

    settings.REACH_SIGN_IN_TOKEN_SECONDS = 600
    for _ in range(2):
        assert app.refresh(scope="openid mcp").status_code == 200
        assert app.works()
    app.refresh()
    assert app.call("erp.getOrder", {"id": 1}).code == "rate_limited"
    assert len(erp.seen) == 2


def test_a_refresh_that_comes_too_soon_is_refused_and_spends_no_token(web, alice, settings):
    app, usual = sign_in(web, "alice"), settings.ACCOUNT_RATE_LIMITS
    settings.ACCOUNT_RATE_LIMITS = usual | {"refresh": "1/h/key"}
    assert [app.refresh().status_code for _ in range(2)] == [200, 429]
    settings.ACCOUNT_RATE_LIMITS = usual
    assert app.refresh().status_code == 200


def test_a_local_person_signs_in_on_a_phone_without_javascript(web, company, alice, browser, system):
    company.agent("erp.getOrder", name="docs", settings=SIGN_IN | {"description": "Reads the handbook."})
    app, phone = App(web, redirect_uri=f"{system.url}/callback"), {"width": 375, "height": 800}
    page = log_in(browser, web.url + app.url(), "alice", java_script_enabled=False, viewport=phone)
    page.check("input[value=docs]")
    page.click("button:text-is('Allow')")
    page.wait_for_url(f"{system.url}/callback?*")
    assert app.redeem(dict(parse_qsl(urlsplit(page.url).query))["code"]).status_code == 200
    assert list(app.tools()) == ["erp.getOrder"]


def test_a_session_that_was_not_refreshed_in_time_stays_expired(web, alice):
    app = sign_in(web, "alice")
    Session.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert error_of(app.refresh()) == "invalid_grant"


@pytest.mark.parametrize("which", ["token", "refresh_token"])
def test_a_client_revokes_its_own_tokens_only(web, alice, which):
    app, other = sign_in(web, "alice"), App(web)
    form = {"token": getattr(app, which)}
    assert web.http.post("/oauth/revoke", data=form | {"client_id": other.client_id}).status_code == 200
    assert app.works()
    assert web.http.post("/oauth/revoke", data=form | {"client_id": app.client_id}).status_code == 200
    assert app.is_out()


def test_no_token_code_or_secret_is_in_a_log_or_any_column(web, alice, caplog):
    caplog.set_level(logging.DEBUG)
    made = register(web, token_endpoint_auth_method="client_secret_post").json()
    app = App(web, made["client_id"], made["client_secret"])
    code = app.consent(logged_in("alice"))
    app.redeem(code)
    canaries = [code, app.secret, app.verifier, app.token, app.refresh_token]
    app.refresh()
    assert app.works()
    canaries += [app.token, app.refresh_token]
    app.refresh(refresh_token=canaries[4])

    with connection.cursor() as cursor:
        stored = ""
        for table in connection.introspection.table_names():
            cursor.execute(f'SELECT t::text FROM "{table}" t')
            stored += str(cursor.fetchall())
    assert app.client_id in stored
    for canary in canaries:
        assert canary not in stored + caplog.text and canary.encode().hex() not in stored
