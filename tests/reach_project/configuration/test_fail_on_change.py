from registry import services
from registry.models import Agent
from tests.harness import Client
from tests.reach_project.commands import apply, status


def test_the_build_fails_only_if_a_real_calls_decision_may_change(web, system, tmp_path):
    def file(rules):
        return f"""
connectors: {{erp: {{openapi: erp.json, base_url: "{system.url}"}}}}
roles: {{support: {{grants: [{{tools: [erp.getOrder], {rules}}}]}}}}
agents: {{helpdesk: {{roles: [support]}}}}
"""

    def what_if(rules, *options):
        (tmp_path / "reach.yaml").write_text(file(rules))
        return status("apply", tmp_path / "reach.yaml", *options, "--fail-on-change")

    apply(tmp_path, file("when: params.id < 10"))
    agent = Agent.objects.get()
    client = Client(web, agent, services.issue_client_secret(agent, by="operator"))
    assert client.call("erp.getOrder", {"id": 7})["status"] == "succeeded"

    assert what_if("when: params.id < 10", "--what-if")[0] == what_if("when: params.id < 8", "--what-if")[0] == 0
    code, out = what_if("when: params.id < 5", "--what-if")
    assert code == 1 and "allowed -> refused" in out
    assert what_if("budget: {max: 5, every: 1d}", "--what-if")[0] == 3
    assert what_if("when: params.id < 5")[0] == 2
    assert client.call("erp.getOrder", {"id": 9})["status"] == "succeeded"
