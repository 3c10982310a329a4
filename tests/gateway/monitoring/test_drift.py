import copy
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.utils import timezone

from approvals.models import Notification
from gateway import tasks
from gateway.monitoring import drift
from reach_project.admin.display import url
from registry import lifecycle, services, staff
from registry.adapters.base import BadConfig
from registry.models import Connector, Epoch, Patrol, Tool
from tests.gateway.monitoring.changing import SHOP, decide, renamed, serve, tool
from tests.harness import at_once, events
from tests.reach_project.admin.conftest import browse
from tests.reach_project.commands import reach

PROBE = {"probe": {"tool": "getOrder", "params": {"id": 7}}}


@pytest.fixture
def ana(company):
    return browse(company.staff("ana", "security"))


def an_hour_later():
    Patrol.objects.update(checked_at=timezone.now() - timedelta(hours=1))
    tasks.check_drift()


def stopped():
    return list(Tool.objects.exclude(drift="").values_list("name", flat=True))


def test_a_renamed_field_is_found_by_the_patrol_shown_as_a_difference_and_mended_by_a_reimport(company, system, ana):
    serve(system)
    erp = company.connector("erp", system.url, SHOP, PROBE, openapi_path="/openapi.json")
    staff.name("own_connector", erp, [company.staff("olga")], by="operator")
    agent = company.agent("erp.getOrder", "erp.listOrders")
    tasks.check_drift()
    tasks.check_drift()
    assert [seen.path for seen in system.seen] == ["/openapi.json", "/orders/7"] and not Notification.objects.exists()

    serve(system, renamed("total", "sum"), {"id": 7, "sum": 5})
    an_hour_later()
    epoch = Epoch.objects.get().value
    an_hour_later()
    assert sorted(note.person.username for note in Notification.objects.all()) == ["ana", "olga"]
    assert Epoch.objects.get().value == epoch
    assert (agent.call("erp.getOrder", {"id": 7}).code, agent.call("erp.listOrders").code) == ("unavailable", None)
    assert "1 tool of erp has drifted" in ana.get("/admin/").text
    for target in (url(erp), url(tool("getOrder")), url(erp, "reimport")):
        page = ana.get(target).text
        assert "result total" in page and "removed, or renamed to sum" in page and "missing from the probe" in page

    assert "1 changed, 0 removed, 0 waiting" in decide(ana, url(erp, "reimport")).text
    assert agent.call("erp.getOrder", {"id": 7}, schema_version=2)["result"] == {"id": 7, "sum": 5}
    assert "matches its tools" in ana.post(url(erp, "check"), follow=True).text


def test_a_reimport_applies_no_breaking_change_that_nobody_saw(company, system, ana):
    erp = company.connector("erp", system.url, SHOP, openapi_path="/openapi.json")
    serve(system, renamed("total", "sum"))
    drift.check(erp)
    serve(system, renamed("total", "cents"))
    assert "1 waiting" in decide(ana, url(erp, "reimport")).text
    assert stopped() == ["erp.getOrder"] and tool("getOrder").version.number == 1
    with pytest.raises(CommandError, match="take no calls"):
        reach("connector", "check", "erp")
    assert "renamed to cents" in reach("connector", "reimport", "erp", "--accept-breaking").out
    assert stopped() == [] and "matches" in reach("connector", "check", "erp").err


def test_a_reimport_mends_a_tool_whose_version_was_declined(company, system, ana):
    serve(system)
    erp = company.connector("erp", system.url, SHOP, openapi_path="/openapi.json")
    serve(system, renamed("total", "sum"))
    drift.reimport(erp, by="operator")
    lifecycle.decline(Tool.objects.all(), by="operator")
    an_hour_later()
    assert stopped() == ["erp.getOrder"]
    decide(ana, url(erp, "reimport"))
    assert stopped() == [] and "sum" in tool("getOrder").version.spec


def test_only_a_breaking_difference_stops_a_tool_and_an_outage_changes_nothing(company, system, ana):
    erp, wider = company.connector("erp", system.url, SHOP, PROBE, openapi_path="/openapi.json"), copy.deepcopy(SHOP)
    wider["paths"]["/orders"]["get"]["parameters"].append({"name": "q", "in": "query"})
    serve(system, wider)
    an_hour_later()
    assert stopped() == [] and "parameter q" in ana.get(url(erp)).text
    for document, expected in ((SHOP, []), (renamed("late", "overdue"), ["erp.listOrders"])):
        serve(system, document)
        an_hour_later()
        told, system.reply = Notification.objects.count(), lambda seen: (503, {})
        an_hour_later()
        assert (stopped(), Notification.objects.count()) == (expected, told)
    serve(system)
    an_hour_later()
    assert stopped() == [] and len(events("connector.mended")) == 1


def test_a_probe_is_recorded_before_it_leaves_and_its_result_is_kept_nowhere(company, system, ana, superuser_sql):
    def reply(seen):
        recorded.extend(at_once(lambda: [str(event["call_id"]) for event in events("connector.probed")]))
        return {"id": "Kim Private", "total": 1, "kim-the-key": 2}

    erp, recorded, system.reply = company.connector("erp", system.url, SHOP, PROBE), [], reply
    page = ana.post(url(erp, "check"), follow=True).text
    assert recorded == [[system.seen[0].headers["X-Reach-Call-Id"]]]
    assert tool("getOrder").drift == "result id: of another type in the probe's result"
    stored = [superuser_sql(f"TABLE {name}") for name in ("audit_event", "registry_patrol", "approvals_notification")]
    assert "Kim Private" not in f"{page}{stored}" and "kim-the-key" not in f"{page}{stored}"
    assert superuser_sql("TABLE audit_original") == []


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"probe": {"tool": "cancelOrder", "params": {"id": 7}}}, "is not a read"),
        ({"probe": {"tool": "getOrder"}}, "parameter id is not valid"),
        ({"probe": {"tool": "getOrdr"}}, "not one of its tools"),
        (PROBE | {"mode": "shadow"}, "Nothing is sent"),
        ({}, "nothing to compare"),
    ],
)
def test_a_check_that_cannot_be_made_sends_nothing_and_says_why(company, system, ana, given, words):
    erp = company.connector("erp", system.url, SHOP, given)
    an_hour_later()
    assert words in ana.post(url(erp, "check"), follow=True).text
    assert system.seen == [] and Notification.objects.count() <= 1


def test_the_document_comes_from_the_connectors_own_host_and_secrets_stay_under_its_base_url(
    company, system, monkeypatch
):
    def connect(path):
        auth = {"type": "bearer", "secret": "token"}
        return company.connector("erp", f"{system.url}/api", SHOP, auth=auth, openapi_path=path)

    monkeypatch.setenv("REACH_SECRET_ERP__TOKEN", "the-token")
    system.reply = lambda seen: SHOP
    for path in ("/api/doc.json", "/apiary/doc?format=yaml"):
        assert drift.check(connect(path)).problems == []
    assert [seen.headers["Authorization"] for seen in system.seen] == ["Bearer the-token", None]
    for path in (f"{system.url}/doc", f"/{system.url[6:]}/doc", "/api/../doc", "/api/%2e%2e/doc"):
        with pytest.raises(BadConfig, match="own host"):
            connect(path)
    system.script += [(302, {}, {"Location": "/else"}), SHOP | {"paths": {"/a": {"$ref": "a.json"}}}, b"<html>"]
    for words in ("redirect", "must be one file", "not a Swagger"):
        assert words in drift.check(Connector.objects.get()).problems[0]
    assert stopped() == [] and len(system.seen) == 5


def test_a_database_is_described_live_and_a_column_that_staff_hide_goes_at_once(company, settings, tmp_path):
    def run(statement):
        with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
            database.executescript(statement)

    def connect(**table):
        config = {"url": f"sqlite:///{tmp_path}/shop.db", "tables": {"orders": table}}
        return services.save_connector("erp", "sql", config, {}, by="staff:ana")[0]

    settings.REACH_FILE_ROOTS = [str(tmp_path)]
    run("CREATE TABLE orders (id INTEGER PRIMARY KEY, total INT, cost INT); INSERT INTO orders VALUES (1, 5, 3)")
    connect()
    agent, erp = company.agent("erp.orders_select"), connect(hide=["cost"])
    assert agent.call("erp.orders_select")["result"]["rows"] == [{"id": 1, "total": 5}]
    with pytest.raises(BadConfig, match="would ignore them"):
        lifecycle.restore(tool("orders_select").versions.get(number=1), by="staff:ana")

    run("ALTER TABLE orders ADD note TEXT")
    drift.check(erp)
    assert stopped() == [] and drift.findings(erp)
    run("ALTER TABLE orders RENAME total TO amount")
    drift.check(erp)
    assert agent.call("erp.orders_select").code == "unavailable"
    drift.reimport(erp, shown=drift.stamp(drift.findings(erp)), by="staff:ana")
    assert agent.call("erp.orders_select")["result"]["rows"] == [{"id": 1, "amount": 5, "note": None}]
