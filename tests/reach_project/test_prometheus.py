"""A real service that we did not write, configured with the real commands."""

import re
import subprocess

import httpx
import pytest

from registry.models import Agent
from tests.harness import Client, eventually
from tests.needs import require
from tests.reach_project.commands import apply, reach

DECLARED = {
    "query": {"path": "/query", "parameters": {"query": {"type": "string", "required": True}}},
    "get-status-buildinfo": {"path": "/status/buildinfo"},
}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "config.yml").write_text("scrape_configs: []\n")
    options = ["--config.file=config.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([require("prometheus"), *options], cwd=folder, stderr=log) as process,
    ):
        try:
            bound = eventually(
                lambda: re.search(r"Listening on.*(127\.0\.0\.1:[1-9]\d*)", (folder / "log").read_text()), 60
            )
            eventually(lambda: httpx.get(f"http://{bound[1]}/-/ready", trust_env=False).is_success, 60)
            yield f"http://{bound[1]}/api/v1"
        finally:
            process.kill()


@pytest.mark.parametrize("source", ["its own document", "operations declared by hand"])
def test_prometheus_answers_through_the_gateway(web, prometheus, tmp_path, request, source):
    connector = {"base_url": prometheus, "timeout": "30s"}
    if source == "its own document":
        connector["openapi"] = str(request.getfixturevalue("corpus") / "openapi/prometheus.yaml")
    else:
        connector["operations"] = DECLARED
    roles = {"reader": {"grants": [{"tools": [f"metrics.{name}" for name in DECLARED]}]}}
    apply(tmp_path, {"connectors": {"metrics": connector}, "roles": roles, "agents": {"sre": {"roles": ["reader"]}}})
    agent = Client(web, Agent.objects.get(), reach("agent", "secret", "sre").out.strip())

    assert agent.call("metrics.query", {"query": "vector(40) + 2"})["result"]["data"]["result"][0]["value"][1] == "42"
    assert agent.call("metrics.get-status-buildinfo")["result"]["data"]["goVersion"].startswith("go")
    wrong = agent.call("metrics.query", {"query": "sum("})
    assert (wrong.http, wrong.code) == (424, "upstream_rejected") and "parse error" in str(wrong["error"])
