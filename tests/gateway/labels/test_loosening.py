"""Whatever lets more out takes two signatures, or the operator."""

import pytest

from permissions import services as permissions
from permissions.models import Role
from reach_project.admin.display import url
from reach_project.configuration import exporting
from registry.adapters.base import BadConfig
from tests.gateway.labels.conftest import READS, fool, send
from tests.permissions.signers import sign, waiting
from tests.permissions.test_downgrades import configure, connect
from tests.reach_project.admin.conftest import browse

HELD = "pending_approval"
TO_THE_USER = {"bind": {"body.note": "session.user"}}


@pytest.fixture
def pair(company):
    return company.staff("sue", "security"), company.staff("sam", "security")


@pytest.mark.parametrize(
    ("tool", "labels"), [("web.getOrder", ["public"]), ("erp.getOrder", ["public"]), ("out.updateOrder", ["public"])]
)
def test_a_tool_loses_a_guard_only_with_two_signatures(agent, pair, tool, labels):
    configure(tool, pair[0], labels=labels)
    sign(pair[0], kind="lowering")
    assert send(fool(agent.session()), "one")["status"] == HELD
    sign(pair[1], kind="lowering")
    assert send(fool(agent.session()), "two")["status"] == "succeeded"


def test_a_connectors_label_is_added_at_once_and_stays_until_signed_away(company, agent, systems, pair):
    company.connector("web", systems.web.url)
    connect("web", systems.web.url, pair[0], settings={"labels": ["untrusted"]})
    assert (waiting("lowering"), send(fool(agent.session()), "one")["status"]) == ([], HELD)

    connect("web", systems.web.url, pair[0])
    assert send(fool(agent.session()), "two")["status"] == HELD
    assert "labels: [untrusted]" in exporting.export()[0]
    sign(*pair, kind="lowering")
    assert send(fool(agent.session()), "three")["status"] == "succeeded"


def test_a_second_connector_to_the_same_system_keeps_its_labels(company, agent, systems, pair):
    connect("twin", systems.out.url, pair[0])
    company.grant("helpdesk", "twin.updateOrder")
    assert (send(fool(agent), tool="twin.updateOrder")["status"], systems.out.seen) == (HELD, [])


@pytest.mark.parametrize("by_operator", [False, True])
def test_a_label_reaches_a_twin_that_is_already_there(company, agent, systems, pair, by_operator):
    by = "operator" if by_operator else pair[0]
    for name, settings in (("out", {}), ("twin", {}), ("inside", {"labels": []})):
        company.connector(name, systems.out.url, settings=settings)
    company.grant("helpdesk", "twin.updateOrder", "inside.updateOrder")
    assert send(fool(agent), "one", "twin.updateOrder")["status"] == "succeeded"

    connect("out", systems.out.url, by, settings={"labels": ["outbound"]})
    assert (send(agent, "two", "twin.updateOrder")["status"], waiting("lowering")) == (HELD, [])
    assert send(agent, "three", "inside.updateOrder")["status"] == "succeeded"
    company.connector("twin", systems.out.url)
    assert send(agent, "four", "twin.updateOrder")["status"] == HELD

    company.connector("out", systems.out.url)
    assert send(agent, "five", "twin.updateOrder")["status"] == "succeeded"


def test_a_pinned_destination_is_internal_once_two_people_say_so(company, systems, pair):
    agent = fool(company.agent(*READS, session={"user": "ana"}))
    grant, role = company.grant("helpdesk", "out.updateOrder", **TO_THE_USER), Role.objects.get()

    def status(number):
        return agent.call("out.updateOrder", {"id": number, "body": {}})["status"]

    def save(**rules):
        rules |= TO_THE_USER | {"internal": ["body.note"]}
        permissions.save_grant(role, ["out.updateOrder"], rules, grant=grant, by=pair[0])

    assert status(1) == HELD
    save()
    assert (status(2), "internal" in exporting.export()[0]) == (HELD, False)
    security = browse(pair[1])
    assert "only when two people in security have signed" in security.get(url(grant)).text
    assert "Labels no longer hold these tools" in security.get(url(waiting("internal")[0])).text
    sign(*pair, kind="internal")
    assert (status(3), [seen.json for seen in systems.out.seen]) == ("succeeded", [{"note": "ana"}])
    save(hint="An edit voids the signatures.")
    assert (status(4), len(waiting("internal"))) == (HELD, 1)
    permissions.revoke([grant], by=pair[0])
    assert waiting("internal") == []


def test_the_operator_declares_a_destination_that_a_lookup_pins(company, systems):
    agent = fool(company.agent(*READS))
    require = {"tool": "out.getOrder", "params": {"id": "params.id"}, "when": "result.private"}
    company.grant("helpdesk", "out.updateOrder", require=require, internal=["id"])
    systems.out.script += [{"private": False}, {"private": True}]
    assert [send(agent)["status"], send(agent)["status"]] == ["refused", "succeeded"]


@pytest.mark.parametrize(("path", "cause"), [("id", "free to choose 'id'"), ("idd", "has no parameter 'idd'")])
def test_a_destination_that_nothing_pins_cannot_be_internal(company, systems, path, cause):
    with pytest.raises(BadConfig, match=cause):
        company.grant("helpdesk", "out.updateOrder", internal=[path], **TO_THE_USER)
