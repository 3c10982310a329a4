"""A configuration as a folder of files, with variables."""

import json

import pytest
from django.core.management import CommandError

from reach_project.configuration.reading import read_file
from registry.adapters.base import BadConfig
from registry.models import Agent, Connector
from tests.reach_project.commands import reach
from tests.system import ERP

SYSTEMS = """\
connectors:
  erp:
    openapi: erp.json
    base_url: ${ERP_URL}/api
    limits:
      concurrency: ${MOST}
"""
SUPPORT = "roles:\n  support:\n    grants:\n      - tools: [erp.getOrder]\nagents:\n  helpdesk: {roles: [support]}\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ERP_URL", "http://127.0.0.1:9\r")
    monkeypatch.setenv("MOST", "4")
    (tmp_path / "erp.json").write_text(json.dumps(ERP))
    (tmp_path / "systems.yaml").write_text(SYSTEMS)
    (tmp_path / "support.YML").write_text(SUPPORT, encoding="utf-8-sig", newline="\r\n")
    return tmp_path


@pytest.mark.django_db
def test_a_folder_applies_as_one_file_whatever_else_lies_in_it(folder):
    for name in ("support.YML~", "support.yaml.bak", "#support.yaml#", ".support.yaml.swp", "._a.yaml", "~$a.yaml"):
        (folder / name).write_text(SUPPORT)
    (folder / ".#support.yaml").symlink_to("ana@laptop.1234")
    (folder / "reach.test.yaml").write_text("tests: []")
    (folder / "empty.yaml").write_text("# Nothing yet.\n")
    reach("apply", folder)
    erp = Connector.objects.get()
    assert (erp.config.base_url, erp.settings.limits.concurrency) == ("http://127.0.0.1:9/api", 4)

    (folder / "support.YML").rename(folder / "renamed.yaml")
    assert reach("apply", folder).out == ""
    (folder / "renamed.yaml").write_text(SUPPORT.replace("getOrder", "getOrdr"))
    with pytest.raises(CommandError, match=r"^renamed.yaml: roles.support.grants.0.tools: there is no tool"):
        reach("apply", folder)
    (folder / "renamed.yaml").unlink()
    with pytest.raises(CommandError, match="no longer in the file"):
        reach("apply", folder)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("support copy.yaml", SUPPORT, "agents.helpdesk: it is defined twice, in support copy.yaml and in support.YML"),
        ("sales.yaml", "role: {}", "sales.yaml: role: unknown key"),
        ("sales.yaml", "roles:\n\tsales: {}", "sales.yaml: .*tab"),
        ("sales.yaml.txt", "roles: {}", "Take `.txt` off"),
        ("teams/sales.yaml", "roles: {}", "subfolders are not read"),
        ("crm.yaml", "openapi: 3.1.0", "crm.yaml: it is a document"),
        ("systems.yaml", SYSTEMS.replace("ERP_URL", "UNSET"), "connectors.erp.base_url: the variable UNSET is not set"),
        ("systems.yaml", SYSTEMS.replace("MOST", "MOST:-4"), "with no default"),
        ("systems.yaml", SYSTEMS.replace("MOST", "ERP_TOKEN"), "looks like a secret"),
        ("systems.yaml", SYSTEMS + "    auth: {type: bearer, secret: '${MOST}'}", "looks like a secret"),
        ("systems.yaml", SYSTEMS + "    timeout: [${MOST}]", "put a variable in quotes"),
        ("systems.yaml", SYSTEMS + "    tools: {refund: {risk: '${MOST}'}}", "rules take no variables"),
        ("sales.yaml", "roles: {a: {grants: [{when: 'params.id < ${MOST}'}]}}", "rules take no variables"),
        ("sales.yaml", "agents: {a: {roles: ['${MOST}']}}", "rules take no variables"),
        ("sales.yaml", "agents: {a: {sign_in: {groups: ['${MOST}']}}}", "rules take no variables"),
        ("systems.yaml", SYSTEMS + "    environments: {test: {mapping: '${MOST}'}}", "rules take no variables"),
        ("sales.yaml", "agents: {'${MOST}': {}}", "a key takes no variable"),
    ],
)
def test_a_mistake_names_its_cause(folder, name, text, said):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(text)
    with pytest.raises(BadConfig, match=f"(?s){said}"):
        read_file(folder)


def test_a_file_that_a_document_refers_to_is_no_configuration(folder):
    (folder / "specs").mkdir()
    (folder / "erp.json").rename(folder / "shared.json")
    document = ERP | {"paths": {"/orders": {"$ref": "../shared.json#/paths/~1orders"}}}
    (folder / "specs" / "erp.json").write_text(json.dumps(document))
    (folder / "systems.yaml").write_text(SYSTEMS.replace("erp.json", "specs/erp.json"))
    assert "shared.json" in read_file(folder).connectors["erp"].document.files


def test_an_empty_folder_is_no_configuration(tmp_path):
    with pytest.raises(BadConfig, match="holds no configuration"):
        read_file(tmp_path)


@pytest.mark.django_db
def test_a_value_stays_text_and_survives_an_export(tmp_path, monkeypatch):
    monkeypatch.setenv("WHAT", "a\nroles: [${X}]")
    (tmp_path / "reach.yaml").write_text("agents:\n  bot:\n    description: ${WHAT} costs $${price} or $$5\n")
    reach("apply", tmp_path)
    assert Agent.objects.get().stored_settings == {"description": "a\nroles: [${X}] costs ${price} or $$5"}
    (tmp_path / "reach.yaml").write_text(reach("export").out)
    assert reach("apply", tmp_path).out == ""
