"""Both clients against a real gateway."""

import asyncio
import inspect
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import agent_reach_client as client
import httpx
import pytest
from agent_reach_client import AsyncClient, Client, toolkit
from standardwebhooks import Webhook

from approvals import services as approvals
from gateway.domain.states import Status
from gateway.services import callbacks, kill_switches
from permissions.models import Session
from permissions.services import set_roles
from registry import services
from tests.approvals.conftest import deliver
from tests.gateway.identity.test_delegation import Courier, agents  # noqa: F401
from tests.harness import events, work
from tests.permissions.conftest import provider  # noqa: F401
from tests.system import CLOSE

REFUND = {"body": {"amount": Decimal("19.90")}}
UPDATE = {"id": 7, "body": {"note": "x"}}


class Network(httpx.HTTPTransport, httpx.AsyncBaseTransport):
    """The way to the gateway. Each of `faults` deals with one request for a call, and is given a way to send it."""

    def __init__(self):
        super().__init__()
        self.faults, self.requests = [], []

    def handle_request(self, request):
        def send():
            response = httpx.HTTPTransport.handle_request(self, request)
            return httpx.Response(response.status_code, headers=response.headers, content=response.read())

        self.requests.append(request)
        if self.faults and request.url.path.startswith("/v1/calls"):
            return self.faults.pop(0)(send)
        return send()

    async def handle_async_request(self, request):
        return await asyncio.to_thread(self.handle_request, request)


def lose_answer(send):
    send()
    raise httpx.ReadError("reset")


def proxy_error(send):
    send()
    return httpx.Response(502, text="<h1>Bad Gateway</h1>")


def down(send):
    raise httpx.ConnectError("refused")


class Blocking:
    """An `AsyncClient` that a test can use as it does a `Client`."""

    def __init__(self, reach, loop):
        self.reach, self.loop = reach, loop

    def pages(self, *args):
        async def collect():
            return [page async for page in self.reach.pages(*args)]

        return self.loop.run_until_complete(collect())

    def __getattr__(self, name):
        found = getattr(self.reach, name)
        if inspect.iscoroutinefunction(found):
            return lambda *args, **kwargs: self.loop.run_until_complete(found(*args, **kwargs))
        return found


@pytest.fixture
def network(monkeypatch):
    monkeypatch.setattr("agent_reach_client.session.Sleep", lambda seconds: client.steps.Sleep(seconds / 100))
    with Network() as network:
        yield network


@pytest.fixture
def reach(agent, network):
    return Client(http=httpx.Client(transport=network))


@pytest.fixture(params=["sync", "async"])
def either(request, reach, network):
    loop = asyncio.new_event_loop()
    yield reach if request.param == "sync" else Blocking(AsyncClient(http=httpx.AsyncClient(transport=network)), loop)
    loop.close()


def test_numbers_stay_exact_and_a_held_call_is_waited_for(either, company, erp, ben):
    erp.script.append(b'{"paid": 0.10000000000000000001, "id": 12345678901234567890123}')
    with pytest.raises(client.StillWaiting) as waiting:
        either.call("erp.refund", REFUND, timeout=0.05)
    held = waiting.value.answer
    assert held.approval.expires_at > datetime.now(UTC) and held.id in held.approval.url and erp.seen == []

    with ThreadPoolExecutor(1) as thread:
        done = thread.submit(either.wait, held.id, timeout=20)
        company.approve({"id": held.id}, ben)
        work()

    assert done.result().result == {"paid": Decimal("0.10000000000000000001"), "id": 12345678901234567890123}
    assert [seen.body.replace(b" ", b"") for seen in erp.seen] == [b'{"amount":19.90}']


def test_a_write_whose_answers_are_lost_runs_once(either, network, erp):
    network.faults += [down, lose_answer, proxy_error]

    assert either.call("erp.updateOrder", UPDATE).result == {"did": "PATCH"}
    assert len(erp.seen) == 1
    either.call("erp.updateOrder", UPDATE)
    assert len(erp.seen) == 2


def test_pages_are_followed_to_the_end(either, erp):
    erp.script += [(200, [1], {"Link": f'<{erp.url}/orders?customer_id=b>; rel="next"'}), [2]]

    assert [page.result for page in either.pages("erp.listOrders", {"customer_id": "a"})] == [[1], [2]]
    assert [seen.query["customer_id"] for seen in erp.seen] == ["a", "b"]


def test_pages_that_go_round_in_a_circle_are_an_error(reach, erp):
    other = {"a": "b", "b": "a"}
    link = f'<{erp.url}/orders?customer_id={{}}>; rel="next"'
    erp.reply = lambda seen: (200, [1], {"Link": link.format(other[seen.query["customer_id"]])})

    with pytest.raises(client.PagesMissing, match="lead back"):
        list(reach.pages("erp.listOrders", {"customer_id": "a"}))


def test_pages_that_cannot_be_followed_never_pass_for_the_whole(reach, erp):
    erp.reply = lambda seen: (200, [1], {"Link": '</orders?undeclared=2>; rel="next"'})
    pages = reach.pages("erp.listOrders")

    assert next(pages).result == [1]
    with pytest.raises(client.PagesMissing, match="the system has more"):
        next(pages)
    assert len(erp.seen) == 1


def test_a_list_is_read_whole_from_the_clients_own_address(reach, network, web, settings, monkeypatch):
    monkeypatch.setattr("gateway.calls.queries.PAGE", 2)
    settings.REACH_PUBLIC_URL = web.url.replace("127.0.0.1", "localhost")
    made = [reach.call("erp.getOrder", {"id": n}).id for n in range(3)]

    assert [answer.id for answer in reach.calls(status="succeeded")] == made[::-1]
    assert {request.url.host for request in network.requests} == {"127.0.0.1"}
    assert {tool.name: tool.risk for tool in reach.tools()}["erp.refund"] == "high"


def test_without_an_answer_the_error_has_the_key_that_finds_the_call(reach, network, erp):
    network.faults += [lose_answer] + [down] * 4
    with pytest.raises(client.NoAnswer, match="may have run") as lost:
        reach.call("erp.updateOrder", UPDATE)

    assert reach.call("erp.updateOrder", UPDATE, idempotency_key=lost.value.idempotency_key).status == "succeeded"
    assert len(erp.seen) == 1

    network.faults += [down] * 5
    with pytest.raises(client.NoAnswer) as unsent:
        reach.call("erp.updateOrder", UPDATE)
    assert unsent.value.idempotency_key is None


@pytest.mark.parametrize("stop", ["grant", "session"])
def test_a_refusal_after_a_lost_answer_does_not_claim_that_nothing_ran(reach, network, agent, erp, stop):
    def lose_and_revoke(send):
        send()
        if stop == "session":
            kill_switches.end_sessions(Session.objects.all(), by="operator")
        else:
            set_roles(agent.agent, [], by="operator")
        raise httpx.ReadError("reset")

    network.faults.append(lose_and_revoke)
    with pytest.raises(client.NoAnswer, match="may have run"):
        reach.call("erp.updateOrder", UPDATE)
    assert len(erp.seen) == 1


def test_an_unknown_write_is_not_sent_again(reach, network, erp):
    erp.script.append(CLOSE)
    with pytest.raises(client.OutcomeUnknown) as unknown:
        reach.call("erp.updateOrder", UPDATE)

    assert [request.url.path for request in network.requests] == ["/v1/token", "/v1/calls"]
    assert (reach.get(unknown.value.answer).status, len(erp.seen)) == ("unknown", 1)


def test_errors_are_named_for_what_happened(reach, company, erp, ben):
    with pytest.raises(client.NotGranted):
        reach.call("erp.cancelOrder", {"id": 7})
    with pytest.raises(client.InvalidParams, match="`id`"):
        reach.call("erp.getOrder", {"id": "seven"})
    with pytest.raises(client.NotFound):
        reach.get("00000000-0000-0000-0000-000000000000")
    with pytest.raises(client.Refused, match="surrogate"):
        reach.call("erp.updateOrder", {"id": 7, "body": {"note": "\ud800"}})

    erp.script.append((400, {"why": "frozen"}))
    with pytest.raises(client.Failed) as failed:
        reach.call("erp.updateOrder", UPDATE, idempotency_key="k")
    assert "frozen" in str(failed.value.upstream) and "frozen" not in repr(failed.value)
    with pytest.raises(client.IdempotencyConflict):
        reach.call("erp.updateOrder", UPDATE | {"id": 8}, idempotency_key="k")

    held = reach.submit("erp.refund", REFUND)
    approvals.reject(held.id, by=ben, comment="Too late.")
    with pytest.raises(client.Rejected) as rejected:
        reach.wait(held)
    assert rejected.value.comment == "Too late."
    with pytest.raises(client.Cancelled):
        reach.wait(reach.cancel(reach.submit("erp.refund", {"body": {"amount": 1}})))

    company.connector("erp", erp.url, settings={"mode": "shadow"})
    with pytest.raises(client.Shadowed):
        reach.call("erp.updateOrder", UPDATE)
    assert len(erp.seen) == 1


def test_a_long_retry_after_is_left_to_the_application(reach, agent, network):
    services.save_agent("helpdesk", agent.agent.stored_settings | {"limits": {"session": "1/d"}}, by="operator")
    reach.call("erp.getOrder", {"id": 7})
    with pytest.raises(client.RateLimited) as limited:
        reach.call("erp.getOrder", {"id": 7})

    assert limited.value.retry_after > 30 and len(network.requests) == 3


def test_a_wait_outlasts_an_outage(reach, network, company, ben):
    held = reach.submit("erp.refund", REFUND)
    company.approve({"id": held.id}, ben)
    work()
    network.faults += [down] * 6

    assert reach.wait(held).result == {"did": "POST"}


def test_a_challenge_and_a_confirmation(agent, company, erp):
    company.tool("erp.updateOrder", challenge=True)
    company.tool("erp.listOrders", confirm="user")
    with Client(user="ana") as reach:
        with pytest.raises(client.ChallengeRequired) as asked:
            reach.call("erp.updateOrder", UPDATE)
        assert asked.value.preview["params"] == UPDATE
        reach.call("erp.updateOrder", UPDATE, challenge=asked.value.challenge)

        held = reach.submit("erp.listOrders")
        assert reach.confirm(held, "confirm")["status"] == "queued"
        work()
        reach.wait(held)
    assert [seen.method for seen in erp.seen] == ["PATCH", "GET"]


def test_tasks_and_threads_that_start_together_share_one_session(agent):
    async def together():
        async with AsyncClient(user="tasks") as reach:
            await asyncio.gather(*(reach.call("erp.getOrder", {"id": n}) for n in range(4)))

    with Client(user="threads") as reach, ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: reach.call("erp.getOrder", {"id": n}), range(4)))
        threads.submit(asyncio.run, together()).result()

    assert sorted(Session.objects.exclude(user="").values_list("user", flat=True)) == ["tasks", "threads"]


def test_a_token_is_renewed_in_its_session_until_staff_end_that(agent, erp):
    with Client(user="ana", tenant="north", scope=["erp.get*"]) as first:
        first.call("erp.getOrder", {"id": 7})
        first.session.renew_at = 0
        first.call("erp.getOrder", {"id": 7})
        with Client(user="ana", tenant="north", session_id=first.session_id) as second:
            assert [tool.name for tool in second.tools()] == ["erp.getOrder"]
        first.session.token = "replaced"  # As a gateway that has not cached it sees it now.
        first.call("erp.getOrder", {"id": 7})
        assert (len(events("session.continued")), Session.objects.filter(user="ana").count()) == (3, 1)

        kill_switches.end_sessions(Session.objects.all(), by="operator")
        with pytest.raises(client.AuthenticationFailed):
            first.call("erp.getOrder", {"id": 7})
        assert Session.objects.filter(user="ana").count() == 1
    assert len(erp.seen) == 3


def test_a_verified_session_is_renewed_with_a_fresh_jwt(agent, provider):  # noqa: F811
    services.save_agent("helpdesk", {"user": "verified", "identity_provider": provider.settings}, by="operator")
    with Client(user_token=provider.token) as reach:
        reach.call("erp.getOrder", {"id": 7})
        reach.session.renew_at = 0
        reach.call("erp.getOrder", {"id": 7})

    assert [event["user"] for event in events("session.continued")] == ["u-17"]


def test_a_delegation_opens_one_session_and_never_a_second(agents, company, network, web, erp):  # noqa: F811
    company.grant("b", "erp.getOrder")

    def deliver(invocation):
        http = httpx.Client(transport=network)
        reach = Client(web.url, "b", agents["b"].secret, delegation=invocation.delegation, http=http)
        reach.call("erp.getOrder", {"id": 7})
        reach.session.token = "ended"
        try:
            reach.call("erp.getOrder", {"id": 8})
        except client.AuthenticationFailed:
            return "stopped"

    Courier.deliver = deliver

    assert agents["a"].call("to.b")["result"] == "stopped"
    assert [seen.path for seen in erp.seen] == ["/orders/7"]
    assert Session.objects.get(parent__isnull=False).user == "ana"


def test_slips_in_setting_up_name_their_cause(agent, web, monkeypatch):
    with pytest.raises(client.AuthenticationFailed) as wrong, Client(secret="wrong") as reach:
        reach.tools()
    assert wrong.value.code == "invalid_client"
    with pytest.raises(client.NoAnswer, match="HTTP 404 for /gateway/v1/token"), Client(f"{web.url}/gateway") as reach:
        reach.tools()
    with Client(token=agent.token) as reach:
        assert reach.tools() and agent.token not in repr(reach.session)
        with pytest.raises(ValueError, match="not the id of a call"):
            reach.get("../tools")
    with pytest.raises(ValueError, match="empty `scope`"):
        Client(scope=[])
    with pytest.raises(ValueError, match="alone"):
        Client(token=agent.token, user="ana")
    monkeypatch.delenv("REACH_SECRET")
    with pytest.raises(ValueError, match="REACH_SECRET"):
        Client()


def test_the_client_knows_every_status():
    assert set(client.Status.__args__) == set(Status)


def test_a_callback_is_accepted_only_as_the_gateway_signed_it(reach, agent, erp):
    services.save_agent("helpdesk", agent.agent.stored_settings | {"callback_url": erp.url}, by="operator")
    secret = callbacks.callback_secret(agent.agent, by="operator")
    call = reach.cancel(reach.submit("erp.refund", REFUND))
    callbacks.announce()
    deliver()
    (sent,) = erp.seen
    headers = dict(sent.headers)

    assert client.verify_callback(secret, sent.body, headers) == client.Callback(
        call.id, "erp.refund", "cancelled", call.trace_id
    )
    then = datetime.now(UTC) - timedelta(minutes=6)
    old = {
        "webhook-timestamp": str(int(then.timestamp())),
        "webhook-signature": Webhook(secret).sign(headers["webhook-id"], then, sent.body.decode()),
    }
    for body, changed in (
        (sent.body.replace(b"cancelled", b"succeeded"), {}),
        (sent.body, old),
        (sent.body, {"webhook-timestamp": str(int(time.time()) + 100)}),
        (sent.body, {"webhook-signature": "v1,é"}),
        (sent.body, {"webhook-id": "another"}),
    ):
        with pytest.raises(client.BadSignature):
            client.verify_callback(secret, body, headers | changed)
    with pytest.raises(ValueError, match="whsec_"):
        client.verify_callback("", sent.body, headers)


def said(reach, tool, arguments, key):
    return json.loads(toolkit.text_for_model(reach.run(toolkit.invoke(reach.session, tool, arguments, key))))


def test_a_replay_that_is_refused_tells_the_model_of_the_first_try(reach, company, erp):
    assert said(reach, "erp__updateOrder", UPDATE, "k")["status"] == "succeeded"
    company.tool("erp.updateOrder", ask={"body.colour": {"question": "Which colour?"}})

    assert said(reach, "erp__updateOrder", {"id": float("nan")}, "nan")["status"] == "refused"
    assert said(reach, "erp__updateOrder", UPDATE, "other")["status"] == "refused"
    assert said(reach, "erp__updateOrder", UPDATE, "k") == {"status": "succeeded", "result": {"did": "PATCH"}}
    assert len(erp.seen) == 1


def test_a_resumed_run_goes_on_in_the_paused_session(reach, erp):
    pause = toolkit.describe_pause(reach, reach.cancel(reach.submit("erp.refund", REFUND)))
    with Client() as fresh, Client() as busy:
        fresh.tools()
        busy.call("erp.getOrder", {"id": 7})
        for each in (fresh, busy):
            assert each.run(toolkit.resume(each.session, [pause], 0))[0].status == "cancelled"
        later = fresh.call("erp.getOrder", {"id": 8})

    assert str(events("call.started", call_id=later.id)[0]["session_id"]) == reach.session_id != busy.session_id


def test_a_model_can_answer_a_challenge(reach, company, erp):
    company.tool("erp.updateOrder", challenge=True)
    asked = said(reach, "erp__updateOrder", UPDATE, "first")
    assert "reach_challenge" in asked["notices"][-1] and erp.seen == []

    again = UPDATE | {"reach_challenge": asked["error"]["challenge"]}
    assert said(reach, "erp__updateOrder", again, "second")["status"] == "succeeded"
    assert [seen.json for seen in erp.seen] == [{"note": "x"}]


def test_a_large_result_is_cut_for_a_model_which_reads_on(reach, erp):
    rows = [{"id": n, "note": "x" * 100} for n in range(600)]
    erp.reply = lambda seen: rows
    first = said(reach, "erp__listOrders", {}, "k")
    rest = said(reach, "reach_result", {"id": first["cut"]["id"], **first["cut"]["rest"][0]}, "k2")

    assert first["result"] + rest["result"] == rows and len(erp.seen) == 1
    assert reach.read(first["cut"]["id"], path="599.id").result == 599
    assert said(reach, "reach_result", {"id": "last"}, "k3")["status"] == "refused"
    assert reach.call("erp.listOrders").result == rows
    assert reach.call("erp.listOrders", result_budget="20KB").cut
