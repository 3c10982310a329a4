from reach_project.admin.display import url
from registry.models import Tool
from tests.reach_project.admin.conftest import submit


def test_an_open_breaker_is_shown_and_a_reset_lets_calls_through(company, system, ana):
    erp = company.connector("erp", system.url, settings={"breaker": {"failures": 1}})
    agent = company.agent("erp.getOrder")
    system.script.append((500, {}))
    assert [agent.call("erp.getOrder", {"id": 1}, retries=0).http for _ in range(2)] == [502, 503]
    assert "open until" in ana.get(url(erp)).text
    assert url(erp, "reset") not in ana.post(url(erp, "reset"), follow=True).text
    assert agent.call("erp.getOrder", {"id": 1}).http == 200


def test_each_environment_has_its_own_secret_and_routing_has_a_history(company, system, ana):
    auth = {"type": "bearer", "secret": "token"}
    company.connector("erp", system.url, auth=auth)
    test = {"test": {"base_url": f"{system.url}/test", "auth": auth}}
    erp = company.connector("erp", system.url, settings={"environments": test, "timeout": "77s"}, auth=auth)
    page = ana.get(url(erp, "secrets")).text
    assert "token (test)" in page and f"{system.url}/test" in page
    submit(ana, url(erp, "secrets"), **{"secret-test__token": "for-test"})

    company.agent("erp.getOrder", settings={"environment": "test"}).call("erp.getOrder", {"id": 1})
    assert [(seen.path, seen.headers["Authorization"]) for seen in system.seen] == [
        ("/test/orders/1", "Bearer for-test")
    ]
    history = ana.get(url(erp, "routing"))
    what = [row[2] for row in history.context["detail"].tables[0].rows]
    assert what == ["Secret test__token", "Environment test", "Base URL", "Auth"] and "for-test" not in history.text


def test_a_tool_is_retired_in_steps_beside_its_remaining_traffic(company, erp, ana):
    agent, target = company.agent("erp.getOrder"), url(Tool.objects.get(name="erp.getOrder"), "retire")
    assert "no other tool" in submit(ana, target, lifecycle="deprecated", successor="erp.getOrdr").text
    submit(ana, target, lifecycle="closing", successor="erp.listOrders")
    assert [each.call("erp.getOrder", {"id": 1}).http for each in (agent, agent, agent.session())] == [200, 200, 403]
    assert ana.get(target).context["tables"][0].rows[0][:4] == ["helpdesk", "2", "2", "1"]
    submit(ana, target, lifecycle="retired", successor="erp.listOrders")
    assert "Use erp.listOrders instead" in agent.call("erp.getOrder", {"id": 1})["error"]["message"]
