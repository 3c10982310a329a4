from gateway.services import what_if
from gateway.services.what_if import Unknown
from permissions import services
from permissions.models import Grant, Role
from reach_project.admin.display import url
from registry.models import Agent, Epoch, Tool
from tests.harness import events
from tests.reach_project.admin.conftest import browse, cells
from tests.reach_project.admin.test_explain import OWN_ORDER
from tests.reach_project.commands import apply

ASK = {"what_if": "masked"}


def changes(page):
    return [row[1:5] for row in cells(page.context["answer"].tables[0])]


def edit(grant, *tools, **rules):
    return lambda: services.save_grant(grant.role, tools, rules, grant=grant, by="operator")


def test_it_shows_what_would_be_refused_held_and_allowed_and_saves_nothing(company, erp, ana):
    client = company.agent("erp.getOrder", when="params.id < 100")
    company.agent("erp.getOrder", name="other").call("erp.getOrder", {"id": 1})
    for number in (1, 2, 20, 50, 200):
        client.call("erp.getOrder", {"id": number})
    state = Epoch.objects.get().value, len(events()) + 1, len(erp.seen)  # The replay itself is recorded.
    rules = {"set-when": "params.id > 5", "set-approve_when": "params.id == 50"}
    page = ana.post(url(Grant.objects.first(), "edit"), {"tools": "erp.getOrder", **rules, **ASK})
    assert sorted(row[1:] for row in changes(page)) == [
        ["allowed", "held", "1"],
        ["allowed", "refused", "2"],
        ["refused", "allowed", "1"],
    ]
    assert "30 days: 5." in page.text and "Unchanged: 1." in page.text
    assert (
        "has no parameter"
        in ana.post(page.request["PATH_INFO"], {"tools": "erp.getOrder", "set-when": "params.x", **ASK}).text
    )
    assert (Epoch.objects.get().value, len(events()), len(erp.seen)) == state


def test_every_form_that_changes_policy_answers_and_none_saves(company, erp, ana):
    client = company.agent("erp.getOrder")
    client.call("erp.getOrder", {"id": 1}, mode="async")
    tool, before = Tool.objects.get(name="erp.getOrder"), len(events())
    targets = [(Grant.objects.get(), "revoke"), (Role.objects.get(), "delete"), (client.agent, "edit")]
    for row, verb in [*targets, (client.agent, "delete"), (tool.connector, "delete")]:
        assert changes(ana.post(url(row, verb), ASK)) == [["erp.getOrder", "allowed", "refused", "1"]]
    assert changes(ana.post(url(tool, "edit"), {"set-risk": "high", **ASK})) == [
        ["erp.getOrder", "allowed", "held", "1"]
    ]
    ana.post(url(Agent, "add"), {"name": "new", **ASK})
    assert {event["type"] for event in events()[before:]} == {"access.replayed"}


def test_masked_values_need_the_reveal_right_and_their_use_is_an_event(company, erp, ana):
    client = company.agent("erp.refund")
    for amount in (77123, 40):
        client.call("erp.refund", {"body": {"amount": amount, "order_id": 7}})
    target = url(Grant.objects.get(), "edit")
    form = {"tools": "erp.refund", "set-when": "params.body.amount * 2 < 1000"}
    page = ana.post(target, form | ASK)
    assert changes(page) == [] and "Cannot be evaluated: 2." in page.text
    assert ana.post(target, form | {"what_if": "originals"}).status_code == 403
    by_id = ana.post(target, form | ASK | {"set-when": "params.body.order_id < 5"})
    assert changes(by_id) == [["erp.refund", "allowed", "refused", "2"]]
    assert events("audit.revealed") == []

    page = browse(company.staff("rex", "security", "revealers")).post(target, form | {"what_if": "originals"})
    assert changes(page) == [["erp.refund", "allowed", "refused", "1"]]
    assert "77123" not in page.text
    assert [event["actor"] for event in events("audit.revealed")] == ["staff:rex"]


def test_lookups_and_budgets_are_counted_as_unknown_and_a_cap_is_stated(company, erp, monkeypatch):
    client = company.agent("erp.getFile", session={"user": "ana"})
    for name in "abc":
        client.call("erp.getFile", {"name": name})
    grant = Grant.objects.get()
    limits = {
        Unknown.LOOKUP: {"require": OWN_ORDER | {"params": {"id": 1}}},
        Unknown.BUDGET: {"budget": {"max": 1, "every": "1d"}},
    }
    for why, rules in limits.items():
        report = what_if.replay(edit(grant, "erp.getFile", **rules))
        assert (list(report.unknown), report.unevaluated, report.calls) == ([("helpdesk", "erp.getFile", why)], 3, 3)
        assert report.caveats() == []
    monkeypatch.setattr(what_if, "MOST_CALLS", 2)
    report = what_if.replay(edit(grant, "erp.getOrder"))
    assert report.calls == 2 and "stops at 2 calls" in report.caveats()[0]


def test_reach_apply_what_if_prints_the_replay_and_applies_nothing(company, erp, tmp_path):
    company.agent("erp.getOrder").call("erp.getOrder", {"id": 1})
    before = len(events())
    printed = apply(
        tmp_path, {"roles": {"helpdesk": {"grants": [{"tools": ["erp.getFile"]}]}}}, "--what-if", "--overwrite"
    )
    assert printed.out.splitlines()[-1].split() == ["1", "helpdesk", "erp.getOrder", "allowed", "->", "refused"]
    assert "nothing was applied" in printed.err and len(events()) == before
