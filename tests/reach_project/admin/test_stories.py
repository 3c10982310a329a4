"""Each page about a call leads to the others, and only where its reader may go."""

import re
from datetime import timedelta
from html import unescape

import pytest

from approvals.models import Approval
from audit.models import Event
from gateway.ledger import transitions
from gateway.models import Call, DeadLetter
from gateway.services import dead_letters, kill_switches
from permissions import services as permissions
from permissions.models import Grant, Session
from reach_project.admin import call_search
from reach_project.admin.calls import CallAdmin
from reach_project.admin.display import url
from registry import staff
from registry.models import Connector
from tests.approvals.conftest import refund
from tests.approvals.test_dead_letters import act, unknown
from tests.harness import work
from tests.reach_project.admin.conftest import browse, cells

IBAN = "DE89370400440532013000"
SAID = f"Account is frozen <img src=x> {IBAN}"


def links(client, target):
    page = client.get(target)
    assert page.status_code == 200, target
    return {unescape(each) for each in re.findall(r'<a [^>]*href="(/admin/[^"]+)"', page.text)}


def listed(client, **query):
    return [str(call.pk) for call in client.get(url(Call, **query)).context["cl"].result_list]


@pytest.fixture
def payment(company, agent, erp, ben):
    """The id of an approved payment that the system refused."""
    held = refund(agent)
    erp.script.append((400, {"message": SAID}))
    company.approve(held, ben)
    work()
    return held["id"]


def test_every_page_of_a_resubmitted_payment_leads_to_the_others(agent, ana, payment):
    new = dead_letters.resubmit(payment, by=ana.person).id
    pages = {url(model(pk=payment)) for model in (Call, Approval, DeadLetter)} | {url(Event, "timeline", call=payment)}
    around = {url(Call(pk=new)), url(Grant.objects.get()), url(Session(pk=agent.session_id))}
    event = Event.objects.get(call_id=payment, type="call.finished")
    for page in (*pages, url(event)):
        assert (pages - {page}) | around <= links(ana, page), page
    assert url(Call(pk=payment)) in links(ana, url(Approval(pk=new))) & links(ana, url(Grant.objects.get()))
    assert url(Call, q=agent.session_id) in links(ana, url(Session(pk=agent.session_id)))


def test_a_link_is_shown_only_to_someone_who_may_open_it(company, agent, ben, payment):
    new = dead_letters.resubmit(payment, by="operator").id
    olga, rita = company.staff("olga"), company.staff("rita", "revealers")
    staff.name("own_connector", Connector.objects.get(), [olga], by="operator")
    event = Event.objects.get(call_id=payment, type="call.resubmitted")
    for person, page, onward in [
        (ben, url(Approval(pk=payment)), url(Approval(pk=new))),
        (olga, url(Call(pk=payment)), url(Call(pk=new))),
        (rita, url(event), url(Event, "timeline", call=new)),
    ]:
        client = browse(person)
        found = {each for each in links(client, page) if "/change/" in each or "timeline" in each}
        assert onward in found
        assert {client.get(each).status_code for each in found} == {200}, person
    assert "Agents with the role" not in browse(olga).get(url(Call(pk=payment))).text


def test_an_event_shows_its_grant_as_it_was_and_a_revoked_grant_keeps_its_page(company, erp, ana, ben):
    client = company.agent("erp.refund", approve_when="params.body.amount > 111")
    grant = Grant.objects.get()
    held = refund(client)
    permissions.save_grant(grant.role, ["erp.refund"], {"when": "params.body.amount < 222"}, grant=grant, by="operator")
    company.approve(held, ben)
    work()
    allowed = client.call("erp.refund", {"body": {"amount": 5}})

    def terms(call):
        ((_grant, text),) = ana.get(url(Event.objects.filter(call_id=call["id"]).last())).context["grants"]
        return text

    assert client.poll(held)["status"] == "refused"
    assert "111" in terms(held) and "222" not in terms(held) and "changed since" in terms(held)
    assert "222" in terms(allowed) and "since" not in terms(allowed)
    permissions.revoke([grant], by=ana.person)
    assert "111" in terms(held) and "222" in terms(allowed) and "revoked since" in terms(allowed)

    detail = ana.get(url(grant)).context["detail"]
    assert "222" in dict(detail.properties)["Its last terms"] and dict(detail.properties)["Revoked by"] == "staff:ana"
    calls, history = map(cells, detail.tables)
    assert len(calls) == 2 and not detail.buttons
    assert [("111" in row[2], "222" in row[2]) for row in history] == [(False, False), (False, True), (True, False)]
    missing = [url(grant, "edit"), url(Grant(pk=grant.pk + 1)), url(Grant(pk="x")), url(Grant(pk="9" * 30))]
    assert {ana.get(each).status_code for each in missing} == {404}
    assert browse(ben).get(url(grant)).status_code == 403


def test_the_list_has_calls_that_were_refused_on_arrival(agent, ana, monkeypatch):
    calls = [agent.call("erp.getFile", {"name": "a"}), refund(agent), agent.call("erp.getFile", {"name": "b"})]
    first, held, last = (call["id"] for call in calls)
    assert listed(ana) == [last, held, first]
    assert listed(ana, status="refused") == listed(ana, status="refused", agent=agent.agent.pk) == [last, first]
    assert listed(ana, status="pending_approval") == [held]
    assert listed(ana, agent="x") == listed(ana, connector="other") == []
    assert calls[0]["error"]["message"] in unescape(ana.get(url(Call(pk=first))).text)
    monkeypatch.setattr(CallAdmin, "list_per_page", 2)
    assert (listed(ana), listed(ana, p=2)) == ([last, held], [first])


def test_one_box_takes_any_id_whole_or_shortened(agent, ana):
    held, refused = refund(agent), agent.call("erp.getFile", {"name": "a"})
    refund(agent.session(), 5)
    for call in (held, refused):
        for typed in (call["id"], f" {call['id'].upper()} ", call["id"][:23] + "…", call["trace_id"]):
            assert listed(ana, q=typed) == [call["id"]], typed
        assert call["id"] in listed(ana, q=call["id"][:8])
    assert listed(ana, q=agent.session_id[:8]) == [refused["id"], held["id"]]
    grant, event = Grant.objects.get(), Event.objects.last()
    others = {
        agent.session_id[:8]: Session(pk=agent.session_id),
        held["id"]: Approval(pk=held["id"]),
        str(grant): grant,
        event.pk: event,
    }
    for typed, row in others.items():
        assert url(row) in links(ana, url(Call, q=typed)), typed
    assert listed(ana, q="<b>'%") == listed(ana, q="f" * 40) == listed(ana, q=" ") == []


def test_approvers_and_revealers_search_from_home_and_find_only_what_they_may_open(company, agent, ben, monkeypatch):
    held, refused = refund(agent), agent.call("erp.getFile", {"name": "a"})
    rita, olga = company.staff("rita", "revealers"), company.staff("olga")

    def found(person, typed):
        client = browse(person)
        assert client.get("/admin/").context["search_url"] == "/admin/"
        targets = [link.url for link in client.get("/admin/", {"q": typed}).context["found"].links]
        assert all(client.get(each).status_code == 200 for each in targets)
        return targets

    assert found(ben, held["id"][:8]) == [url(Approval(pk=held["id"]))]
    assert found(rita, refused["id"]) == [url(Event, "timeline", call=refused["id"])]
    assert found(rita, agent.session_id[:8]) == [url(Event, "timeline", session=agent.session_id)]
    assert found(rita, held["trace_id"]) == [url(Event, "timeline", trace=held["trace_id"])]
    assert found(ben, refused["id"]) == found(ben, "1") == found(olga, held["id"]) == found(rita, "\0<b>") == []

    monkeypatch.setattr(call_search, "MOST_OTHERS", 0)
    cut = ["More ids begin like this" in browse(each).get("/admin/", {"q": held["id"]}).text for each in (ben, olga)]
    assert cut == [True, False]


def test_an_owner_finds_only_the_refusals_of_their_own_agent(company, agent):
    earlier = company.agent(name="other")
    before = earlier.call("erp.getOrder", {"id": 1})
    kill_switches.delete_agent(earlier.agent, by="operator")
    other, olga = company.agent(name="other"), company.staff("olga")
    staff.name("own_agent", other.agent, [olga], by="operator")
    own, foreign = other.call("erp.getOrder", {"id": 1}), agent.call("erp.getFile", {"name": "a"})
    client = browse(olga)
    assert listed(client) == [own["id"]] and listed(client, q=foreign["id"]) == []
    assert [client.get(url(Call(pk=call["id"]))).status_code for call in (own, foreign, before)] == [200, 404, 404]


def test_a_dead_letter_and_its_list_say_what_the_system_said_masked(ana, ben, payment):
    pages = [ana.get(each).text for each in (url(DeadLetter), url(DeadLetter(pk=payment)), url(Call(pk=payment)))]
    for page in (*pages, browse(ben).get(url(Approval(pk=payment))).text):
        assert "Account is frozen &lt;img src=x&gt; [account]" in page and IBAN not in page


def test_a_systems_words_give_away_no_amount(company, agent, erp, ana, ben):
    held = refund(agent, 4321)
    erp.script.append((400, {"message": "Cannot pay 4,321.00, only 1,065.20. Rule 7 of API 2.10.1"}))
    company.approve(held, ben)
    work()
    for target in (url(DeadLetter(pk=held["id"])), url(Event, "timeline", call=held["id"])):
        assert "Cannot pay [amount], only [amount]. Rule 7 of API 2.10.1" in ana.get(target).text


def test_a_settled_letter_says_who_settled_it_and_their_note(agent, erp, ana):
    call = unknown(agent, erp)
    act(ana.person, call, "succeeded", note=f"The statement of {IBAN} has it.")
    page = ana.get(url(DeadLetter(pk=call["id"]))).text
    assert "Settled by staff:ana" in page and "The statement of [account] has it." in page


def test_an_approval_whose_payment_failed_is_not_green_even_once_the_call_is_gone(ana, payment, monkeypatch):
    def assert_failed():
        for target in (url(Approval, show="closed"), url(Approval(pk=payment))):
            page = ana.get(target).text
            assert re.search(r'data-tone="failed">\s*(failed|<p><strong>\s*Approved)', page)
            assert not re.search(r'data-tone="approved">\s*(approved|<p>)', page)

    assert_failed()
    dead_letters.discard(payment, by="operator")
    monkeypatch.setattr(transitions, "KEEP", timedelta(0))
    transitions.purge()
    assert not Call.objects.exists()
    assert_failed()
    assert listed(ana, q=payment) == [payment] and "Account is frozen" in ana.get(url(Call(pk=payment))).text
