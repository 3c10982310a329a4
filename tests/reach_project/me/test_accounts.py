"""Each person's own account: who can link and use one, and what the system sees."""

import asyncio
import base64
import os
import time
from copy import copy
from datetime import timedelta
from functools import partial
from urllib.parse import parse_qsl

import jwt
import pytest
from allauth.socialaccount.models import SocialAccount
from django.utils import timezone

from gateway.models import Circuit
from gateway.monitoring import health
from gateway.runtime.process import Gateway
from permissions import services as permissions
from permissions import sessions
from permissions.models import LinkedAccount, Role
from reach_project.login import accounts
from reach_project.ops import keyring
from registry import services
from registry.adapters.base import BadConfig
from tests.harness import at_once, events, work
from tests.reach_project.me.conftest import SIGN_IN, TOOLS, link_of
from tests.registry.adapters.test_mcp import Wiki

ORDER, REFUND = {"id": 1}, {"body": {"amount": 5}}


@pytest.fixture
def linked(alice, provider):
    alice.browser.link(link_of(alice), provider)
    return alice


def expire():
    LinkedAccount.objects.update(renew_at=timezone.now() - timedelta(seconds=1))


def test_the_system_sees_each_person_also_through_keys_and_the_cache(company, provider, linked, bob):
    company.tool("erp.getOrder", cache=60)
    mine = linked.client.call("erp.getOrder", ORDER)
    assert mine["result"] == {"as": "alice", "sent_with": "[secret]"}
    paid = linked.client.call("erp.refund", REFUND, idempotency_key="k")

    bob.browser.link(link_of(bob), provider)

    assert bob.client.call("erp.getOrder", ORDER)["result"]["as"] == "bob"
    assert bob.client.call("erp.refund", REFUND, idempotency_key="k")["result"]["as"] == "bob"
    assert bob.client.poll(paid).code == "not_found"
    assert "cache" in linked.client.call("erp.getOrder", ORDER)["notices"][0]
    assert len(provider.system.seen) == 4
    assert events("call.finished")[0]["account"] == str(linked.user.linked_accounts.get().pk)


def test_an_asserted_user_and_a_long_token_reach_neither_the_account_nor_its_results(coding, provider, linked):
    paid = linked.client.call("erp.refund", REFUND, idempotency_key="k")
    asserted, long = coding.session(user="alice"), coding.session()
    token = sessions.issue_long_token(coding.agent, days=1, user="alice", by="operator")[1]
    long.headers = {"Authorization": f"Bearer {token}"}

    for client in (asserted, long, coding):
        refused = client.call("erp.refund", REFUND, idempotency_key="k")
        assert refused.code == "account_required" and "url" not in refused["error"]
        assert client.poll(paid).code == "not_found"
    assert len(provider.system.seen) == 1


def test_an_applications_jwt_reaches_the_account_only_for_its_issuer_and_subject(provider, alice):
    link = SocialAccount.objects.create(user=alice.user, provider="https://idp.example", uid="sub-1")
    named = {"issuer": link.provider, "audience": "reach", "jwks_url": provider.service.url, "user_claim": "name"}
    portal = services.save_agent("portal", {"user": "verified", "identity_provider": named}, by="operator")
    permissions.set_roles(portal, Role.objects.all(), by="operator")

    def verified(subject):
        claims = {"iss": link.provider, "sub": subject, "name": "alice", "exp": int(time.time()) + 60}
        client = copy(alice.client)
        client.headers = {"Authorization": f"Bearer {sessions.open_session(portal, claims=claims)[1]}"}
        return client.call("erp.getOrder", ORDER)

    alice.browser.link(verified("sub-1")["error"]["url"], provider)

    assert verified("sub-1")["result"]["as"] == "alice"
    assert verified("sub-2").code == "account_required"
    accounts.disable("alice", by="operator")
    assert verified("sub-1").code == "account_required"
    assert len(provider.system.seen) == 1


def test_nobody_else_can_complete_a_link(provider, alice, bob):
    link = link_of(alice)
    assert bob.browser.get(link).status_code == 403
    assert bob.browser.post(link).status_code == 403

    back = provider.consent(alice.browser.begin(link), "alice")
    assert bob.browser.get(back).status_code == 403
    assert alice.browser.get(provider.consent(bob.browser.begin(link_of(bob)), "bob")).status_code == 403
    assert not LinkedAccount.objects.exists() and provider.service.seen == []

    assert alice.browser.get(back).status_code == 200
    assert alice.browser.get(back).status_code == 403
    assert LinkedAccount.objects.get().user == alice.user


def test_a_denied_or_failed_link_says_so_and_keeps_nothing(provider, alice):
    link = link_of(alice)
    denied = provider.consent(alice.browser.begin(link), "alice").replace("code=", "error=access_denied&x=")
    assert "gave no access" in alice.browser.get(denied).text
    provider.service.script.append((200, {"error": "bad_verification_code"}))
    assert "bad_verification_code" in alice.browser.get(provider.consent(alice.browser.begin(link), "alice")).text
    assert not LinkedAccount.objects.exists()


def test_a_person_agrees_for_each_agent_and_can_take_it_back(company, provider, linked):
    chat = company.agent("erp.getOrder", name="chat", settings=SIGN_IN).agent
    other = linked.browser.sign_in("chat")
    link = other.call("erp.getOrder", ORDER)["error"]["url"]

    page = linked.browser.allow(link, agree="")
    assert other.call("erp.getOrder", ORDER)["result"]["as"] == "alice"

    page = linked.browser.press(page, f"/agents/{chat.pk}/remove/")
    assert other.call("erp.getOrder", ORDER).code == "account_required"
    assert linked.client.call("erp.getOrder", ORDER)["status"] == "succeeded"

    linked.browser.press(page, "/unlink/")
    link_of(linked)
    assert len(provider.system.seen) == 2 and not LinkedAccount.objects.exists()


def test_an_approval_holds_through_a_refresh_but_not_for_another_account(company, provider, linked, ben):
    first, second = (linked.client.call("erp.cancelOrder", {"id": number}) for number in (1, 2))
    company.approve(first, ben)
    expire()
    work()
    assert linked.client.poll(first)["result"]["as"] == "alice"

    linked.browser.link("/me/accounts/erp/?agent=coding", provider, "alice-the-admin")
    company.approve(second, ben)
    work()

    assert "account changed" in linked.client.poll(second)["error"]["message"]
    assert [seen.path for seen in provider.system.seen] == ["/orders/1"]


def test_a_lookup_reads_with_the_persons_account(company, provider, coding, alice):
    require = {"tool": "erp.getOrder", "params": {"id": "params.id"}, "when": 'result["as"] == session.user'}
    company.grant("coding", "erp.updateOrder", require=require)
    change = {"id": 1, "body": {}}
    alice.browser.link(link_of(alice, "erp.updateOrder", change), provider)

    assert alice.client.call("erp.updateOrder", change)["result"]["as"] == "alice"
    assert [seen.method for seen in provider.system.seen] == ["GET", "PATCH"]


def test_no_token_follows_a_connector_to_another_destination(company, provider, system, linked):
    stale = provider.consent(linked.browser.begin("/me/accounts/erp/?agent=coding"), "alice")
    company.connector("erp", system.url, auth=provider.auth)

    link_of(linked)

    assert linked.browser.get(stale).status_code == 409
    assert "no longer works" in linked.browser.get("/me/").text
    assert system.seen == []


def test_twenty_calls_on_two_gateways_at_expiry_cause_one_refresh(second_web, provider, linked):
    elsewhere = copy(linked.client)
    elsewhere.web = second_web
    clients = [linked.client, elsewhere] * 10
    provider.pause = 0.3
    expire()

    answers = at_once(*(partial(client.call, "erp.getOrder", {"id": n}) for n, client in enumerate(clients)))

    assert [answer["status"] for answer in answers] == ["succeeded"] * 20
    assert len(provider.forms("refresh_token")) == 1


def test_a_refresh_is_kept_although_its_call_gave_up(provider, linked):
    provider.pause = 0.4
    expire()
    assert linked.client.call("erp.refund", REFUND, timeout_ms=150).code == "timeout"

    assert linked.client.call("erp.getOrder", ORDER)["status"] == "succeeded"
    assert len(provider.forms("refresh_token")) == len(provider.system.seen) == 1


def test_a_token_that_the_system_revoked_early_is_renewed(provider, linked):
    provider.access.clear()
    refused = linked.client.call("erp.refund", REFUND, idempotency_key="k")
    assert (refused["status"], refused["error"]["retryable"]) == ("failed", True)

    assert linked.client.call("erp.refund", REFUND, idempotency_key="k")["result"]["as"] == "alice"


def test_one_persons_dead_account_asks_for_a_link_and_leaves_the_breaker_closed(provider, linked, bob):
    provider.refresh.clear()
    expire()
    provider.service.script += [(500, {})] * 12
    for _ in range(12):
        assert linked.client.call("erp.getOrder", ORDER, retries=0).code == "upstream_error"
    failed = linked.client.call("erp.refund", REFUND, idempotency_key="k")
    assert (failed["status"], failed.code) == ("failed", "account_required")
    assert link_of(linked) == failed["error"]["url"] and len(events("account.lapsed")) == 1
    assert not Circuit.objects.filter(streak__gt=0).exists()

    bob.browser.link(link_of(bob), provider)
    assert bob.client.call("erp.getOrder", ORDER)["status"] == "succeeded"
    linked.browser.link(failed["error"]["url"], provider)
    assert linked.client.call("erp.refund", REFUND, idempotency_key="k")["status"] == "succeeded"


def test_an_account_opens_after_a_change_of_key_and_moves_to_the_new_one(settings, linked):
    old, new = settings.REACH_ENCRYPTION_KEYS, os.urandom(32)
    settings.REACH_ENCRYPTION_KEYS = [new]
    assert any("alice at erp" in problem for problem in keyring.try_stored()[1])
    settings.REACH_ENCRYPTION_KEYS = [new, *old]
    expire()
    assert linked.client.call("erp.getOrder", ORDER)["status"] == "succeeded"
    settings.REACH_ENCRYPTION_KEYS = [new]
    assert not any("alice at erp" in problem for problem in keyring.try_stored()[1])


@pytest.mark.parametrize(
    ("auth", "typed", "header", "sent"),
    [
        ({}, {}, "Authorization", "Bearer her-token"),
        ({"scheme": "api_key", "name": "Private-Token"}, {}, "Private-Token", "her-token"),
        (
            {"scheme": "basic"},
            {"username": "al"},
            "Authorization",
            f"Basic {base64.b64encode(b'al:her-token').decode()}",
        ),
    ],
)
def test_a_typed_token_goes_where_the_connector_says(company, system, employee, auth, typed, header, sent):
    company.connector("erp", system.url, auth={"type": "user_secret", **auth})
    alice = employee("alice", company.agent(*TOOLS, settings=SIGN_IN).agent)
    link, system.reply = (
        link_of(alice),
        lambda seen: (200, {"echo": "her-token"}, {"Location": "/orders?key=her-token"}),
    )
    assert alice.browser.allow(link, token="her-token\r\nX-Admin: 1", **typed).status_code == 400

    alice.browser.allow(link, token=" her-token\n", **typed)

    answer = alice.client.call("erp.getOrder", ORDER)
    assert answer["result"] == {"echo": "[secret]"} and "her-token" not in str(answer)
    assert system.seen[0].headers[header] == sent
    system.script.append((401, {}))
    assert alice.client.call("erp.getOrder", ORDER)["error"]["url"] == link


def test_a_token_exchange_names_the_person_in_a_jwt_that_the_service_can_check(web, company, provider, employee):
    token_url = provider.auth["token_url"]
    auth = {"type": "token_exchange", "token_url": token_url, "client_id": "reach", "secret": "key", "audience": "erp"}
    services.set_connector_secret(company.connector("erp", provider.system.url, auth=auth), "key", "k", by="operator")
    key = jwt.PyJWK(web.http.get("/.well-known/jwks.json").json()["keys"][0])

    def exchange(seen):
        form = dict(parse_qsl(seen.body.decode()))
        return provider.issue(jwt.decode(form["subject_token"], key, audience=token_url, issuer=web.url)["sub"])

    provider.service.reply = exchange
    alice = employee("alice", company.agent(*TOOLS, settings=SIGN_IN).agent)
    alice.browser.allow(link_of(alice))

    assert [alice.client.call("erp.getOrder", ORDER)["result"]["as"] for _ in range(2)] == ["local:alice"] * 2
    (form,) = provider.forms("urn:ietf:params:oauth:grant-type:token-exchange")
    assert form["audience"] == "erp"


def test_an_mcp_server_gets_one_session_for_each_account_and_the_listing_token_for_no_call(
    company, employee, monkeypatch
):
    wiki = Wiki(earlier=True)
    config = {"url": wiki.url, "auth": {"type": "user_secret", "listing_secret": "listing"}}
    monkeypatch.setenv("REACH_SECRET_WIKI__LISTING", "the-listing-token")
    try:
        services.save_connector("wiki", "mcp", config, {}, confirm=True, by="operator")
        company.tool("wiki.pages_read", risk="read")
        alice = employee("alice", company.agent("wiki.pages_read", settings=SIGN_IN).agent)
        link = link_of(alice, "wiki.pages_read", {"title": "Home"})
        assert {seen["authorization"] for seen in wiki.seen} == {"Bearer the-listing-token"}
        wiki.seen.clear()
        for token in ("first-token", "second-token"):
            alice.browser.allow(link, token=token)
            for _ in range(2):
                assert alice.client.call("wiki.pages_read", {"title": "Home"})["status"] == "succeeded"
    finally:
        wiki.close()
    used = {(seen["mcp-session-id"], seen["authorization"]) for seen in wiki.seen if "mcp-session-id" in seen}
    assert len(dict(used)) == 2
    assert sorted(token for _, token in used) == ["Bearer first-token", "Bearer second-token"]


def test_a_system_that_asks_the_health_check_for_credentials_is_healthy(company, provider):
    company.connector("erp", provider.system.url, auth={"type": "user_secret"}, health_path="/orders")

    async def check():
        gateway = Gateway(threads=1)
        await gateway.start()
        await health.check_all(gateway)
        await gateway.stop()

    at_once(lambda: asyncio.run(check()))

    assert "Authorization" not in provider.system.seen[0].headers
    assert Circuit.objects.get().problem == ""


@pytest.mark.parametrize(
    ("auth", "cause"),
    [
        ({"type": "user_secret", "secret": "shared"}, "secret"),
        ({"type": "user_secret", "name": "X-Token"}, "scheme: api_key"),
        ({"type": "token_exchange", "client_id": "reach"}, "token_url"),
    ],
)
def test_a_slip_in_the_configuration_is_named(company, system, auth, cause):
    with pytest.raises(BadConfig, match=cause):
        company.connector("erp", system.url, auth=auth)
