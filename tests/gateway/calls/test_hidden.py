"""Hidden stays hidden, wherever in a reply it shows."""

import json

import pytest

from registry.redaction import Redactor, matched, texts
from registry.redaction.fields import MASKED, WITHHELD
from tests.harness import work

PHONE = "555-0100"
RESOURCE = {"uri": "file:///ana", "text": f"Ana, {PHONE}"}


def dumps(value):
    return json.dumps(value, separators=(",", ":"))


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        ({"data": json.dumps({"id": 1, "phone": PHONE})}, {"data": '{"id":1}'}),
        ({"data": json.dumps(json.dumps([{"Phone": PHONE}]))}, {"data": dumps("[{}]")}),
        ({"data": '{"id": 1}'}, {"data": '{"id": 1}'}),
        ({"data": '{"a": {"phone": "555-0100"}, "a": 1}'}, {"data": None}),
        ({"log": f"Saved {{'phone': '{PHONE}'}}"}, {"log": None}),
        ({"log": f'Saved {{"\\u0070hone": "{PHONE}"}}'}, {"log": None}),
        ({"xml": f"<c:Phone kind='home'>{PHONE}</c:Phone>"}, {"xml": None}),
        ({"csv": f"name,phone\nAna,{PHONE}"}, {"csv": None}),
        ({"next": f"/c?x=1%26phone%3D{PHONE}"}, {"next": None}),
        ({"lines": ["Ana", f"phone {PHONE}"]}, {"lines": ["Ana", None]}),
        ([f"Ana, {PHONE}", {"id": 1}, '["Ana"]'], [None, {"id": 1}, "[null]"]),
        ([{"type": "resource", "resource": RESOURCE}], [{"type": "resource", "resource": RESOURCE | {"text": None}}]),
        ({"file": {"content_type": "application/pdf", "base64": "AAAA"}}, {"file": None}),
        ({"phone": PHONE, "message": "Call (555) 0100 today"}, {"message": "Call ([hidden] today"}),
        ({"phone": 5550100, "contact": 5550100, "by": {PHONE: 1}}, {"contact": "[hidden]", "by": {}}),
        ({"phone": {"owner": "张三"}, "note": "请联系张三先生"}, {"note": "请联系[hidden]先生"}),
        ({"customer.phone": PHONE, "custom": [{"name": "Phone", "value": PHONE}]}, {"custom": [{"name": "Phone"}]}),
        ({"card": {"raw": "number=4242"}, "raw": "number=7"}, {"card": {"raw": None}, "raw": "number=7"}),
        ({"phone": "ana@example.com", "a": "/u?to=ana%40example.com"}, {"a": None}),
        ({"phone": "ana@example.com", "a": "ana&#64;example.com", "b": "ana%2540example.com"}, {"a": None, "b": None}),
        ({"phone": "Zoë Lima", "a": "For Zo\\u00eb Lima", "b": "To:\\nZoë Lima"}, {"a": None, "b": None}),
        ({"phone": "ana%40example.com", "a": "To ana@example.com"}, {"a": "To [hidden]"}),
        ({"phone": "555-010-0199", "a": "To +15550100199", "b": "tel5550100199"}, {"a": None, "b": "tel[hidden]"}),
        ({"phone": "+1-555-010-0199", "a": "Sent to 555-010-0199"}, {"a": None}),
        ({"columns": ["name", "phone"], "rows": [["Ana", PHONE]]}, {"columns": ["name", "phone"], "rows": None}),
        ({"data": [[PHONE]], "meta": [{"name": "Phone"}]}, {"data": None, "meta": [{"name": "Phone"}]}),
        ({"head": ["phone"], "rows": [{"f": [{"v": PHONE}]}]}, {"head": ["phone"], "rows": [{"f": None}]}),
        ({"values": [["name", "phone"], ["Ana", PHONE]]}, {"values": None}),
        ({"a": [["phone", PHONE]], "b": ["phone", PHONE], "c": ["name,phone", "Ana,x"]}, dict.fromkeys("abc")),
        ({"a": [{"type": "phone", "value": PHONE}]}, {"a": [{"type": "phone"}]}),
        ({"fieldName": "phone", "fieldValue": PHONE}, {"fieldName": "phone"}),
        ({"field": {"id": "phone"}, "text": PHONE}, {"field": {"id": "phone"}}),
        ({"op": "add", "path": "/a/phone", "value": PHONE}, {"op": "add", "path": "/a/phone"}),
        (dict.fromkeys(["@phone", "$phone", "phone ", "customer[phone]", "ns:phone", "card[number]"], PHONE), {}),
        ({"a": f"Her phone number is {PHONE}", "b": f"Phone - {PHONE}", "c": "phone a@b.org"}, dict.fromkeys("abc")),
        ({"a": "phone\tx", "b": "| phone | x |", "c": "<td>phone</td><td>x</td>"}, dict.fromkeys("abc")),
        ({"phone": {"id": "X1234567"}, "a": "X1234567", "b": "Is X1234567"}, {"a": "[hidden]", "b": "Is [hidden]"}),
        # What only resembles a hidden value stays.
        ({"phone": "open", "state": "open", "note": "Order by phone"}, {"state": "open", "note": "Order by phone"}),
        ([{"phone": 300, "a": "Dial 300"}, {"a": "Model 300"}], [{"a": "Dial [hidden]"}, {"a": "Model 300"}]),
    ],
)
def test_a_result_keeps_nothing_of_a_hidden_field(reply, shown):
    before = dumps(reply)
    assert Redactor(["phone", "card.number"]).result(reply) == shown and dumps(reply) == before


@pytest.mark.parametrize(
    "reply",
    [
        {"columns": ["name", "city"], "rows": [["Ana", "Lima"]]},
        {"channels": ["phone", "post"], "tags": ["new", "big"], "data": [{"id": 1}, {"id": 2}]},
        {"items": [{"id": 5, "name": "Phone", "price": 300}], "sku": "phone-case-123", "link": "/a%20b?c=1&amp;d=2"},
        {"type": "phone", "text": "Asked for a refund by phone. Order 12345 is late."},
    ],
)
def test_a_result_with_no_hidden_value_is_left_alone(reply):
    assert Redactor(["phone"]).result(reply) == reply


def test_a_hidden_object_does_not_hide_the_id_and_date_of_its_record():
    order = {"id": 1234567, "placed": "2027-01-01", "note": "Order 1234567 left"}
    cost = {"orderId": 1234567, "at": "2027-01-01", "account": "DE4455667788"}
    assert Redactor(["cost"]).result(order | {"cost": cost, "to": "DE4455667788"}) == order | {"to": "[hidden]"}


def test_a_sentence_may_spell_a_fields_name_in_words():
    assert Redactor(["dateOfBirth"]).result({"note": "Date of birth: 1 May"}) == {"note": None}


def test_an_error_gives_no_value_under_another_name():
    kept = {"code": "E42", "status": 409, "request_id": "r-81", "order": 17, "field": "phone", "final": True}
    quoted = {"conflict": PHONE, "cause": f"duplicate {PHONE}", "detail": 5550100, "existing": 5550100}
    assert Redactor(["phone"], params={"id": 17}).error(kept | quoted) == kept | dict.fromkeys(quoted)


@pytest.mark.parametrize("rule", [{"hide": ["phone"]}, {"hide": [], "returns": ["id"]}])
def test_a_sentence_of_an_error_passes_only_where_it_is_plain(rule):
    def shown(**error):
        return Redactor(**rule, params={"order": "A-17"}).error(error)

    plain = {"code": "E42", "message": "Order A-17 is closed. Try another.", "detail": "Not found", "error": "NO_STOCK"}
    assert shown(**plain) == plain
    for text in (f"{PHONE} is taken", PHONE, "It belongs to Ana", "Duplicate 'ana'", "ana@example.com", "张三已冻结"):
        assert shown(code="E42", detail=text) == {"code": "E42", "detail": None}
    assert shown(message=f"Cannot call {PHONE}", phone=PHONE) == {"message": "Cannot call [hidden]"}
    assert PHONE not in dumps(shown(detail=[{"loc": ["body", "phone"], "input": PHONE}, {"phone": PHONE}]))


def test_returns_keeps_no_more_than_it_lists():
    customers = [json.dumps({"name": "Ana", "phone": PHONE}), f"Ana, {PHONE}", {"name": "Ben", "phone": PHONE}]
    redactor = Redactor([], ["customer.name"])
    assert redactor.result({"customer": customers}) == {"customer": ['{"name":"Ana"}', None, {"name": "Ben"}]}
    assert redactor.notices == [WITHHELD]
    error = {"code": {"cost": 1}, "detail": {"cost": 1}, "error": {"code": "E", "cost": 1}}
    assert Redactor([], ["id"]).error(error) == {"error": {"code": "E"}}


def test_an_echo_does_not_confirm_a_guess():
    guesses = {"q": f"555-0099 {PHONE}"}
    assert Redactor(["phone"], params=guesses).result(guesses | {"phone": PHONE}) == guesses


def test_the_filter_tells_which_paths_matched():
    assert matched({"a": json.dumps({"card": {"Number": 1}})}, ["Card.number", "phnoe"]) == {"Card.number"}


def test_the_work_grows_with_the_reply_and_no_faster(monkeypatch):
    looks, search = [], texts.bisect_left
    monkeypatch.setattr(texts, "bisect_left", lambda *given: looks.append(1) or search(*given))
    rows = [{"phone": f"555-{n:04}", "note": f"Call 555-{n:04} now"} for n in range(1000)]
    assert Redactor(["phone"]).result(rows) == [{"note": "Call [hidden] now"}] * 1000 and len(looks) < 10_000
    looks.clear()
    repeats = {"phone": "a " * 200 + "b", "note": "a " * 5000}
    assert Redactor(["phone"]).result(repeats) == {"note": None} and len(looks) < 50_000
    deep = PHONE
    for _ in range(5):
        deep = json.dumps(deep).join(["[" * 60, "]" * 60])
    assert PHONE not in dumps(Redactor(["phone"]).result({"deep": deep}))


def test_answers_polls_and_replays_are_filtered_alike(company, erp):
    record = {"id": 7, "phone": PHONE, "note": f"Call {PHONE}", "raw": json.dumps({"phone": PHONE})}
    erp.reply = lambda seen: record if seen.method == "GET" else (409, {"detail": f"{PHONE} is blocked", "code": "E1"})
    agent = company.agent("erp.getOrder", "erp.refund", hide=["phone"])

    read = agent.call("erp.getOrder", {"id": 7})
    assert (read["result"], read["notices"]) == ({"id": 7, "note": "Call [hidden]", "raw": "{}"}, [MASKED])
    refund = {"body": {"amount": 1}}
    queued = agent.call("erp.refund", refund, mode="async", idempotency_key="k")
    work()
    refused = agent.poll(queued)
    assert (refused["error"]["upstream"], refused["notices"]) == ({"detail": None, "code": "E1"}, [WITHHELD])
    later = [agent.call("erp.refund", refund, idempotency_key="k"), agent.get("/v1/calls")]
    assert [PHONE in each.response.text for each in later] == [False] * 2
    assert [seen.path for seen in erp.seen] == ["/orders/7", "/refunds"]
