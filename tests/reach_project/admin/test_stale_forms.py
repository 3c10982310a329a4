import json
import re

import pytest
from django.contrib import admin
from django.core.files.uploadedfile import SimpleUploadedFile

from permissions import services as permissions
from permissions.insight.models import Review
from permissions.models import Grant, Role
from reach_project.admin import base, forms
from reach_project.admin.display import url
from reach_project.signin import clients
from reach_project.signin.models import Client
from registry import services, staff
from registry.models import Connector, Tool
from tests.harness import at_once, events
from tests.reach_project.admin import rights_connections, rights_sign_in
from tests.reach_project.admin.conftest import browse, submit, untouched
from tests.system import ERP

STALE = "changed since you opened"


@pytest.fixture
def sam(company):
    return browse(company.staff("sam", "security"))


def opened(client, target):
    return untouched(client.get(target).context["form"])


def test_a_stale_form_puts_back_neither_the_old_ceiling_nor_the_old_hide(company, erp, ana, sam):
    agent = company.agent("erp.getOrder", when="params.id < 100")
    target = url(Grant.objects.get(), "edit")
    old = opened(ana, target) | {"set-reason": "Typed by Ana"}
    submit(sam, target, **{"when-0-value": "5", "set-hide": "phone"})
    erp.reply = lambda seen: {"id": 1, "phone": "555"}

    for token in (old[forms.TOKEN], "", "%%&=x"):
        assert STALE in ana.post(target, old | {forms.TOKEN: token}).text
    # A refusal for another cause must not make the old values look current.
    asked = untouched(ana.post(target, old | {"what_if": "masked"}).context["form"])
    page = ana.post(target, asked)
    assert STALE in page.text and "Changed to: “5”" in page.text
    assert "reason" not in Grant.objects.get().stored_rules

    assert ana.post(target, untouched(page.context["form"])).status_code == 302
    assert Grant.objects.get().rules.reason == "Typed by Ana"
    assert agent.call("erp.getOrder", {"id": 50}).http == 403
    assert "555" not in str(agent.call("erp.getOrder", {"id": 1})["result"])
    assert [seen.path for seen in erp.seen] == ["/orders/1"]

    # Where both typed into one field, the person's text is kept, beside what it would replace.
    old = opened(ana, target) | {"set-when": "params.id < 7"}
    submit(sam, target, **{"set-when": "params.id + 1 < 2"})
    form = ana.post(target, old).context["form"]
    assert form["set-when"].value() == "params.id < 7" and "params.id + 1 < 2" in form.errors["set-when"][0]

    submit(sam, url(Grant.objects.get(), "revoke"))
    page = ana.post(target, untouched(form))
    assert "revoked since" in page.text and "params.id &lt; 7" in page.text and not Grant.objects.exists()


def test_a_role_that_was_taken_away_stays_away_when_a_stale_form_adds_another(company, erp, ana, sam):
    agent, other = company.agent("erp.getOrder"), permissions.save_role("other", by="operator")
    target = url(agent.agent, "edit")
    old = opened(ana, target)
    submit(sam, target, roles=[])

    page = ana.post(target, old | {"roles": [*old["roles"], other.pk]})
    assert STALE in page.text and not agent.agent.roles.exists()
    ana.post(target, untouched(page.context["form"]))

    assert list(agent.agent.roles.all()) == [other]
    assert agent.call("erp.getOrder", {"id": 1}).code == "not_granted" and erp.seen == []


@pytest.mark.slow
def test_every_form_that_edits_refuses_what_is_stale_or_has_no_token(company, world, erp, ana, ben):
    """A new form fails here until it has a row: a change to what it shows, or the reason why it needs none."""
    by = {"by": "operator"}
    clients.register("portal", [], **by)
    rows = vars(world) | {"client": Client.objects.get()}
    rows["allowedaddress"] = rights_sign_in.rows()["signin_allowedaddress"]
    rows |= {row._meta.model_name: row for row in rights_connections.rows().values()}

    def rules(**new):
        return lambda: permissions.save_grant(world.role, ["erp.getOrder"], new, grant=world.grant, **by)

    def connector(**settings):
        return lambda: company.connector("erp", erp.url, settings=settings, auth={"type": "bearer", "secret": "token"})

    changes = {
        "grant edit": rules(when="params.id < 5"),
        "role edit": lambda: permissions.save_role("helpdesk", "New", **by),
        "role exempt": lambda: permissions.set_exemption(world.role, {"reason": "Month end"}, **by),
        "agent edit": lambda: services.save_agent("helpdesk", {"tenants": ["north"]}, **by),
        "agent people": lambda: staff.name("own_agent", world.agent, [ben], **by),
        "connector people": lambda: staff.name("approve_connector", world.connector, [ben], **by),
        "connector edit": connector(mode="shadow"),
        "connector secrets": lambda: services.set_connector_secret(Connector.objects.get(), "token", "new", **by),
        "tool edit": lambda: company.tool("erp.cancelOrder", quorum=2),
        "tool describe": lambda: company.tool("erp.cancelOrder", constraints="New"),
        "tool retire": lambda: company.tool("erp.cancelOrder", lifecycle="retired"),
        "client secret": lambda: clients.issue_secret(rows["client"], **by),
    }
    adds = {"agent access"}
    takes_away = {"grant revoke", "role delete", "agent delete", "connector delete", "review discard"}
    takes_away |= {"feedtoken delete", "client delete", "allowedaddress delete"}
    takes_away |= {"connection person", "connection client"}
    checked_by_its_service = {"agent secret", "connector reimport", "review sign"}
    walked = set()
    for model, model_pages in admin.site._registry.items():
        routes = model_pages.routes() if isinstance(model_pages, base.BaseAdmin) else {}
        for name in (name for name, rule in routes.items() if rule.row and not rule.post):
            key, target = f"{model._meta.model_name} {name}", url(rows[model._meta.model_name], name)
            page = ana.get(target)
            if page.status_code != 200 or "form" not in page.context:
                continue
            old = untouched(page.context["form"])
            assert old[forms.TOKEN], key
            if key in adds | takes_away | checked_by_its_service | {"role narrow"}:
                continue
            walked.add(key)
            changes[key]()
            before = len(events())
            assert STALE in ana.post(target, old).text, key
            del old[forms.TOKEN]
            assert STALE in ana.post(target, old).text, key
            assert len(events()) == before, key
    assert walked == set(changes)


def test_a_form_cannot_save_outside_the_lock():
    with pytest.raises(LookupError):
        forms.Form({}).attempt(lambda: None)


def test_a_stale_classification_does_not_replace_a_colleagues(company, erp, ana):
    first = {"action": "classify", "select_across": 1, "index": 0, "_selected_action": 1}
    old = untouched(ana.post(url(Tool), first).context["form"]) | {"risk": "imported"}
    company.tool("erp.getOrder", risk="high")

    assert STALE in ana.post(url(Tool), old).text
    assert Tool.objects.get(name="erp.getOrder").stored_settings == {"risk": "high"}


def test_of_two_people_who_save_at_once_one_is_told(world, ana, sam):
    target = url(world.role, "edit")
    hers, his = opened(ana, target) | {"description": "Hers"}, opened(sam, target) | {"description": "His"}

    answers = at_once(lambda: ana.post(target, hers), lambda: sam.post(target, his))

    assert sorted(answer.status_code for answer in answers) == [200, 302]
    assert Role.objects.get().description == ("Hers" if answers[0].status_code == 302 else "His")


def test_a_double_click_makes_one_grant_and_both_answers_lead_to_it(company, erp, ana):
    agent, again = company.agent(), browse(ana.person)
    target = url(Grant, "add")
    typed = opened(ana, target) | {"role": "helpdesk", "tools": "erp.getOrder"}

    answers = at_once(lambda: ana.post(target, typed), lambda: again.post(target, typed))

    grant = Grant.objects.get()
    assert [answer.url for answer in answers] == [url(grant)] * 2
    revoking = opened(ana, url(grant, "revoke"))
    ana.post(url(grant, "revoke"), revoking)
    assert "already saved" in ana.post(url(grant, "revoke"), revoking, follow=True).text
    # Sending the first form again, from the browser's history, does not bring the grant back.
    assert "already saved" in ana.post(target, typed, follow=True).text
    assert agent.call("erp.getOrder", {"id": 1}).code == "not_granted" and erp.seen == []

    submit(ana, target, role="helpdesk", tools="erp.getOrder")
    assert agent.call("erp.getOrder", {"id": 1}).http == 200


def test_a_second_click_on_an_import_leads_to_the_connector(ana, system):
    typed = opened(ana, url(Connector, "add")) | {"name": "erp", "set-base_url": system.url}

    def click():
        document = SimpleUploadedFile("api.json", json.dumps(ERP).encode())
        return ana.post(url(Connector, "add"), typed | {"document": document})

    assert "Imported erp" in click().text
    assert click().url == url(Connector.objects.get())


def test_a_stale_review_page_does_not_turn_revoke_into_keep(company, erp, ana, sam):
    agent = company.agent("erp.getOrder")
    going, staying = Grant.objects.get(), company.grant("helpdesk", "erp.listOrders")
    assert ana.post(url(Review, "start")).url == ana.post(url(Review, "start")).url
    review = Review.objects.get()

    def page_of(client):
        return dict(re.findall(r'name="(shown-\d+)" value="(\w*)"', client.get(url(review)).text))

    ana.post(url(review, "choose"), page_of(ana) | {f"grant-{going.pk}": "keep"})
    old = page_of(ana)
    sam.post(url(review, "choose"), page_of(sam) | {f"grant-{going.pk}": "revoke"})
    for shown in (old, {}):
        choices = {f"grant-{going.pk}": "keep", f"grant-{staying.pk}": "keep"}
        assert "staff:sam chose" in ana.post(url(review, "choose"), shown | choices, follow=True).text
    submit(ana, url(review, "sign"))

    assert [agent.call("erp.getOrder", {"id": 1}).http, agent.call("erp.listOrders").http] == [403, 200]
    assert [seen.path for seen in erp.seen] == ["/orders"]


def test_a_stale_button_does_not_undo_a_later_stop(company, erp, ana, sam):
    agent = company.agent("erp.getOrder")
    for row, stop, start in [(Connector.objects.get(), "disable", "enable"), (agent.agent, "suspend", "reinstate")]:
        sam.post(url(row, stop))
        pattern = rf'action="({url(row, start)}[^"]*)"'
        old = re.search(pattern, ana.get(url(row)).text)[1]
        sam.post(old)
        sam.post(url(row, stop))

        assert STALE in ana.post(old, follow=True).text
        assert STALE in ana.post(url(row, start), follow=True).text
        assert agent.call("erp.getOrder", {"id": 1}).http != 200 and erp.seen == []
        assert STALE not in ana.post(re.search(pattern, ana.get(url(row)).text)[1], follow=True).text
    assert agent.session().call("erp.getOrder", {"id": 1}).http == 200


def test_a_selection_that_comes_back_with_an_error_still_shows_only_its_own_tools(erp, ana):
    first = {"action": "classify", "index": 0, "_selected_action": Tool.objects.get(name="erp.getOrder").pk}
    page = ana.post(url(Tool), untouched(ana.post(url(Tool), first).context["form"]))

    assert "Choose a risk" in page.text and "Classify 1 tool" in page.text
    assert "erp.getOrder" in page.text and "erp.cancelOrder" not in page.text
