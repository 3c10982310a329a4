import pytest
from django.db.models.functions import Now
from django.test import Client
from guardian.shortcuts import assign_perm

from gateway.models import Circuit
from gateway.telemetry import counters, history
from reach_project.admin import charts
from registry.models import Tool
from tests.harness import work

ERP = {"answers:succeeded:": 200, "calls:succeeded:": 190, "calls:failed:upstream_rejected": 6}
ERP |= {"calls:failed:timeout": 4, "retried": 10, "took:0.1": 100, "took:0.5": 96, "took:2": 4}


@pytest.fixture
def connectors(company):
    return {name: company.connector(name, "https://system.invalid") for name in ("orders", "payroll")}


def home(person, **query):
    client = Client()
    client.force_login(person)
    response = client.get("/admin/", query)
    assert response.status_code == 200
    return response


@pytest.mark.parametrize("period", counters.PERIODS)
def test_the_home_gives_each_connectors_figures_and_a_timeout_of_one_and_a_half_p99(company, connectors, period):
    counters.add({("orders", series): value for series, value in ERP.items()})
    traffic = home(company.staff("root", is_superuser=True), period=period).context["traffic"]
    busy, idle = traffic["rows"]
    assert (busy["name"], busy["volume"], busy["success"], busy["failing"]) == ("orders", "200", "98%", True)
    assert busy["more"][:2] == ["5%", "100 ms"] and busy["more"][3:] == ["1.75 s", "5 s", "2.62 s"]
    assert (idle["volume"], idle["success"]) == ("0", charts.NONE)
    assert len(traffic["charts"]) == 4 and all(all(chart.paths) for chart in traffic["charts"])


def test_no_latency_exceeds_the_slowest_call_of_any_process_or_connector(company, connectors):
    counters.add({("orders", "took:0.1"): 80, ("orders", "took:5"): 10, ("orders", "slowest"): 3.004})
    counters.add({("orders", "took:5"): 10, ("orders", "slowest"): 3.002})
    counters.add({("payroll", "took:3"): 1, ("payroll", "slowest"): 2.5})
    traffic = home(company.staff("root", is_superuser=True)).context["traffic"]
    assert {row["name"]: row["more"][3] for row in traffic["rows"]} == {"orders": "3 s", "payroll": "2.5 s"}
    assert dict(traffic["charts"][-1].figures)["P99"] == "3 s"


def test_the_latency_of_one_real_call_is_estimated_at_no_more_than_it_took(company, system):
    company.connector("timed", system.url)
    company.agent("timed.getOrder").call("timed.getOrder", {"id": 7}, mode="async")
    work()  # A worker stores its counts as it stops.
    total = history.load(["timed"], history.starts("1h"))[1].total
    assert 0 < total.quantile(1) <= total["slowest"] <= total["seconds"]


def test_an_owner_sees_the_troubles_and_traffic_of_their_own_connector_alone(company, connectors):
    counters.add({("payroll", series): value for series, value in ERP.items()})
    Circuit.objects.bulk_create([Circuit("orders", open_until=Now()), Circuit("payroll", degraded=True)])
    Tool.objects.filter(name__endswith=".refund").update(drift="amount has gone")
    owner = company.staff("olga")
    assign_perm("own_connector", owner, connectors["orders"])

    page = home(owner, connector="payroll", period="ever").text
    assert "The breaker of orders is open" in page and "1 tool of orders has drifted" in page
    assert "payroll" not in page.replace("connector=payroll", "") and "No calls in this period." in page
    assert "payroll is degraded" in home(company.staff("root", is_superuser=True)).text


def test_a_share_is_never_rounded_to_all_or_none():
    assert list(map(charts.percent, (0, 0.00001, 0.99999, 1))) == ["0%", "0.1%", "99.9%", "100%"]
