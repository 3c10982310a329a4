import json
import logging
import math
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml
from django.db.models.functions import Now
from prometheus_client.parser import text_string_to_metric_families

from approvals import services as approvals
from audit import chain
from gateway import tasks
from gateway.calls import execution
from gateway.models import Call, Circuit
from gateway.telemetry import counters
from gateway.telemetry.models import Tally
from reach_project.conf.logs import JSONFormatter
from tests.harness import Web, eventually, work
from tests.needs import require
from tests.system import CLOSE

DEPLOY = Path(__file__).parents[3] / "deploy"
TOKEN = "scrape-me"
ORDER = {"id": 1}


def scrape(web):
    """A function that sums the samples with a name and these labels."""
    response = web.http.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"})
    assert response.status_code == 200, response.text
    samples = [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]

    def total(name, **labels):
        return sum(one.value for one in samples if one.name == f"reach_{name}" and labels.items() <= one.labels.items())

    total.text = response.text
    return total


@pytest.fixture
def agent(web, company, system, settings, monkeypatch):
    settings.REACH_METRICS_TOKEN = TOKEN
    monkeypatch.setattr(execution, "FIRST_PAUSE", 0.001)
    scrape(web)  # Takes from the shared web process what earlier tests have counted.
    Tally.objects.all().delete()
    company.connector("erp", system.url, settings={"limits": {"concurrency": 8}})
    return company.agent(
        "erp.getOrder", "erp.updateOrder", "erp.cancelOrder", session={"user": "ana", "tenant": "north"}
    )


def test_metrics_are_closed_without_their_own_token(web, agent, settings):
    for header in (b"", b"Bearer", b"Bearer \xe9", f"Basic {TOKEN}", f"Bearer {agent.token}"):
        assert web.http.get("/metrics", headers={"Authorization": header}).status_code == 401
    settings.REACH_METRICS_TOKEN = ""
    closed = web.http.get("/metrics", headers={"Authorization": "Bearer"})
    assert closed.status_code == 401 and "Set REACH_METRICS_TOKEN" in closed.text


def test_counts_add_up_across_nodes_and_workers_and_outlive_them(web, agent):
    other = Web()
    try:
        agent.call("erp.getOrder", ORDER)
        agent.session(other).call("erp.getOrder", ORDER)
        agent.call("erp.getOrder", ORDER, mode="async")
        queued = scrape(web)
        assert queued("queued_calls") == 1 and 0 < queued("queue_age_seconds") < 60
        work()
    finally:
        other.stop()
    total = scrape(web)
    assert total("calls_total", connector="erp", status="succeeded") == total("upstream_seconds_count") == 3
    assert (total("answers_total"), total("answers_total", status="queued"), total("queued_calls")) == (3, 1, 0)


def test_counts_wait_out_a_database_outage(web, agent, cluster):
    agent.call("erp.getOrder", ORDER)
    with cluster.stopped():
        assert web.http.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 503
    assert scrape(web)("calls_total") == 1


def test_no_label_holds_what_an_agent_chose(web, agent):
    agent.call("madeup.tool")
    agent.call("erp.madeup")
    total = scrape(web)
    assert total("answers_total", connector="", code="not_granted") == 2
    assert not re.search(r'madeup|"ana"|north', total.text)


def test_retries_cache_hits_and_guards_are_told_apart(web, company, system, agent):
    company.tool("erp.getOrder", cache="1m")
    system.script = [(503, {})]
    assert [agent.call("erp.getOrder", ORDER)["status"] for _ in range(2)] == ["succeeded"] * 2
    Circuit.objects.update(open_until="2999-01-01T00:00Z", degraded=True)
    total = scrape(web)
    assert [total(name) for name in ("retried_calls_total", "cache_hits_total", "calls_total")] == [1, 1, 1]
    assert [total(name) for name in ("breaker_state", "degraded", "concurrency_limit")] == [2, 1, 8]
    assert total("unsealed_events") > 0 and total("unsealed_age_seconds") > 0


def test_calls_that_end_away_from_the_pipeline_are_counted_once(web, agent, ben, caplog):
    lost, late, dropped = (agent.call("erp.updateOrder", {"id": n, "body": {}}, mode="async") for n in (1, 2, 3))
    Call.objects.filter(pk=lost["id"]).update(status="running", lease_until=Now())
    Call.objects.filter(pk=late["id"]).update(start_by=Now())
    agent.cancel(dropped)
    held = agent.call("erp.cancelOrder", ORDER)
    assert scrape(web)("open_approvals") == 1
    approvals.reject(held["id"], by=ben, comment="No.")
    agent.call("erp.getOrder", ORDER)
    agent.call("erp.getOrder", {})
    tasks.sweep()
    chain.seal()
    tasks.count_endings()
    tasks.count_endings()

    total = scrape(web)
    for status in ("unknown", "expired", "cancelled", "rejected", "succeeded"):
        assert total("calls_total", connector="erp", status=status) == 1, status
    assert (total("calls_total"), total("dead_letters"), total("unsealed_events")) == (5, 1, 0)
    assert [record.call_id for record in caplog.records if hasattr(record, "call_id")] == [lost["id"]]


def test_old_steps_are_pruned_and_totals_stay(committed_db):
    counters.add({("old", "retried"): 1})
    Tally.objects.exclude(step=0).update(start=1_000_000)
    counters.add({("new", "retried"): 1})
    tasks.purge()
    assert list(Tally.objects.filter(system="old").values_list("step", flat=True)) == [0]
    assert Tally.objects.filter(system="new").count() == 4


def test_a_failed_call_logs_one_json_line_with_its_ids_and_no_value(agent, system, caplog):
    system.script = [CLOSE]
    call = agent.call("erp.updateOrder", {"id": 5, "body": {"note": "private"}})
    (line,) = [JSONFormatter().format(record) for record in caplog.records if record.name.startswith("gateway")]
    expected = {"level": "WARNING", "call_id": call["id"], "trace_id": call["trace_id"], "status": "unknown"}
    assert expected.items() <= json.loads(line).items() and "private" not in line


def test_an_exception_is_one_json_line_without_its_text_or_a_librarys_extras():
    error = ValueError("private")
    record = logging.LogRecord(
        "lib", logging.ERROR, "", 0, "a\nb %s https://u:private@x", (error,), (None, error, None)
    )
    record.code = "private"
    line = JSONFormatter().format(record)
    assert "\n" not in line and "private" not in line
    assert json.loads(line)["exception"] == "builtins.ValueError"


@pytest.mark.slow
def test_prometheus_scrapes_the_gateway_accepts_the_rules_and_answers_every_dashboard_query(
    web, agent, system, tmp_path
):
    folder = shutil.copytree(DEPLOY / "prometheus", tmp_path / "prometheus")
    (folder / "metrics-token").write_text(TOKEN)
    config = yaml.safe_load((folder / "prometheus.yml").read_text())
    target = web.url.removeprefix("http://")
    config["scrape_configs"][0] |= {
        "scheme": "http",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [target]}],
    }
    (folder / "local.yml").write_text(yaml.safe_dump(config))
    options = ["--config.file=local.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
    panels = json.loads((DEPLOY / "grafana/agent-reach.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([require("prometheus"), *options], cwd=folder, stderr=log) as process,
        httpx.Client(trust_env=False) as http,
    ):
        try:
            for command in ("check config prometheus.yml", "test rules rules.test.yml", "check metrics"):
                line = [require("promtool"), *command.split()]
                done = subprocess.run(line, cwd=folder, input=scrape(web).text, capture_output=True, text=True)
                assert done.returncode == 0, done.stdout + done.stderr
            listening = r"Listening on.*(127\.0\.0\.1:[1-9]\d*)"
            url = "http://" + eventually(lambda: re.search(listening, (folder / "log").read_text()), 60)[1]
            eventually(lambda: http.get(f"{url}/-/ready").is_success, 60)

            def ask(query):
                query = query.replace("$__rate_interval", "1m").replace("$connector", ".*")
                found = http.get(f"{url}/api/v1/query", params={"query": query}).json()["data"]["result"]
                return [value for row in found if math.isfinite(value := float(row["value"][1]))]

            eventually(lambda: ask("up == 1"), 60)
            system.script = [(503, {}), {}, (404, {}), {}, CLOSE]
            for _ in range(3):
                agent.call("erp.getOrder", ORDER)
            agent.call("erp.updateOrder", {"id": 1, "body": {}})
            eventually(lambda: ask("sum(reach_calls_total) == 4"), 30)

            assert len(queries) > 20 and [query for query in queries if not ask(query)] == []
            (success,) = (panel["targets"][0]["expr"] for panel in panels if panel["title"] == "Success")
            assert 0.5 < ask(success)[0] < 1
            rules = yaml.safe_load((folder / "rules.yml").read_text())["groups"][0]["rules"]
            for name in {name for rule in rules for name in re.findall(r"reach_\w+", rule["expr"])}:
                assert ask(name), name
        finally:
            process.kill()
