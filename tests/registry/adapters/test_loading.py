"""Connector types: one whose extra is missing, and making each from reach.yaml and the admin."""

import shutil
import sys

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError

from reach_project.admin.display import url
from registry import adapters
from registry.adapters.base import BadConfig
from registry.models import Connector, Tool
from tests.reach_project.admin.conftest import browse
from tests.reach_project.commands import apply, reach
from tests.registry.adapters.soap.conftest import CRM

FILE = """
connectors:
  crm:
    type: soap
    wsdl: crm/crm.wsdl
    base_url: http://127.0.0.1:9/soap
    wsse: {username: reach, secret: password}
    soap_headers: {Auth: {Key: {secret: key}, Branch: 7}}
    tools: {Add: {risk: read}, Pay: {risk: write}}
    mapping:
      Pay: {params: {amount: {default: 0.10}, account: {name: to, codes: {savings: "007", cash: "1"}}}}
  bus:
    type: queue
    url: amqp://reach@127.0.0.1:9/erp
    password: {secret: password}
    messages:
      ship: {exchange: orders, routing_key: new, schema: {properties: {weight: {minimum: 0.5}, id: {type: integer}}}}
"""


@pytest.fixture
def without_zeep(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("registry.adapters.soap")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "zeep", None)
    monkeypatch.setattr(adapters, "load", adapters.load.__wrapped__)


def test_a_type_without_its_extra_is_listed_and_names_the_extra(without_zeep, db, tmp_path):
    assert "soap" in adapters.types() and adapters.problem("rest") == ""
    with pytest.raises(BadConfig, match=r"needs the extra `soap`.*django-agent-reach\[soap\]"):
        adapters.load("soap")
    assert "needs the extra" in adapters.problem("soap")
    with pytest.raises(CommandError, match=r"connectors\.crm\.type: .*needs the extra `soap`"):
        apply(tmp_path, FILE)


def versions():
    return {tool.name: (tool.risk, tool.version.number) for tool in Tool.objects.all()}


def test_soap_queues_and_mappings_come_back_the_same_from_an_export_and_from_the_admins_form(company, tmp_path):
    shutil.copytree(CRM.parent, tmp_path / "crm")
    apply(tmp_path, FILE)
    first, stored = versions(), list(Connector.objects.values_list("stored_config"))
    assert [first[name] for name in ("crm.Pay", "crm.Add", "bus.ship")] == [("write", 1), ("read", 1), ("write", 1)]
    exported = reach("export").out
    assert "default: 0.1\n" in exported and 'savings: "007"' in exported
    apply(tmp_path, exported)

    ana = browse(company.staff("ana", "security"))
    for connector in Connector.objects.all():
        form = ana.get(url(connector, "edit")).context["form"]
        data = {field.name: field.value() for field in form if field.value() not in (None, False)}
        data |= {name: f"{data[name]}\n" for name in ("set-mapping", "set-messages") if data.get(name)}  # Read again.
        assert ana.post(url(connector, "edit"), data).status_code == 302
    assert (versions(), list(Connector.objects.values_list("stored_config"))) == (first, stored)


def test_the_admin_adds_each_and_shows_a_mappings_mistake(company, tmp_path):
    ana, add = browse(company.staff("ana", "security")), f"{url(Connector)}add/?type="
    with open(shutil.make_archive(tmp_path / "crm", "zip", CRM.parent), "rb") as archive:
        content = archive.read()

    def add_crm(mapping):
        fields = {"name": "crm", "entry": "crm.wsdl", "set-base_url": "http://127.0.0.1:9", "set-mapping": mapping}
        return ana.post(f"{add}soap", fields | {"document": SimpleUploadedFile("crm.zip", content)})

    assert "Did you mean &#x27;amount&#x27;" in add_crm("Pay: {params: {amont: sum}}").text
    add_crm("Pay: {params: {amount: sum}}")
    messages = "ship: {queue: shipping, schema: {}}"
    ana.post(f"{add}queue", {"name": "bus", "set-url": "redis://127.0.0.1:9", "set-messages": messages})
    assert sorted(versions()) == ["bus.ship", "crm.Add", "crm.Pay", "crm.Save", "crm.Twice"]
    assert '"sum"' in Tool.objects.get(name="crm.Pay").version.spec
