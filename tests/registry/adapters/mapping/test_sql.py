"""A column is also a filter, a sort and a row in a preview. No new name lets it out of a `hide`."""

import sqlite3
from contextlib import closing

import pytest

from registry import services
from registry.adapters.base import BadConfig
from registry.models import Tool
from tests.harness import work

TOOLS = ["bank.account_select", "bank.account_update"]
STATES = {"name": "state", "codes": {"open": 1, "shut": 2}}
MAPPING = {
    "account_select": {
        "params": {"where.usr": "owner", "where.gone": {"constant": 0}, "where.st": STATES},
        "result": {"rows.usr": "owner", "rows.pin": "code", "rows.st": STATES},
    },
    "account_update": {"params": {"where.usr": "owner", "set.st": STATES}},
}


@pytest.fixture
def bank(company, tmp_path, settings):
    settings.REACH_FILE_ROOTS = [str(tmp_path)]

    def save(mapping=MAPPING):
        config = {"url": f"sqlite:///{tmp_path}/bank.db", "tables": {"account": {"allow": ["select", "update"]}}}
        services.save_connector("bank", "sql", config | {"mapping": mapping}, {}, by="operator")

    with closing(sqlite3.connect(tmp_path / "bank.db", isolation_level=None)) as database:
        database.executescript("""
            CREATE TABLE account (id INTEGER PRIMARY KEY, usr TEXT, pin TEXT, st INT, gone INT);
            INSERT INTO account VALUES (1, 'ana', 's3cret', 1, 0), (2, 'ben', 's3cret', 1, 0),
                                       (3, 'ana', 's3cret', 2, 1)
        """)
        save()
        save.states = lambda: [state for (state,) in database.execute("SELECT st FROM account ORDER BY id")]
        yield save


@pytest.mark.parametrize("hide", ["code", "rows.code", "CODE", "pin"])
def test_a_renamed_column_stays_hidden_in_every_tool(company, bank, hide):
    company.tool("bank.account_update", challenge=True)
    agent = company.agent(*TOOLS, hide=[hide])
    for tool, params in [
        ("select", {"where": {"pin": {"like": "s%"}}}),
        ("select", {"order_by": ["pin"]}),
        ("select", {"columns": ["pin"]}),
        ("select", {"aggregates": [{"fn": "max", "column": "pin"}]}),
        ("update", {"where": {"pin": "s3cret"}, "set": {"state": "shut"}}),
    ]:
        assert agent.call(f"bank.account_{tool}", params).code == "invalid_params"
    assert not any('"pin"' in str(agent.get(f"/v1/tools/{tool}")["input_schema"]).replace("'", '"') for tool in TOOLS)
    rows = agent.call("bank.account_select", {"where": {"state": "open", "owner": "ben"}})["result"]["rows"]
    assert rows == [{"id": 2, "owner": "ben", "state": "open", "gone": 0}]
    asked = agent.call("bank.account_update", {"where": {"id": 1}, "set": {"state": "shut"}})
    before = {"id": 1, "owner": "ana", "state": "open", "gone": 0}
    assert asked["error"]["preview"]["rows"] == [{"before": before, "after": before | {"state": "shut"}}]


def test_a_bind_and_a_constant_hold_and_an_approved_update_runs(company, bank, ben):
    agent = company.agent(TOOLS[0], session={"user": "ana"}, bind={"owner": "session.user"})
    company.grant("helpdesk", TOOLS[1], bind={"owner": "session.user"}, approve_when="true")
    assert [(row["id"], row["code"]) for row in agent.call(TOOLS[0])["result"]["rows"]] == [(1, "s3cret")]
    for tool, params in [
        (TOOLS[0], {"where": {"owner": "ben"}}),
        (TOOLS[0], {"where": {"usr": "ben"}}),
        (TOOLS[0], {"where": {"gone": 1}}),
        (TOOLS[1], {"where": {"id": 1}, "set": {"usr": "ben"}}),
    ]:
        assert agent.call(tool, params)["status"] == "refused"
    company.approve(held := agent.call(TOOLS[1], {"where": {"id": {"lt": 3}}, "set": {"state": "shut"}}), ben)
    work()
    assert agent.poll(held)["result"] == {"count": 1} and bank.states() == [2, 1, 2]


def test_a_constant_filter_holds_when_the_agent_gives_none(company, bank):
    assert [row["id"] for row in company.agent(*TOOLS).call(TOOLS[0])["result"]["rows"]] == [1, 2]


def test_what_cannot_be_made_safe_is_refused(company, bank):
    with pytest.raises(BadConfig, match="cannot be renamed"):
        bank({"account_select": {"result": {"rows": "accounts"}}})
    bank({"account_select": {"error": {"field": "rows.st", "when": [2]}}})
    assert company.agent(*TOOLS).call(TOOLS[0]).code == "upstream_rejected"
    assert "hides the field" in company.agent(*TOOLS, name="b", hide=["st"]).call(TOOLS[0])["error"]["message"]


def test_a_mapping_does_not_shed_an_earlier_classification(company, bank, tmp_path):
    bank({})
    company.tool("bank.account_update", risk="high", quorum=2)
    config = {"url": f"sqlite:///{tmp_path}/bank.db", "tables": {"account": {"allow": ["select", "update"]}}}
    services.save_connector("twin", "sql", config | {"mapping": MAPPING}, {}, by=company.staff("sam", "security"))
    needs = Tool.objects.get(name="twin.account_update").floor["needs"]
    assert (needs["risk"], needs["quorum"]) == ("high", 2)


def test_a_renamed_filter_has_one_form_for_conditions_and_bindings(company, bank):
    agent = company.agent(TOOLS[0], when="params.where.owner != 'ben'")
    bound = company.agent(TOOLS[0], name="b", session={"user": "ana"}, bind={"owner": "session.user"})

    def owners(client, spelt):
        answer = client.call(TOOLS[0], {"where": {"owner": spelt, "state": "open"}})
        return answer.code or [row["owner"] for row in answer["result"]["rows"]]

    for client in (agent, bound):
        assert [owners(client, spelt) for spelt in ("ben", {"eq": "ben"}, {"in": ["ben"]})] == ["not_granted"] * 3
        assert owners(client, {"eq": "ana"}) == ["ana"]
    with pytest.raises(BadConfig, match=r"another spelling\. Did you mean 'where\.owner'"):
        company.grant("other", TOOLS[0], when="!has(params.where.owner.eq)")
    with pytest.raises(BadConfig, match="Did you mean 'pin'"):
        company.grant("other", TOOLS[1], hide=["pni"])
