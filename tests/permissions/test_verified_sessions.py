import time
from datetime import timedelta

import httpx
import pytest
from django.utils import timezone

from approvals import eligibility
from approvals.models import Approval
from approvals.services import ApprovalRefused
from gateway.services import kill_switches
from permissions.models import Session
from permissions.sessions import issue_long_token
from registry import services
from tests.gateway.identity.test_delegation import Courier, agents, exchange  # noqa: F401
from tests.harness import events, work
from tests.permissions.test_acting_for_a_user import ask


@pytest.fixture
def later(monkeypatch):
    """Moves the clock by which the gateway judges a token."""

    class Clock:
        monotonic = staticmethod(time.monotonic)

    def move(seconds):
        Clock.time = staticmethod(lambda: time.time() + seconds)
        monkeypatch.setattr("gateway.runtime.process.time", Clock)

    return move


def verified(company, provider, *tools, claims=None, settings=None, **rules):
    settings = {"user": "verified", "identity_provider": provider.settings, **(settings or {})}
    return company.agent(*tools, settings=settings, session=provider.session(**claims or {}), **rules)


def test_a_session_ends_with_its_jwt_and_a_fresh_one_continues_it(company, erp, provider, second_web, later):
    settings = {"limits": {"session": "3/h"}}
    bind = {"customer_id": "session.claims.branch"}
    agent = verified(company, provider, "erp.listOrders", claims={"branch": "B7"}, settings=settings, bind=bind)
    assert 50 < ask(agent, **provider.session()).json()["expires_in"] <= 60
    assert ask(agent, **provider.session(exp=10**30)).json()["expires_in"] == 7200
    assert ask(agent, **provider.session(exp=int(time.time()) - 2)).json()["error"] == "invalid_grant"
    assert [agent.call("erp.listOrders").http for _ in range(2)] == [200, 200]

    later(61)
    assert agent.call("erp.listOrders").http == 401
    fresh = agent.session(session_id=agent.session_id, **provider.session(exp=int(time.time()) + 600, branch="B8"))

    assert fresh.session_id == agent.session_id == str(events("session.continued")[0]["session_id"])
    assert agent.call("erp.listOrders").http == 401
    agent.web = fresh.web = second_web
    assert [each.call("erp.listOrders").http for each in (agent, fresh, fresh)] == [401, 200, 429]
    assert [seen.query["customer_id"] for seen in erp.seen] == ["B7", "B7", "B8"]


def test_only_the_same_agent_and_user_continue_a_session_and_never_an_ended_one(company, erp, provider):
    agent = verified(company, provider, "erp.listOrders", settings={"tenants": ["north"], "scenes": ["chat"]})
    other = company.agent(name="other", settings=agent.agent.stored_settings, session=provider.session())
    same = {"session_id": agent.session_id}
    for form in (
        provider.session(sub="u-18") | same,
        provider.session(exp=1) | same,
        provider.session() | same | {"tenant": "north"},
        provider.session() | same | {"scene": "chat"},
        provider.session() | same | {"scope": "erp.*"},
        provider.session() | {"session_id": other.session_id},
        provider.session() | {"session_id": "nonsense"},
        same,
    ):
        assert ask(agent, **form).status_code == 400, form
    assert agent.call("erp.listOrders").http == 200

    kill_switches.end_sessions(Session.objects.filter(pk=agent.session_id), by="operator")
    assert ask(agent, **provider.session(), **same).json()["error"] == "invalid_grant"
    assert Session.objects.count() == 2 and not events("session.continued")


def test_an_asserted_session_is_continued_only_as_it_was_opened(company, erp):
    agent = company.agent("erp.listOrders", session={"user": "ana", "tenant": "north"})
    long, _token = issue_long_token(agent.agent, days=1, user="ana", by="operator")
    same = {"grant_type": "client_credentials", "session_id": agent.session_id}
    for form in (
        same | {"user": "ben"},
        same | {"tenant": "south"},
        same | {"scope": "erp.*"},
        same | {"session_id": company.agent(name="other").session_id},
        same | {"session_id": str(long.pk)},
    ):
        assert ask(agent, **form).status_code == 400, form

    Session.objects.filter(pk=agent.session_id).update(expires_at=timezone.now() - timedelta(days=1))
    fresh = agent.session(**same)
    assert (fresh.session_id, fresh.call("erp.listOrders").http) == (agent.session_id, 200)
    services.save_agent("helpdesk", {"tenants": ["north"]}, by="operator")
    assert ask(agent, **same).json()["error"] == "invalid_grant"


def test_a_session_stored_with_two_hours_ends_with_its_jwt_and_its_held_call_still_runs(company, erp, provider, ben):
    agent = verified(company, provider, "erp.cancelOrder", claims={"email": "ana@example.com"})
    held, unused = agent.call("erp.cancelOrder", {"id": 7}), agent.session(**provider.session())
    for session in Session.objects.all():
        session.keep(session.as_caller().claims | {"exp": int(time.time()) - 1})
        session.expires_at = timezone.now() + timedelta(hours=2)
        session.save()

    assert unused.call("erp.cancelOrder", {"id": 8}).http == 401
    company.approve(held, ben)
    work()
    assert [seen.path for seen in erp.seen] == ["/orders/7"]


def test_a_delegated_session_keeps_its_users_expiry_and_names(company, erp, provider, agents, ben):  # noqa: F811
    exp, held = int(time.time()) + 30, []
    first = verified(company, provider, "to.b", claims={"exp": exp, "email": ben.email})
    company.grant("b", "erp.cancelOrder")

    def deliver(invocation):
        held.append(agents["b"].session(**exchange(invocation.delegation)).call("erp.cancelOrder", {"id": 7}))

    Courier.deliver = deliver
    first.call("to.b")

    assert int(Session.objects.get(parent=first.session_id).expires_at.timestamp()) == exp
    with pytest.raises(ApprovalRefused, match="other than the requester"):
        company.approve(held[0], ben)


def test_nobody_approves_who_cannot_be_told_apart_from_the_verified_user(company, erp, provider, ben):
    agent, eva = verified(company, provider, "erp.cancelOrder"), company.staff("eva", "approvers")
    opaque = agent.call("erp.cancelOrder", {"id": 1})
    named = agent.session(**provider.session(email="ana@example.com")).call("erp.cancelOrder", {"id": 2})
    only_oid = agent.session(**provider.session(oid="9f1c")).call("erp.cancelOrder", {"id": 3})
    for call, person, missing in [
        (opaque, ben, "token has no"),
        (only_oid, ben, "token has no"),
        (named, eva, "--email"),
    ]:
        with pytest.raises(ApprovalRefused, match=f"cannot tell.*{missing}"):
            company.approve(call, person)
    assert "cannot be told apart" in eligibility.shortfall(Approval.objects.get(pk=opaque["id"]))
    company.approve(named, ben)
    work()
    assert [seen.path for seen in erp.seen] == ["/orders/2"]

    settings = {"user": "verified", "identity_provider": provider.settings | {"same_names": True}}
    services.save_agent("helpdesk", settings, by="operator")
    company.approve(opaque, eva)
    work()
    assert [seen.path for seen in erp.seen] == ["/orders/2", "/orders/1"]


def test_groups_that_a_jwt_leaves_out_are_not_read_as_none(company, erp, provider):
    outsider = 'has(session.claims.groups) && "contractors" in session.claims.groups'
    agent = verified(company, provider, "erp.listOrders", when=f"!({outsider})")
    company.grant("helpdesk", "erp.getOrder", when='session.claims.sub == "u-17"')
    many = agent.session(**provider.session(_claim_names={"groups": "src1"}))

    assert many.call("erp.listOrders").http == 403 and erp.seen == []
    assert "_claim_names" in str(events("call.refused"))
    assert [agent.call("erp.listOrders").http, many.call("erp.getOrder", {"id": 1}).http] == [200, 200]


def test_the_provider_s_keys_can_be_fetched_through_a_proxy(company, erp, provider):
    url = provider.settings["jwks_url"]
    erp.script = [httpx.get(url, trust_env=False).content]

    verified(company, provider, settings={"identity_provider": provider.settings | {"proxy": erp.url}})

    assert [seen.headers["Host"] for seen in erp.seen] == [httpx.URL(url).netloc.decode()]
