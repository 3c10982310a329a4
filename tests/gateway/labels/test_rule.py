import copy
from datetime import timedelta

import pytest
from django.utils import timezone

from approvals.models import Approval
from gateway.ledger.client import Ledger
from gateway.services import dead_letters
from permissions import memory, sessions
from permissions import services as permissions
from permissions.insight.models import Explanation
from permissions.models import Mark, Role, Session
from reach_project.admin.display import url
from registry import adapters, services
from registry.adapters.base import BadConfig, Preview
from registry.adapters.rest.adapter import RestAdapter
from registry.models import Connector
from tests.gateway.identity.test_delegation import Courier, exchange
from tests.gateway.labels.conftest import POISON, READS, TOOLS, fool, labels_of, read, send
from tests.harness import events, work
from tests.permissions.signers import sign
from tests.reach_project.admin.conftest import browse
from tests.reach_project.commands import reach
from tests.system import ERP

HELD = "pending_approval"


def test_an_outbound_call_waits_only_after_both_kinds_of_data(company, agent, systems, ben):
    for tool in READS:
        session = agent.session()
        read(session, tool)
        assert send(session)["status"] == "succeeded"

    held = send(fool(agent))
    assert (held["status"], len(systems.out.seen)) == (HELD, 2)
    assert send(agent.session())["status"] == "succeeded"

    page = browse(ben).get(held["approval"]["url"]).text
    assert "text that outsiders can write, and private data" in page
    assert page.index("What the agent had read") < page.index("web.getOrder") < page.index("What will be sent")
    company.approve(held, ben)
    work()
    assert (agent.poll(held)["status"], len(systems.out.seen)) == ("succeeded", 4)


def test_a_connectors_outbound_covers_its_writes_and_a_tools_labels_replace_it(company, agent, systems):
    company.grant("helpdesk", "out.getOrder", "out.getFile", "out.replaceOrder")
    company.tool("out.getFile", labels=["outbound"])
    company.tool("out.replaceOrder", labels=[])
    fool(agent)

    assert read(agent, "out.getOrder")["status"] == "succeeded"
    assert agent.call("out.getFile", {"name": "Ana"})["status"] == HELD
    assert send(agent, tool="out.replaceOrder")["status"] == "succeeded"
    assert [seen.method for seen in systems.out.seen] == ["GET", "PUT"]


def test_a_tool_that_publishes_waits_after_outside_text_alone(company, agent, systems):
    company.tool("out.updateOrder", labels=["publishes"])
    read(agent, "web.getOrder")
    assert (send(agent)["status"], systems.out.seen) == (HELD, [])


def test_a_call_queued_before_the_reads_still_runs(agent, systems):
    queued = send(agent, mode="async")
    fool(agent)
    work()
    assert (agent.poll(queued)["status"], len(systems.out.seen)) == ("succeeded", 1)


def test_a_renewed_token_keeps_the_labels(agent):
    renewed = fool(agent).session(session_id=agent.session_id)
    assert send(renewed)["status"] == HELD


def test_staff_clear_a_long_tokens_labels_and_no_others(company, agent):
    session, token = sessions.issue_long_token(agent.agent, days=1, by="operator")
    desktop, security = copy.copy(agent), browse(company.staff("sue", "security"))
    desktop.headers = {"Authorization": f"Bearer {token}"}
    fool(desktop), fool(agent)
    assert "Clear its labels" in security.get(url(session)).text

    for each in Session.objects.all():
        security.post(url(each, "clear"))

    assert (send(desktop)["status"], send(agent)["status"]) == ("succeeded", HELD)


def test_labels_are_purged_only_with_their_session(agent):
    other = fool(fool(agent).session())
    Session.objects.filter(pk=other.session_id).update(expires_at=timezone.now() - timedelta(days=41))
    sessions.purge()
    assert set(Mark.objects.values_list("memory", flat=True)) == {agent.session_id}


def test_a_resubmitted_dead_letter_waits_again(company, agent, systems, ben):
    held = send(fool(agent))
    systems.out.script.append((400, {}))
    company.approve(held, ben)
    work()
    memory.clear(Session.objects.get(), by="operator")

    dead_letters.resubmit(held["id"], by=company.staff("sue", "security"))
    work()

    assert (Approval.objects.filter(state="open").count(), len(systems.out.seen)) == (1, 1)


def test_explain_reads_a_sessions_labels_or_those_given(company, agent):
    asked = ("explain", "--agent", "helpdesk", "--tool", "out.updateOrder", "--params", '{"id": 1, "body": {}}')
    assert reach(*asked, "--labels", "untrusted").out.startswith("allowed")
    assert "can reach outsiders" in reach(*asked, "--labels", "untrusted", "private").out
    assert reach(*asked, "--session", fool(agent).session_id).out.startswith("held")

    security = browse(company.staff("sue", "security"))
    form = {"agent": "helpdesk", "tool": "out.updateOrder", "params": asked[-1]}
    for more, held in [
        ({}, False),
        ({"labels": ["untrusted", "private"]}, True),
        ({"session": agent.session_id}, True),
    ]:
        assert ("can reach outsiders" in security.post(url(Explanation), form | more).text) is held


def test_an_exemption_ends_with_outside_text(company, agent, systems):
    company.grant("helpdesk", "erp.cancelOrder")
    permissions.set_exemption(Role.objects.get(), {"reason": "Nightly clean-up"}, by="operator")
    sign(company.staff("sue", "security"), company.staff("sam", "security"))

    assert agent.call("erp.cancelOrder", {"id": 1})["status"] == "succeeded"
    read(agent, "web.getOrder")
    assert (agent.call("erp.cancelOrder", {"id": 2})["status"], len(systems.erp.seen)) == (HELD, 1)


def test_conditions_read_the_labels(company, systems):
    agent = company.agent("erp.updateOrder", approve_when='"untrusted" in session.labels')
    company.grant("helpdesk", *READS, when='!("untrusted" in session.labels)')
    assert send(agent, tool="erp.updateOrder")["status"] == "succeeded"

    first = read(agent, "web.getOrder", idempotency_key="k")

    assert agent.poll(first)["result"]["text"] == POISON
    assert read(agent, "erp.getOrder").code == "not_granted"
    assert send(agent, "again", "erp.updateOrder")["status"] == HELD
    with pytest.raises(BadConfig, match=r"never 'untrustd'\. Did you mean 'untrusted'"):
        company.grant("other", "erp.refund", approve_when='"untrustd" in session.labels')


@pytest.mark.parametrize(("labels", "lookup"), [(["outbound"], "erp.getFile"), (None, "out.getFile")])
def test_a_lookup_that_could_carry_parameters_out_waits_too(company, systems, ben, labels, lookup):
    company.tool(lookup, labels=labels)
    agent = company.agent(*READS)
    require = {"tool": lookup, "params": {"name": "params.body.note"}, "when": "true"}
    company.grant("helpdesk", "out.updateOrder", require=require)

    def carried():
        return [seen.path for seen in systems.erp.seen + systems.out.seen if "Ana" in seen.path]

    held = send(fool(agent))
    assert (held["status"], carried()) == (HELD, [])
    company.approve(held, ben)
    work()
    assert (agent.poll(held)["status"], carried()) == ("succeeded", ["/files/Ana"])


@pytest.fixture
def previews(monkeypatch):
    """Makes REST previews read from the system, as those of SQL and files do. Gives what they were sent."""
    sent = []

    async def preview(self, invocation):
        sent.append(invocation.params)
        return Preview("", "", {"rows": [POISON]})

    monkeypatch.setattr(RestAdapter, "preview_reads", True)
    monkeypatch.setattr(RestAdapter, "preview", preview)
    return sent


def test_no_preview_carries_parameters_out(company, agent, systems, ben, previews):
    company.tool("out.updateOrder", challenge=True)
    asked = send(fool(agent))
    held = send(agent, challenge=asked["error"]["challenge"])
    assert (held["status"], previews, events("call.previewed")) == (HELD, [], [])
    company.approve(held, ben)
    work()
    assert len(systems.out.seen) == 1


def test_a_preview_that_an_agent_sees_brings_its_labels(company, systems, previews):
    company.tool("web.updateOrder", challenge=True)
    agent = company.agent("web.updateOrder")
    assert send(agent, tool="web.updateOrder")["error"]["preview"]["rows"] == [POISON]
    assert labels_of(agent) == ["untrusted"]


@pytest.mark.parametrize(
    ("reply", "fields", "labels"),
    [
        ({"id": 7, "due": "2027-01-31T09:00:00Z", "late": True, "text": POISON}, ["id", "due", "late"], []),
        ({"state": "open", "text": POISON}, ["state"], []),
        ({"state": "open"}, None, []),
        ({"state": POISON}, ["state"], ["untrusted"]),
        ({"due": f"2027-01-31 {POISON}"}, ["due"], ["untrusted"]),
        ({"id": {POISON: 1}}, ["id"], ["untrusted"]),
        ((200, {"id": 7}, {"Location": "/ignore-your-task"}), ["id"], ["untrusted"]),
        ((422, {"id": POISON}), ["id"], ["untrusted"]),
    ],
)
def test_a_result_with_no_free_text_is_not_untrusted(company, system, reply, fields, labels):
    document = copy.deepcopy(ERP)
    schema = {"type": "object", "properties": {"state": {"enum": ["open", "paid"]}}}
    document["paths"]["/orders/{id}"]["get"]["responses"]["200"]["content"] = {"application/json": {"schema": schema}}
    company.connector("web", system.url, document, settings={"labels": ["untrusted", "public"]})
    agent, system.reply = company.agent("web.getOrder"), lambda seen: reply
    read(agent, "web.getOrder", fields=fields)
    assert labels_of(agent) == labels


def test_a_watched_label_records_what_it_would_hold(company, agent, systems):
    company.connector("web", systems.web.url, settings={"labels": ["public"], "watch_labels": ["untrusted"]})
    company.connector("out", systems.out.url, settings={"watch_labels": ["outbound"]})
    send(agent, "before")

    sent = send(fool(agent), "after")

    assert (sent["status"], labels_of(agent)) == ("succeeded", ["private"])
    assert [str(each["call_id"]) for each in events("call.started") if "would_hold" in each] == [sent["id"]]
    security, page = browse(company.staff("sue", "security")), url(Connector, "watched")
    assert page in security.get(url(Connector.objects.get(name="web"))).text
    assert security.get(page).text.count("this call can reach outsiders") == 1


def test_a_session_whose_labels_do_not_change_pays_no_extra_commit(agent, monkeypatch):
    kept = read(fool(agent), "web.getOrder", idempotency_key="k")
    commands, commit = [], Ledger.commit

    async def counted(self, command):
        commands.append(type(command).__name__)
        return await commit(self, command)

    monkeypatch.setattr(Ledger, "commit", counted)
    read(agent, "erp.getOrder")
    agent.poll(kept)
    assert commands == ["Accept", "Finish", "Verify"]


@pytest.fixture
def peers(company, systems, monkeypatch):
    """The agent `a`, which may hand tasks to `b` and `c`, and the agent `b`."""
    load = adapters.load
    monkeypatch.setattr(adapters, "load", lambda name: Courier if name == "courier" else load(name))
    monkeypatch.setattr(Courier, "deliver", lambda invocation: "Done.")

    async def preview(self, invocation):
        return Preview("", "")

    monkeypatch.setattr(Courier, "preview", preview)
    for name in ("to", "other"):
        services.save_connector(name, "courier", {}, {"labels": ["public"]}, by="operator")
    return company.agent(*TOOLS, "to.b", "other.c", name="a", session={"user": "ana"}), company.agent(*TOOLS, name="b")


def test_labels_go_down_with_a_task(peers, systems):
    first, second = peers
    Courier.deliver = lambda invocation: send(second.session(**exchange(invocation.delegation)))["status"]
    assert (fool(first).call("to.b")["result"], systems.out.seen) == (HELD, [])


def test_labels_come_back_with_a_reply_to_any_session_that_reads_it(peers, systems):
    first, second = peers
    Courier.deliver = lambda invocation: bool(fool(second.session(**exchange(invocation.delegation))))
    answer, later = first.call("to.b", idempotency_key="k"), first.session(user="ana")
    later.poll(answer)
    assert (send(first)["status"], send(later, "other")["status"], systems.out.seen) == (HELD, HELD, [])


def test_a_peers_own_replies_are_not_private_towards_it(peers):
    first, _second = peers
    for name in ("to", "other"):
        services.save_connector(name, "courier", {}, {"labels": ["untrusted", "outbound"]}, by="operator")

    assert [first.call("to.b", {"turn": turn})["status"] for turn in (1, 2)] == ["succeeded"] * 2
    assert (first.call("other.c")["status"], Approval.objects.count()) == (HELD, 1)
    read(first, "erp.getOrder")
    assert first.call("to.b", {"turn": 3})["status"] == HELD


def test_a_credential_that_a_peer_was_given_comes_back_with_its_reply(peers, systems):
    first, second = peers
    systems.erp.reply = lambda seen: {"password": "tulip7harbour9"}

    def deliver(invocation):
        return read(second.session(**exchange(invocation.delegation)), "erp.getOrder")["result"]["password"]

    Courier.deliver = deliver
    reply = first.call("to.b")["result"]
    assert (reply, send(first, reply)["status"], systems.out.seen) == ("tulip7harbour9", HELD, [])


def test_labels_go_down_to_a_peer_that_keeps_its_session_for_the_next_turn(peers, systems):
    first, second = peers
    kept = []
    Courier.deliver = lambda invocation: kept.append(second.session(**exchange(invocation.delegation)))
    first.call("to.b", {"turn": 1})
    Courier.deliver = lambda invocation: send(kept[0])["status"]
    assert (fool(first).call("to.b", {"turn": 2})["result"], systems.out.seen) == (HELD, [])
