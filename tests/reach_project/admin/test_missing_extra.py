from registry.models import Connector
from tests.approvals.conftest import read


def test_a_connector_whose_adapter_is_not_installed_breaks_nothing_else(company, erp, system):
    company.connector("old", system.url)
    agent, sam = company.agent("erp.getOrder", "old.getOrder"), company.staff("sam", "security")
    Connector.objects.filter(name="old").update(type="telex")
    page = f"/admin/registry/connector/{Connector.objects.get(name='old').pk}"

    read(sam, "/admin/")
    assert "not installed" in read(sam, "/admin/registry/connector/")
    assert all("no connector type" in read(sam, f"{page}/{part}/") for part in ("change", "edit"))
    assert "erp.getOrder" in agent.tools()
    assert "no connector type" in agent.call("old.getOrder", {"id": 1})["error"]["message"]
    assert (agent.call("erp.getOrder", {"id": 1}).http, len(system.seen)) == (200, 1)
