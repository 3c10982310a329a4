from django.db import connections

from gateway.models import Call
from tests.harness import at_once, events, eventually, work


def test_the_event_is_committed_before_the_request_arrives(company, erp):
    def what_the_log_says(seen):
        try:
            return [event["type"] for event in events(call_id=seen.headers["X-Reach-Call-Id"])]
        finally:
            connections.close_all()

    erp.reply = what_the_log_says
    agent = company.agent("erp.getOrder")

    assert agent.call("erp.getOrder", {"id": 1})["result"] == ["call.started"]
    queued = agent.call("erp.getOrder", {"id": 1}, mode="async")
    work()
    assert agent.poll(queued)["result"] == ["call.queued", "call.started"]


def test_with_the_database_stopped_no_call_leaves_and_agents_get_a_503(company, erp, cluster, web):
    agent = company.agent("erp.getOrder", "erp.refund", "erp.cancelOrder")
    assert agent.call("erp.getOrder", {"id": 1}).http == 200

    with cluster.stopped():
        *answers, ready = at_once(
            lambda: agent.call("erp.getOrder", {"id": 1}),
            lambda: agent.call("erp.refund", {"body": {"amount": 1}}),
            lambda: agent.call("erp.refund", {"body": {"amount": 1}}, mode="async"),
            lambda: agent.call("erp.cancelOrder", {"id": 1}),
            lambda: agent.get("/v1/tools"),
            lambda: web.http.get("/readyz"),
        )

    assert {(answer.http, answer.code, answer.response.headers["Retry-After"]) for answer in answers} == {
        (503, "unavailable", "2")
    }
    assert (ready.status_code, len(erp.seen)) == (503, 1)
    eventually(lambda: agent.call("erp.getOrder", {"id": 1}).http == 200)


def test_a_call_whose_event_cannot_be_stored_is_not_sent(company, erp, superuser_sql):
    agent = company.agent("erp.getOrder")
    superuser_sql("ALTER TABLE audit_event ADD CONSTRAINT disk_full CHECK (false) NOT VALID")
    try:
        answer = agent.call("erp.getOrder", {"id": 1})
    finally:
        superuser_sql("ALTER TABLE audit_event DROP CONSTRAINT disk_full")

    assert (answer.http, erp.seen, Call.objects.count()) == (503, [], 0)
