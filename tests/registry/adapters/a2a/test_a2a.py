import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from gateway.services.callbacks import announce
from reach_project.acceptance import AdapterSuite, Subject
from registry import services
from registry.adapters.a2a import tasks
from registry.adapters.a2a.adapter import A2aAdapter
from registry.adapters.a2a.config import A2aConfig
from registry.adapters.base import Business, Invocation, Limits, NotDelivered, OutcomeUnknown, Permanent, Temporary
from tests.approvals.conftest import deliver
from tests.harness import events, work
from tests.registry.adapters.conftest import using

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
AUTH, SECRETS = {"type": "bearer", "secret": "token"}, {"token": "a-long-test-token"}
DELEGATION = "reach_dg_of-the-test"


def connector(colleague, limits=None, **config):
    return A2aAdapter(
        A2aConfig.model_validate({"url": colleague.url, "auth": AUTH} | config), SECRETS, limits or Limits()
    )


def delegate(adapter, text="Refund it.", timeout=5, **params):
    who = {"call_id": "call-1", "agent": "helpdesk", "user": "ana", "tenant": "north", "traceparent": TRACE}
    more = {"timeout": timeout, "delegation": DELEGATION, "idempotency": ("Idempotency-Key", "call-1")}
    return using(adapter, lambda: adapter.execute(Invocation({}, {"text": text} | params, **who, **more))).value


def error(code):
    return 200, {"jsonrpc": "2.0", "id": "1", "error": {"code": code, "message": "No."}}


class TestAcceptance(AdapterSuite):
    @pytest.fixture
    def subject(self, colleague):
        return Subject(
            type="a2a",
            port=colleague.port,
            config=lambda port: {"url": f"http://127.0.0.1:{port}", "auth": AUTH},
            secrets=SECRETS,
            write=("delegate", {"text": "Refund it."}),
            refused=("delegate", {"text": "reject"}),
            crashing=("delegate", {"text": "fail"}),
            count=lambda: len(colleague.messages),
        )


@pytest.mark.parametrize(
    ("version", "send", "poll"), [("1.0", "SendMessage", "GetTask"), ("0.3.0", "message/send", "tasks/get")]
)
def test_a_task_is_sent_once_with_who_it_is_for_and_followed_to_its_result(colleague, version, send, poll):
    colleague.offer(f"{colleague.url}/rpc", version)
    result = delegate(connector(colleague), data={"amount": Decimal("19.90"), "ids": [7]})
    assert result.pop("task_id")
    assert result == {
        "text": "Done.",
        "data": [{"total": Decimal("19.9"), "count": 3}],
        "files": [{"name": "a.pdf", "media_type": "", "base64": "JVBERg=="}],
    }
    assert colleague.methods[:2] == ["card", send] and set(colleague.methods[2:]) == {poll}

    (message,), headers = colleague.messages, colleague.requests[1][1]
    assert message["messageId"] == "call-1"
    assert message["parts"] == [{"text": "Refund it."}, {"data": {"amount": 19.9, "ids": [7]}}]
    assert message["metadata"] == {
        "agent-reach/call_id": "call-1",
        "agent-reach/agent": "helpdesk",
        "agent-reach/user": "ana",
        "agent-reach/tenant": "north",
        "agent-reach/traceparent": TRACE,
        "agent-reach/deadline": headers["x-reach-deadline"],
        "agent-reach/delegation": DELEGATION,
    }
    assert datetime.fromisoformat(headers["x-reach-deadline"]).tzinfo == UTC
    named = [headers[name] for name in ("x-reach-user", "x-reach-tenant", "traceparent", "authorization")]
    assert named == ["ana", "north", TRACE, "Bearer a-long-test-token"]
    assert "idempotency-key" in headers and "idempotency-key" not in colleague.requests[-1][1]


def test_an_agent_may_answer_at_once_without_a_task(colleague):
    assert delegate(connector(colleague), "reply") == {"task_id": None, "text": "At once.", "data": [], "files": []}


@pytest.mark.parametrize(
    ("text", "state", "withdrawn"),
    [("fail", "failed", 0), ("reject", "rejected", 0), ("ask", "input_required", 1), ("auth", "auth_required", 1)],
)
def test_a_task_that_stops_short_says_why_and_is_not_left_open(colleague, text, state, withdrawn):
    with pytest.raises(Business) as caught:
        delegate(connector(colleague), text)
    assert (caught.value.body["state"], caught.value.body["text"]) == (state, "Which invoice?")
    assert (caught.type is Business) == (state == "rejected")  # Only that proves that nothing was done.
    assert colleague.methods.count("CancelTask") == withdrawn


def test_a_task_that_failed_halfway_is_not_handed_over_again(company, colleague):
    services.save_connector("billing", "a2a", {"url": colleague.url}, {}, by="operator")
    agent = company.agent("billing.delegate")
    first, second = (agent.call("billing.delegate", {"text": "fail"}, mode="sync") for _ in range(2))
    assert (first["status"], second["id"], len(colleague.messages)) == ("unknown", first["id"], 1)


def test_a_callback_says_when_the_result_is_there(company, colleague, system):
    services.save_connector("billing", "a2a", {"url": colleague.url}, {}, by="operator")
    agent = company.agent("billing.delegate", settings={"callback_url": f"{system.url}/hook"})
    call = agent.call("billing.delegate", {"text": "Refund it."})
    work()
    announce()
    deliver()
    (said,) = (json.loads(seen.body) for seen in system.seen)
    assert (said["id"], said["status"]) == (call["id"], "succeeded")
    assert agent.poll(call)["result"]["text"] == "Done."


def test_failed_polls_are_tolerated(colleague, monkeypatch):
    monkeypatch.setattr("registry.adapters.a2a.adapter.LONGEST_PAUSE", 0.01)
    failures = [(503, {}), (429, {}), error(-32001), (401, {})]
    colleague.meddle = lambda method: method == "GetTask" and failures and failures.pop()
    assert delegate(connector(colleague), timeout=20)["text"] == "Done."
    assert (failures, colleague.methods.count("SendMessage")) == ([], 1)


def test_at_the_deadline_the_task_is_cancelled_and_its_outcome_unknown(colleague):
    with pytest.raises(OutcomeUnknown, match="asked to cancel") as caught:
        delegate(connector(colleague), "hang", timeout=1.5)
    assert caught.value.timed_out and len(colleague.cancelled) == len(colleague.messages) == 1


def test_a_result_past_the_limit_is_not_asked_for_again(colleague):
    colleague.act = lambda message: {"rows": "x" * 5000}
    with pytest.raises(OutcomeUnknown, match="larger than the limit"):
        delegate(connector(colleague, Limits(reply_bytes=3000)))


@pytest.mark.parametrize(
    ("method", "answer", "fault"),
    [
        ("card", (503, {}), NotDelivered),
        ("card", (404, {}), Permanent),
        ("card", (200, ["no card"]), Permanent),
        ("SendMessage", (429, {}), Temporary),
        ("SendMessage", (401, {}), Permanent),
        ("SendMessage", (500, {}), OutcomeUnknown),
        ("SendMessage", error(-32602), Business),
        ("SendMessage", error(-32601), Permanent),
        ("SendMessage", error(-32603), OutcomeUnknown),
        ("SendMessage", (200, {"result": {}}), OutcomeUnknown),
        ("SendMessage", (200, {"result": {"task": 7}}), OutcomeUnknown),
        ("SendMessage", (200, "words"), OutcomeUnknown),
    ],
)
def test_only_a_refusal_of_the_request_proves_that_no_work_began(colleague, method, answer, fault):
    colleague.meddle = lambda asked: asked == method and answer
    with pytest.raises(fault):
        delegate(connector(colleague))
    assert colleague.methods.count("SendMessage") == (method == "SendMessage")


def test_a_card_cannot_send_the_task_to_another_origin(colleague, system):
    colleague.offer(f"{system.url}/rpc")
    assert delegate(connector(colleague))["text"] == "Done."
    assert system.seen == []


@pytest.mark.parametrize(
    ("path", "binding"),
    [
        ("/other", "JSONRPC"),
        ("/billing2", "JSONRPC"),
        ("/billing/../rpc", "JSONRPC"),
        ("/billing/%2e%2e", "JSONRPC"),
        ("/billing", "GRPC"),
    ],
)
def test_a_card_cannot_lead_out_of_the_connectors_path_or_protocol(colleague, path, binding):
    card = {"supportedInterfaces": [{"url": colleague.url + path, "protocolBinding": binding}]}
    colleague.meddle = lambda method: (200, card)
    with pytest.raises(Permanent, match="card"):
        delegate(connector(colleague, url=f"{colleague.url}/billing"))
    assert colleague.methods == ["card"]


def test_an_echoed_delegation_does_not_reach_the_caller(colleague):
    colleague.act = lambda message: message["metadata"]
    assert delegate(connector(colleague))["data"][0]["agent-reach/delegation"] == "[secret]"


def nested(levels):
    return {"in": nested(levels - 1)} if levels else 1


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"data": {}},
        {"data": {"id": 2**53 + 1}},
        {"data": {"n": [Decimal("0.12345678901234567891")]}},
        {"data": {"n": 10**400}},
        {"data": nested(tasks.DEEPEST + 1)},
    ],
)
def test_a_task_that_would_not_arrive_as_given_is_refused(params):
    assert A2aAdapter.vet({}, params)


def test_the_deepest_data_that_is_accepted_arrives(colleague):
    data = nested(tasks.DEEPEST)
    assert A2aAdapter.vet({}, {"data": data}) == []
    delegate(connector(colleague), data=data)
    assert colleague.messages[0]["parts"][1] == {"data": data}


def test_the_second_agent_acts_for_the_same_user_and_cannot_delegate_back(company, colleague, system):
    system.answer = (200, {}, b'{"id": 7}')
    company.connector("erp", system.url)
    services.save_connector("billing", "a2a", {"url": colleague.url, "agent": "billing"}, {}, by="operator")
    services.save_connector("desk", "a2a", {"url": colleague.url, "agent": "helpdesk"}, {}, by="operator")
    first = company.agent("billing.delegate", session={"user": "ana", "tenant": "north"})
    second = company.agent("erp.getOrder", "desk.delegate", name="billing")

    def act(message):
        session = second.session(
            grant_type="urn:ietf:params:oauth:grant-type:token-exchange",
            subject_token=message["metadata"]["agent-reach/delegation"],
            subject_token_type="urn:agent-reach:delegation",
        )
        order, back = session.call("erp.getOrder", {"id": 7}), session.call("desk.delegate", {"text": "You do it."})
        return {"order": order["result"], "back": back.code}

    colleague.act = act
    assert "Ignore" not in str(first.tools()) and colleague.requests == []
    call = first.call("billing.delegate", {"text": "Look at order 7."})
    assert call["status"] == "queued"
    work()

    assert first.poll(call)["result"]["data"] == [{"order": {"id": 7}, "back": "loop_detected"}]
    (message,), (seen,) = colleague.messages, system.seen
    assert [seen.headers[f"X-Reach-{name}"] for name in ("Agent", "User", "Tenant")] == ["billing", "ana", "north"]
    assert call["trace_id"] in message["metadata"]["agent-reach/traceparent"]
    assert call["trace_id"] in seen.headers["traceparent"]
    deadline = datetime.fromisoformat(message["metadata"]["agent-reach/deadline"])
    assert deadline > datetime.now(UTC)
    assert message["metadata"]["agent-reach/delegation"] not in str(events())
