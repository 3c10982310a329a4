"""A search finds every call, or says why it may not."""

import csv
import io
import json
from decimal import Decimal

import pytest
from django.utils import timezone

from audit import chain, digests, events, ids, retention
from audit.masking import DEFAULT, MAX_FOUND, Masker
from audit.models import Event
from audit.search import Search
from gateway.services import dead_letters
from tests.approvals.conftest import read
from tests.audit.conftest import call, exported, person, reach_audit
from tests.harness import work
from tests.system import CLOSE

LIST = "/admin/audit/event/"


def finds(subject, params, name="", path="", masker=DEFAULT):
    stored = events.describe(masker, params, finder=ids.Finder(name, path))["digests"]
    return not set(stored).isdisjoint(digests.of_subject_search(*subject.split(":", 1)))


@pytest.mark.parametrize(
    "params",
    [
        {"order_id": 7},
        {"body": {"orderId": "7"}},
        {"OrderID": Decimal("7.0")},
        {"orderid": " 7 "},
        {"ORDER_NO": 7},
        {"order-number": 7},
        {"order": 7},
        {"orderIDs": [6, 7]},
        {"order_ids": "6, 7"},
        {"filter[order_id]": 7},
        {"original_order_id": 7},
        {"body": {"order": {"id": 7}}},
        {"orders": [{"id": 6}, {"id": 7}]},
        {"orders": {"7": {"state": "paid"}}},
        {"order": {"data": {"id": 7}}},
        {"lines": [{"order_id": 7}]},
        {"where": {"order_id": {"in": [6, 7]}}},
        {"where": {"order": {"_eq": 7}}},
        {"body": '{"order_id": 7}'},
        {"href": "https://erp.example/orders/7?full=1"},
        {"orderIdList": [7]},
        {"order_id__in": [6, 7]},
        {"order__in": "6,7"},
        {"filter[order_id][eq]": 7},
        {"Order__c": 7},
        {"order_id_to_merge": 7},
        {"order_sn": "#7"},
        {"order_ids": "6;7|8"},
        {"orderInfo": {"id": 7}},
        {"data": {"type": "orders", "id": "7"}},
        {"object_type": "order", "object_id": 7},
        {"filters": [{"propertyName": "order_id", "operator": "EQ", "value": 7}]},
        {"domain": [["order_id", "=", 7]]},
        {"$filter": "CustomerID eq 77 and OrderID eq 7"},
        {"$filter": "Order/Id in ('6', '7')"},
        {"query": "state=open&order_id=in.(6,7)"},
        {"url": "/lines?filter=order_id%20eq%207"},
        {"q": "order:7 customer:8"},
        {"sql": "UPDATE orders SET state = 'paid' WHERE id = 7"},
        {"sql": "INSERT INTO notes (order_id, words) VALUES (7, 'late')"},
        {"xml": "<a:orderId>7</a:orderId>"},
        {"note": "Don't ship order no. 7, it's late"},
    ],
    ids=str,
)
def test_an_id_is_found_by_the_name_of_its_field(params):
    assert finds("order:7", params) and finds("Orders:7", params) and finds("order_id:7", params)
    assert not finds("order:77", params) and not finds("customer:7", params)


@pytest.mark.parametrize(
    ("subject", "name", "path", "params"),
    [
        ("order:7", "x", "/orders/{id}", {"id": 7}),
        ("id:7", "x", "/orders/{id}", {"id": 7}),
        ("order:7", "x", "/v1/orders/{key}/lines/{n}.json", {"key": 7, "n": 3}),
        ("line:3", "x", "/v1/orders/{key}/lines/{n}.json", {"key": 7, "n": 3}),
        ("order:7", "x", "/odata/SalesOrders({id})", {"id": 7}),
        ("order:7", "x", "/orders/by-id/{id}", {"id": 7}),
        ("order:7", "x", "/orders/ship", {"body": {"ids": [7]}}),
        ("order:7", "x", "/orders/ship", {"body": [7]}),
        ("order:7", "updateOrderStatus", "", {"input": {"id": "7"}}),
        ("invoice:7", "sales__invoices_update", "sales.invoices", {"where": {"id": {"eq": 7}}}),
        ("company:Acme Ltd", "x", "/companies/{name}", {"name": "ACME LTD"}),
        ("order:7", "listOrders", "/orders", {"filter": "state eq 'new' and id eq 7"}),
        ("customer:acme", "", "", {"filter": "customer_id=acme"}),
        ("customer:Acme Ltd", "", "", {"filter": "customer_id in ('Bo', 'Acme Ltd')"}),
        ("address:7", "x", "/addresses/{id}", {"id": 7}),
        ("订单:A7", "", "", {"订单编号": "a7"}),
    ],
)
def test_an_id_is_found_by_its_path_or_its_tool(subject, name, path, params):
    assert finds(subject, params, name, path)


def test_an_id_belongs_to_the_nearest_record():
    params = {"id": 7, "body": {"id": 3, "customer": {"id": 42}}}
    found = ids.Finder("addOrderLine", "/orders/{id}/lines").find(params).ids
    assert {pair for pair in found if pair[0]} == {("order", "7"), ("lin", "3"), ("customer", "42")}


def test_a_masked_id_is_found_and_a_secret_is_not():
    assert finds("order:7", {"order": 7}, masker=Masker(mask=["*"]))
    masker = Masker({"properties": {"door": {"format": "password"}}})
    params = {"api_key": "k1", "door": "4711", "url": "pg://me:hunter2@db"}
    for guess in ("api:k1", "api_key:k1", "door:4711", "url:pg://me:hunter2@db", "me:hunter2"):
        assert not finds(guess, params, masker=masker)


@pytest.mark.parametrize(
    "params",
    [
        {"ids": list(range(ids.MAX_IDS + 1))},
        {"padding": [None] * ids.MAX_VALUES, "order_id": 7},
        {f"field{number}": None for number in range(ids.MAX_NAMES + 1)},
        {"body": json.dumps({"note": " " * ids.MAX_TEXT, "order_id": 7})},
        {"order_id": "7" * (ids.MAX_LENGTH + 1)},
        {"order_id": "7777", "token": "7777"},
        {"filter": "order_id eq 7777", "token": "7777"},
        {"filter": "state eq 'new' and " * (ids.MAX_TEXT // 10) + "order_id eq 7"},
        {"email": [f"{number}@example.com" for number in range(MAX_FOUND + 1)]},
    ],
)
def test_a_call_with_more_than_can_be_searched_says_so(params):
    described = events.describe(DEFAULT, params)
    assert described["indexed"] is False
    assert len(described["digests"]) <= ids.MAX_IDS + 10


def test_a_file_or_a_long_letter_does_not_make_a_search_incomplete():
    params = {"scan": "ab/7+" * ids.MAX_TEXT + "==", "letter": "We sent 2 boxes at 09:15, as agreed. " * 200}
    assert events.describe(DEFAULT, params)["indexed"] is True


@pytest.fixture
def auditor(client, db):
    client.force_login(person("ana", "view_event", "export_event"))
    return client


def unindexed_call(**who):
    described = {"params": {"id": 7}, "reason": "", "digests": []}  # As version 0.1.0 wrote it.
    call_id = "0" * 8 + "-0000-0000-0000-" + "0" * 12
    events.record("call.finished", actor="agent:old", call_id=call_id, described=described, **who)


@pytest.mark.parametrize(
    ("cause", "said"),
    [
        (unindexed_call, "before ids became searchable"),
        (lambda: call({"ids": list(range(ids.MAX_IDS + 1))}), "are not searchable"),
        (lambda: (call(), chain.seal(), retention.archive(timezone.now(), by="operator")), "are archived"),
    ],
)
def test_the_page_and_each_export_say_where_a_search_may_miss_calls(auditor, tmp_path, cause, said):
    cause()
    since = timezone.now().isoformat()
    call({"order_id": 7})
    assert said in auditor.get(LIST, {"subject": "order:7"}).text
    (tmp_path / "export").write_text(reach_audit("export", "--subject", "order:7"))
    assert said in reach_audit("verify", tmp_path / "export")
    *_, last = csv.DictReader(io.StringIO(reach_audit("export", "--subject", "order:7", "--format", "csv")))
    assert last["type"] == "export.incomplete" and said in last["reason"]
    assert said in auditor.post(LIST, {"subject": "order:8", "export": "jsonl"}, follow=True).text

    assert auditor.get(LIST, {"subject": "order:7", "since": since}).context["gaps"] == []
    assert "incomplete" not in reach_audit("export", "--subject", "order:7", "--since", since)


def test_one_row_per_call_selects_by_when_the_call_was_made(auditor):
    earlier = call(status="unknown")
    since = timezone.now().isoformat()
    settled, resubmitted = call(status="unknown"), call(status="unknown")
    until = timezone.now().isoformat()
    call()
    events.record("call.settled", actor="staff:ben", call_id=settled, status="succeeded")
    events.record("call.resubmitted", actor="staff:ben", call_id=resubmitted, status="failed")
    events.record("call.settled", actor="staff:ben", call_id=earlier, status="failed")

    rows = exported("--calls", "--since", since, "--until", until)
    assert [(row["call_id"], row["status"]) for row in rows] == [
        (str(settled), "succeeded"),
        (str(resubmitted), "failed"),
    ]
    page = auditor.get(LIST, {"calls": "on", "since": since, "until": until})
    assert [event.call_id for event in page.context["events"]] == [resubmitted, settled]
    assert all(since <= made.isoformat() < until for _event, made in page.context["rows"])
    assert str(earlier) not in reach_audit("export", "--calls", "--since", since)
    assert exported("--calls", "--status", "unknown") == []


def test_a_call_that_ends_while_an_export_begins_keeps_its_row(db):
    running = call(status=None)
    chain.seal()
    events.record("call.finished", actor="agent:helpdesk", call_id=running, status="succeeded")
    search = Search({"calls": True})
    assert search.is_valid()
    assert search.events(chain.head()).filter(seal__isnull=False).get().status == "running"


def test_export_pressed_before_search_takes_the_typed_filters(auditor):
    call()
    wanted = call({"email": "ana@example.com"})
    download = auditor.post(LIST, {"value": "ana@example.com", "calls": "on", "export": "jsonl"}, follow=True)
    assert [json.loads(line)["call_id"] for line in download.getvalue().splitlines()] == [str(wanted)]
    assert "example" not in str(download.redirect_chain)
    assert "Write a date" in auditor.post(LIST, {"since": "soon", "export": "csv"}).text
    assert Event.objects.filter(type="audit.exported").count() == 1


def test_a_search_by_id_finds_calls_of_every_tool_and_every_end_with_no_setting(company, system):
    company.connector("erp", system.url, mapping={"updateOrder": {"params": {"id": "ticket"}}})
    agent = company.agent("erp.getOrder", "erp.updateOrder", "erp.cancelOrder", "erp.refund", hide=["id"])
    calls = [
        agent.call("erp.getOrder", {"id": "7"}),
        agent.call("erp.updateOrder", {"ticket": 7, "body": {}}),
        agent.call("erp.refund", {"body": {"amount": 5, "order_id": 7}}, idempotency_key="once"),
        agent.call("erp.cancelOrder", {"id": 7}),
        agent.call("erp.replaceOrder", {"id": 7, "body": {}}),
        agent.call("erp.refund", {"body": {"order_id": 7}}),
        agent.call("erp.dropOrder", {"id": 7}),
    ]
    agent.call("erp.refund", {"body": {"amount": 7, "order_id": 8, "customer_id": "7"}})
    assert [seen.path for seen in system.seen] == ["/orders/7", "/orders/7", "/refunds", "/refunds"]

    rows = exported("--calls", "--subject", "order:7")
    assert [row["call_id"] for row in rows] == [each["id"] for each in calls]
    assert [row["status"] for row in rows] == ["succeeded"] * 3 + ["pending_approval"] + ["refused"] * 3


def test_one_row_per_call_shows_a_resubmission_and_who_sent_it(company, erp):
    agent, sam = company.agent("erp.refund"), company.staff("sam", "security")
    erp.script.append(CLOSE)
    first = agent.call("erp.refund", {"body": {"amount": 5, "order_id": 7}})
    second = dead_letters.resubmit(first["id"], by=sam, even_unknown=True)
    work()
    assert (first["status"], len(erp.seen)) == ("unknown", 2)

    old, new = exported("--calls", "--subject", "order:7")
    assert (old["status"], old["resubmitted_as"]) == ("failed", second.id)
    assert (new["status"], new["replaces"], new["resubmitted_by"]) == ("succeeded", first["id"], "staff:sam")
    assert "Resubmitted by staff:sam" in read(sam, f"{LIST}?calls=on")
