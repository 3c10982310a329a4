from datetime import timedelta

from django.contrib.auth.models import Permission
from django.db import connection
from django.test.utils import CaptureQueriesContext

from gateway.services import quality
from reach_project.admin.display import url
from registry import staff
from registry.models import Connector, Tool
from tests.harness import events, log_in
from tests.reach_project.admin.conftest import browse, cells, submit


def page_of(name, page="quality"):
    return url(Tool.objects.get(name=name), page)


def tables(person, address):
    return [cells(table) for table in person.get(address).context["detail"].tables]


def test_it_counts_bad_parameters_guessed_names_and_reasons_and_ranks_the_worst_first(company, erp, ana):
    agent = company.agent("erp.refund", "erp.getOrder")
    agent.call("erp.refund", {"body": {"order_id": "x"}}, reason="<script>Pay</script> ana@example.com")
    agent.call("erp.refund", {"body": {}}, reason="Once more")
    agent.call("erp.refund", {"body": {"amount": 1}}, reason="It went well")
    for name in ("erp.refundIt", "erp.refundIt", "crm.refund", "erp.get_order", "erp.zzz", "erp.getFile"):
        agent.call(name)

    _lacks, params, guesses, reasons = tables(ana, page_of("erp.refund"))

    assert params == [["body.amount", "2"], ["body.order_id", "1"]]
    assert guesses == [["erp.refundIt", "2", "Add as an alias"], ["crm.refund", "1", "No alias can match it."]]
    text = ana.get(page_of("erp.refund")).text
    assert len(reasons) == 2 and "&lt;script&gt;Pay" in text and "ana@example.com" not in text
    (ranking,) = tables(ana, url(Tool, "ranking"))
    assert [row[:3] for row in ranking[:2]] == [["erp.refund", "2", "3"], ["erp.getOrder", "0", "1"]]
    assert {count for row in ranking[2:] for count in row[1:3]} == {"0"}


def test_one_click_makes_a_guess_an_alias(company, erp, browser):
    agent = company.agent("erp.getOrder")
    company.tool("erp.getOrder", retries=3, aliases=["order"])
    assert agent.call("erp__get_order", {"id": 7}).http == 403
    company.staff("ana", "security")
    page = log_in(browser, company.web.url + "/admin/", "ana")
    page.click("#nav-sidebar-apps >> text=Tool quality")
    page.click("a:text-is('erp.getOrder')")
    page.click("button:text('Add as an alias')")
    page.wait_for_selector("text=get_order means erp.getOrder")

    assert agent.call("erp__get_order", {"id": 7}).http == 200 and erp.seen[0].path == "/orders/7"
    assert Tool.objects.get(name="erp.getOrder").stored_settings == {"retries": 3, "aliases": ["order", "get_order"]}
    assert events("tool.changed")[-1]["actor"] == "staff:ana"


def test_an_alias_that_is_taken_or_malformed_is_refused(erp, ana):
    for alias, cause in (("getFile", "already means erp.getFile"), ("a b\0", "use only letters, digits")):
        assert cause in ana.post(page_of("erp.getOrder", "alias"), {"alias": alias}, follow=True).text
    assert not events("tool.changed", actor="staff:ana")


def test_a_mended_description_reaches_the_agent_and_lacks_nothing(company, erp, ana):
    agent, target = company.agent("erp.cancelOrder"), page_of("erp.cancelOrder", "describe")
    lacks = tables(ana, page_of("erp.cancelOrder"))[0]
    assert [row[0] for row in lacks] == ["purpose", "inputs", "outputs", "side effects", "typical errors"]
    assert lacks[1][1].endswith(": id")
    assert submit(ana, target).status_code == 302
    assert "at most 1000" in submit(ana, target, constraints="x" * 1001).context["form"].errors["constraints"][0]
    assert not events("tool.changed", actor="staff:ana")

    words = {
        "description": "Cancels the order with this id, and returns its new state.",
        "constraints": "It fails once the order has shipped.",
        "side_effects": "The customer gets a letter.",
    }
    submit(ana, target, **words)

    assert tables(ana, page_of("erp.cancelOrder"))[0] == []
    assert all(text in agent.tools()["erp.cancelOrder"]["description"] for text in words.values())


def test_people_see_only_their_connectors_and_events_only_by_right(company, erp):
    company.connector("payroll", erp.url)
    agent = company.agent("erp.getOrder", "payroll.getOrder")
    for name in ("erp.getOrder", "payroll.getOrder", "payroll.get_order"):
        agent.call(name, reason=f"For {name}")
    owner, reader = company.staff("olga"), company.staff("rita")
    staff.name("own_connector", Connector.objects.get(name="erp"), [owner], by="operator")
    reader.user_permissions.set(Permission.objects.filter(codename__in=["view_tool", "view_connector"]))
    owner, reader = browse(owner), browse(reader)

    assert "For erp.getOrder" in owner.get(page_of("erp.getOrder")).text
    assert not any("payroll" in owner.get(each).text for each in (page_of("erp.getOrder"), url(Tool, "ranking")))
    assert owner.get(page_of("payroll.getOrder")).status_code == 404
    assert len(tables(reader, page_of("erp.getOrder"))) == 1
    assert {row[1] for row in tables(reader, url(Tool, "ranking"))[0]} == {"–"}


def test_what_it_reads_is_bounded_and_its_queries_do_not_grow(company, erp, ana, monkeypatch):
    agent, pages = company.agent("erp.getOrder"), [page_of("erp.getOrder"), url(Tool, "ranking")]

    def queries():
        with CaptureQueriesContext(connection) as made:
            assert [ana.get(page).status_code for page in pages] == [200, 200]
        return len(made)

    queries()
    few = queries()
    company.connector("big", erp.url, operations={f"t{n}": {"method": "GET", "path": f"/t{n}"} for n in range(60)})
    for number in range(4):
        agent.call("erp.getOrder")
        agent.call(f"erp.getOrder{number}")
    assert queries() == few and len(tables(ana, pages[1])[0]) == 50

    monkeypatch.setattr(quality, "MOST_REFUSALS", 3)
    assert tables(ana, pages[0])[1] == [["id", "3"]] and "The counts are too low" in ana.get(pages[0]).text
    monkeypatch.setattr(quality, "PERIOD", timedelta(0))
    assert tables(ana, pages[0])[1:] == [[], [], []]
