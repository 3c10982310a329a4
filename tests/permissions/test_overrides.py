"""No grant undoes another by accident."""

from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from approvals.services import ApprovalRefused
from audit.models import Event
from permissions import overrides, services, signing
from permissions.models import Grant, KeptOverride, Role
from reach_project.admin.display import url
from registry.adapters.base import BadConfig
from tests.permissions.signers import sign, waiting
from tests.reach_project.admin.conftest import browse, submit
from tests.system import ERP

NOW = datetime(2030, 1, 1, tzinfo=UTC)
SMALL, PAST, LATER = "params.id < 5", "2029-01-01T00:00:00Z", "2031-01-01T00:00:00Z"


def order(agent, number):
    return agent.call("erp.getOrder", {"id": number})


def paths(system):
    return [seen.path for seen in system.seen]


@pytest.mark.parametrize("kind", ["bind", "when", "approve_when", "require", "budget", "hide", "scenes", "expires"])
def test_each_kind_of_limit_is_lifted_by_a_grant_that_lacks_it(kind):
    assert overrides.lifted({}, {kind: LATER}, NOW) == [kind]
    assert overrides.lifted({kind: LATER}, {}, NOW) == []


@pytest.mark.parametrize(
    ("wide", "narrow", "kinds"),
    [
        ({"when": "true"}, {"when": SMALL}, []),
        ({"when": SMALL}, {"when": SMALL, "hide": ["phone"]}, ["hide"]),
        ({}, {"hint": "Ask Ben.", "reason": "Audit"}, []),
        ({"scenes": ["day"]}, {"scenes": ["night"], "when": SMALL}, []),
        ({"scenes": ["day", "night"]}, {"scenes": ["night"], "when": SMALL}, ["when"]),
        ({"scenes": ["day"]}, {"when": SMALL}, ["when"]),
        ({"expires": PAST}, {"when": SMALL}, []),
        ({}, {"when": SMALL, "expires": PAST}, []),
        # The usual grant does not lift the bounds of an exception to it.
        ({"when": SMALL}, {"scenes": ["day"], "expires": LATER}, []),
        ({"when": SMALL}, {"when": "params.id < 9", "scenes": ["day"], "overrides": True}, []),
        ({}, {"scenes": ["day"], "overrides": True}, ["scenes"]),
    ],
)
def test_only_kinds_are_compared_and_only_where_both_grants_hold(wide, narrow, kinds):
    assert overrides.lifted(wide, narrow, NOW) == kinds


def test_a_grant_or_a_role_that_lifts_a_limit_is_refused_until_it_says_so(company, erp):
    erp.reply = lambda seen: {"phone": "555"}
    agent = company.agent("erp.getOrder", when=SMALL, hide=["phone"])
    with pytest.raises(BadConfig, match=r"erp.getOrder without the hide of grant #\d+ of helpdesk"):
        company.grant("helpdesk", "erp.getFile", "erp.getOrder", when="session.agent != ''")
    wide = company.grant("lead", "erp.getOrder")
    with pytest.raises(BadConfig, match=r"allows helpdesk to call erp.getOrder without the when, hide"):
        services.set_roles(agent.agent, Role.objects.all(), by="operator")
    assert (order(agent, 1)["result"], order(agent, 9).code) == ({}, "not_granted")
    assert paths(erp) == ["/orders/1"]

    services.save_grant(wide.role, ["erp.getOrder"], {"overrides": True}, grant=wide, by="operator")
    services.set_roles(agent.agent, Role.objects.all(), by="operator")
    with pytest.raises(BadConfig, match="overrides: true"):
        services.save_grant(wide.role, ["erp.getOrder"], {}, grant=wide, by="operator")
    assert order(agent, 9)["result"] == {"phone": "555"}


def test_a_limit_that_a_wider_grant_would_lift_is_refused_too(company, erp):
    agent = company.agent("erp.getOrder")
    other = company.grant("careful", "erp.getOrder")
    services.set_roles(agent.agent, Role.objects.all(), by="operator")
    for role, grant in [(Role.objects.get(name="helpdesk"), None), (other.role, None), (other.role, other)]:
        with pytest.raises(BadConfig, match="without the when"):
            services.save_grant(role, ["erp.getOrder"], {"when": SMALL, "overrides": True}, grant=grant, by="operator")
    assert [grant.stored_rules for grant in Grant.objects.all()] == [{}, {}]


def test_the_admin_refuses_a_lift_and_grant_this_leads_to_the_grant_that_refused(company, erp):
    agent, ana = company.agent("erp.getOrder", when=SMALL), browse(company.staff("ana", "security"))
    order(agent, 9)
    page = ana.get(url(Event.objects.get(type="call.refused"))).text
    assert f'href="{url(Grant.objects.get())}"' in page and url(Grant, "add") not in page

    form = url(Grant, "add", tools="erp.getOrder", agent="helpdesk")
    assert "this grant allows helpdesk to call erp.getOrder without the when" in submit(ana, form).text
    assert "put quotes around a value" in submit(ana, form, **{"set-overrides": "on", "set-bind": "!id"}).text
    assert (order(agent, 9).http, erp.seen, Role.objects.count()) == (403, [], 1)
    submit(ana, form, **{"set-overrides": "on"})
    order(agent, 9)
    assert paths(erp) == ["/orders/9"]


def test_a_wildcard_that_comes_to_match_a_limited_tool_cannot_be_signed(company, erp, pair):
    agent = company.agent("erp.get*", reason="Migration")
    sign(*pair)
    stock = {"get": ERP["paths"]["/orders/{id}"]["get"] | {"operationId": "getStock"}}
    company.connector("erp", erp.url, ERP | {"paths": ERP["paths"] | {"/stock/{id}": stock}})
    company.grant("stock", "erp.getStock", when=SMALL)
    services.set_roles(agent.agent, Role.objects.all(), by="operator")

    approval = signing.WILDCARD.renew(Grant.objects.first(), by=pair[0])
    assert "erp.getStock without the when" in browse(pair[1]).get(url(approval)).text
    with pytest.raises(ApprovalRefused, match="without the when"):
        sign(*pair)
    assert (agent.call("erp.getStock", {"id": 9}).http, erp.seen) == (403, [])


def test_a_signed_wildcard_gives_way_to_a_limit_that_its_role_gets_by_name(company, erp, pair):
    agent = company.agent("erp.get*", reason="Migration")
    sign(*pair)
    company.grant("helpdesk", "erp.getOrder", when=SMALL)

    order(agent, 9), order(agent, 1), agent.call("erp.getFile", {"name": "a"})
    assert paths(erp) == ["/orders/1", "/files/a"]


def test_a_narrowed_wildcard_stays_narrow_when_it_is_renewed_or_edited(company, erp, pair):
    agent = company.agent("erp.get*", reason="Migration")
    grant = Grant.objects.get()
    sign(*pair)
    services.narrow(grant, ["erp.getOrder"], by=pair[0])

    signing.WILDCARD.renew(grant, by=pair[0])
    sign(*pair)
    assert set(agent.tools()) == {"erp.getOrder"}
    services.save_grant(grant.role, ["erp.get*", "erp.list*"], {"reason": "Longer"}, grant=grant, by=pair[0])
    sign(*pair)
    assert set(agent.tools()) == {"erp.getOrder", "erp.listOrders"}
    assert (agent.call("erp.getFile", {"name": "a"}).http, erp.seen, waiting()) == (403, [], [])


def test_confirming_the_mark_of_an_upgrade_keeps_an_exemption_signed(company, erp, pair):
    agent, wide = company.agent("erp.cancelOrder"), Grant.objects.get()
    narrow = services.save_grant(wide.role, ["erp.cancelOrder"], {"when": SMALL}, compare=False, by="operator")[0]
    KeptOverride.objects.create(wide=wide, narrow=narrow)
    services.set_exemption(wide.role, {"reason": "Month end"}, by="operator")
    sign(*pair)

    services.save_grant(wide.role, ["erp.cancelOrder"], {"overrides": True}, grant=wide, by="operator")
    agent.call("erp.cancelOrder", {"id": 9})
    assert (paths(erp), waiting(), KeptOverride.objects.count()) == (["/orders/9"], [], 0)


def test_a_new_grant_that_has_expired_is_refused(company, erp):
    with pytest.raises(BadConfig, match="expires: this has passed"):
        company.agent("erp.getOrder", expires=timezone.now() - timedelta(seconds=1))
    assert not Grant.objects.exists()
