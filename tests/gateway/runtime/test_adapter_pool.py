import gc
import weakref

from gateway.services import kill_switches
from registry.models import Connector
from tests.harness import eventually


def test_a_deleted_connectors_adapter_and_secrets_leave_memory(company, erp):
    company.connector("old", erp.url)
    agent = company.agent("erp.getOrder", "old.getOrder")
    assert agent.call("old.getOrder", {"id": 1}).http == 200
    adapter = company.web.handler.gateway.adapters._pooled["old"].adapter
    kept = [weakref.ref(adapter), weakref.ref(adapter.secrets)]
    del adapter

    kill_switches.delete_connector(Connector.objects.get(name="old"), by="operator")
    assert agent.call("erp.getOrder", {"id": 1}).http == 200

    eventually(lambda: gc.collect() >= 0 and all(reference() is None for reference in kept), seconds=3)
