"""Against oidc-provider-mock, an OpenID provider built on Authlib."""

import base64
import hashlib
import threading
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import flask
import httpx
import oidc_provider_mock
import pytest
from allauth.socialaccount.models import SocialAccount, SocialToken
from django.contrib.auth.models import User
from django.core.management import CommandError
from django.test import Client
from werkzeug.serving import make_server

from approvals import eligibility
from approvals.models import Approval
from approvals.services import ApprovalRefused
from reach_project.login import accounts
from reach_project.login.config import Oidc
from registry import staff
from tests.harness import events, work
from tests.permissions.conftest import Provider
from tests.reach_project.commands import reach
from tests.reach_project.login.conftest import ADD_APP, LOGIN, is_in, watched_page

GROUPS = {"leads": ["approvers"], "it": ["security", "auditors"]}


@pytest.fixture(scope="module")
def running_provider():
    app, provider = oidc_provider_mock.app(require_client_registration=True), SimpleNamespace(sent=[], bend={})

    @app.after_request
    def watch(response):
        provider.sent.append(flask.request.values.to_dict())
        if changes := provider.bend.get(flask.request.path):
            response.data = flask.json.dumps(response.json | changes)
        return response

    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    provider.url = f"http://127.0.0.1:{server.port}"
    with httpx.Client(base_url=provider.url, trust_env=False) as provider.http:
        yield provider
    server.shutdown()


@pytest.fixture
def provider(running_provider, web, settings, monkeypatch):
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")  # The provider's own leave to serve http on loopback.
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    wanted = {"redirect_uris": [f"{web.url}{LOGIN}oidc/callback/"], "token_endpoint_auth_method": "client_secret_post"}
    made = running_provider.http.post("/oauth2/clients", json=wanted).json()
    scopes = ["openid", "profile", "email"]
    settings.REACH_OIDC = Oidc(
        running_provider.url, made["client_id"], made["client_secret"], GROUPS, "groups", scopes, "Acme ID"
    )
    settings.REACH_BIND_ADDRESS = None
    running_provider.sent, running_provider.bend = [], {}
    return running_provider


def way_back(provider, client, sub, query="", **claims):
    provider.http.put(f"/users/{sub}", json=claims).raise_for_status()
    return provider.http.post(client.get(f"{LOGIN}oidc/{query}").url, data={"sub": sub}).headers["location"]


def arrive(provider, sub="u-17", **claims):
    client = Client(SERVER_NAME="localhost")
    client.answer = client.get(way_back(provider, client, sub, **claims))
    return client


def account(sub="u-17"):
    return User.objects.get(socialaccount__uid=sub)


def test_in_a_browser_the_approval_link_leads_through_the_provider_to_the_approval(provider, company, erp, browser):
    held = company.agent("erp.cancelOrder").call("erp.cancelOrder", {"id": 7})
    provider.http.put("/users/u-17", json={"preferred_username": "mei", "groups": ["leads"]})
    page = watched_page(browser)
    page.goto(held["approval"]["url"])
    page.click("text=Log in with Acme ID")
    page.fill("input[name=sub][type=text]", "u-17")
    page.click("button:has-text('Authorize')")
    page.wait_for_url(held["approval"]["url"])
    with page.expect_navigation():
        page.get_by_role("button", name="Approve", exact=True).click()
    assert events("approval.approved")[0]["actor"] == "staff:mei" and page.problems == []
    assert events("staff.logged_in")[0]["method"] == "oidc" and not SocialToken.objects.exists()

    asked, redeemed = (
        next(sent for sent in provider.sent if key in sent) for key in ("code_challenge", "code_verifier")
    )
    proof = base64.urlsafe_b64encode(hashlib.sha256(redeemed["code_verifier"].encode()).digest()).rstrip(b"=")
    assert (asked["code_challenge_method"], asked["code_challenge"]) == ("S256", proof.decode())


def test_groups_follow_the_provider_and_without_one_there_is_no_way_in(provider):
    assert arrive(provider, groups=["security", "others"]).answer.status_code == 403 and not User.objects.exists()
    first = arrive(provider, groups=["it"], preferred_username="mei")
    assert is_in(first) and not account().has_usable_password()
    assert is_in(arrive(provider, groups="leads", preferred_username="renamed"))
    assert arrive(provider, groups=[]).answer.status_code == 403 and not is_in(first)
    history = [(e["name"], e["after"]["groups"]) for e in events(actor="identity-provider")]
    assert history == [("mei", ["auditors", "security"]), ("mei", ["approvers"]), ("mei", [])]
    assert [event["why"] for event in events("staff.login_failed")] == ["no group"] * 2


@pytest.mark.parametrize(
    ("claim", "claims"), [("a.b", {"a": {"b": ["it"]}}), ("https://a.b/g", {"https://a.b/g": ["it"]})]
)
def test_the_group_claim_may_be_a_path_or_a_url(provider, settings, claim, claims):
    settings.REACH_OIDC = replace(settings.REACH_OIDC, group_claim=claim)
    assert is_in(arrive(provider, **claims))


def test_no_name_email_or_subject_of_another_issuer_takes_over_an_account(provider, ben):
    SocialAccount.objects.create(user=ben, provider="https://earlier.example.com", uid="u-17")
    before = accounts.state(ben)
    for sub in ("u-17", "u-18"):
        arrive(provider, sub, groups=["it"], preferred_username="Ben", email=ben.email, email_verified=True)
    assert [event["actor"] for event in events("staff.logged_in")] == ["staff:Ben+sso", "staff:Ben+sso2"]
    assert accounts.state(User.objects.get(pk=ben.pk)) == before


def test_a_request_to_link_accounts_is_a_plain_login(provider, client):
    client.get(way_back(provider, client, "u-17", "?process=connect&scope=more&auth_params=prompt=none", groups=["it"]))
    assert is_in(client) and not any("prompt" in sent or "more" in sent.get("scope", "") for sent in provider.sent)


def test_a_disabled_account_stays_out_and_none_gets_a_local_way_in(provider):
    client = arrive(provider, groups=["it"], preferred_username="mei")
    for page in (ADD_APP, "/admin/account/passkeys/add/", "/admin/password_change/"):
        assert client.get(page).status_code == 403
    for command in (["reset", "mei"], ["set", "mei", "--group", "revealers"]):
        with pytest.raises(CommandError, match="identity provider"):
            reach("user", *command)
    reach("user", "disable", "mei")
    assert "disabled" in arrive(provider, groups=["it", "leads"]).answer.text and not is_in(client)
    assert User.objects.count() == len(events("staff.logged_in")) == 1


def test_an_answer_counts_once_and_only_in_the_browser_that_asked(provider, client):
    back = way_back(provider, client, "u-17", groups=["it"])
    assert Client().get(back).status_code == 401 and not User.objects.exists()
    assert client.get(back).url == "/admin/" and client.get(back).status_code == 401


def test_a_login_that_the_person_declines_says_so(provider, client):
    state = parse_qs(urlsplit(client.get(f"{LOGIN}oidc/").url).query)["state"][0]
    assert "cancelled" in client.get(f"{LOGIN}oidc/callback/", {"state": state, "error": "access_denied"}).text


@pytest.mark.parametrize(
    ("path", "change", "cause"),
    [
        ("/.well-known/openid-configuration", {"issuer": "https://other.example.com"}, "another issuer"),
        ("/.well-known/openid-configuration", {"token_endpoint": "ftp://127.0.0.1/"}, "not https"),
        ("/userinfo", {"sub": "u-18"}, "someone else"),
        ("/oauth2/token", {"id_token": "a.b.c"}, "no valid token"),
    ],
)
def test_an_unfit_answer_lets_nobody_in_and_the_log_says_why(provider, client, caplog, path, change, cause):
    back = way_back(provider, client, "u-17", groups=["it"])
    provider.bend[path] = change
    assert client.get(back).status_code == 502 and not User.objects.exists()
    assert cause in caplog.text


def test_nobody_approves_a_call_made_for_any_of_their_names_under_either_account(provider, company, erp, ben):
    arrive(provider, groups=["leads"], preferred_username="b.lee", email="BEN@example.com")
    arrive(provider, groups=["leads"], preferred_username="renamed", email="new@example.com")
    assert {"u-17", "b.lee", "renamed", "ben", "new@example.com"} <= staff.humans()[account().pk].names
    agent = company.agent("erp.cancelOrder")
    for user in ("u-17", "B.Lee", "renamed", "ben@example.com"):
        held = agent.session(user=user).call("erp.cancelOrder", {"id": 7})
        for person in (account(), ben):
            with pytest.raises(ApprovalRefused, match="other than the requester"):
                company.approve(held, person)
    staff.name("own_agent", agent.agent, [ben], by="operator")
    with pytest.raises(ApprovalRefused, match="You own this agent"):
        company.approve(agent.call("erp.cancelOrder", {"id": 8}), account())


def test_one_human_with_two_accounts_is_one_signer(provider, company, erp, ben):
    company.tool("erp.cancelOrder", quorum=2)
    held = company.agent("erp.cancelOrder").call("erp.cancelOrder", {"id": 7})
    arrive(provider, groups=["leads"], preferred_username="ben")
    assert "it needs 2, and 1 may" in eligibility.shortfall(Approval.objects.get())
    company.approve(held, ben)
    assert not eligibility.waiting_for(account()).exists()
    with pytest.raises(ApprovalRefused, match="already, as ben"):
        company.approve(held, account())
    assert not company.approve(held, company.staff("cai", "approvers")).is_open


def test_signers_found_to_be_one_human_after_they_signed_count_once(provider, company, erp, ben):
    company.tool("erp.cancelOrder", quorum=3)
    held = company.agent("erp.cancelOrder").call("erp.cancelOrder", {"id": 7})
    for person in (ben, company.staff("lee", "approvers")):
        company.approve(held, person)
    arrive(provider, groups=["leads"], preferred_username="lee", email=ben.email)
    assert company.approve(held, company.staff("cai", "approvers")).is_open


def test_an_entra_user_is_matched_by_oid_though_each_application_sees_another_subject(provider, company, erp):
    arrive(provider, "sub-at-the-gateway", groups=["leads"], oid="oid-of-mei")
    arrive(provider, "another", groups=["leads"], oid="oid-of-cai")
    issuer = Provider()
    try:
        settings = {"user": "verified", "identity_provider": issuer.settings}
        session = issuer.session(sub="sub-at-the-application", oid="oid-of-mei")
        held = company.agent("erp.cancelOrder", settings=settings, session=session).call("erp.cancelOrder", {"id": 7})
    finally:
        issuer.stop()

    with pytest.raises(ApprovalRefused, match="other than the requester"):
        company.approve(held, account("sub-at-the-gateway"))
    work()
    assert erp.seen == []
    company.approve(held, account("another"))
    work()
    assert len(erp.seen) == 1


def test_groups_that_the_provider_left_out_are_named_as_the_cause_and_take_nothing_away(provider):
    first = arrive(provider, groups=["it"])
    before = accounts.state(account())
    for sub in ("u-17", "new"):
        client = arrive(provider, sub, _claim_names={"groups": "src1"})
        assert "_claim_names" in client.answer.text and not is_in(client)
    assert accounts.state(account()) == before and is_in(first) and User.objects.count() == 1
    assert [event["why"] for event in events("staff.login_failed")] == ["groups omitted (_claim_names)"] * 2
