import gzip

import pytest

from registry.validation import Invalid, Validator
from tests.harness import events


def note(value):
    return b'{"tool":"erp.updateOrder","params":{"id":1,"body":{"note":"x","more":%b}}}' % value


def test_what_could_be_read_in_two_ways_or_not_at_all_gets_a_400(company, erp):
    agent = company.agent("erp.updateOrder", "erp.cancelOrder")
    causes = {
        note(b'"a\\u0000b"'): "NUL",
        note(b'{"a\\u0000":1}'): "NUL",
        note(b'"\\ud800"'): "surrogate",
        note(b"NaN"): "NaN",
        note(b"-Infinity"): "Infinity",
        note(b"1e999999999"): "digits",
        note(b"1e99999999999999999999999"): "digits",
        note(b"9" * 5000): "digits",
        note(b'{"a":1,"a":2}'): "duplicate",
        b'{"tool":"erp.updateOrder","tool":"erp.cancelOrder"}': "duplicate",
        note(b"[" * 62 + b"]" * 62): "64 levels",
        note(b"[" * 200_000 + b"]" * 200_000): "64 levels",
        note(b'"\xff"'): "UTF-8",
        b"": "not valid JSON",
        b"[]": "object",
        b'{"tool":1}': "tool",
        b'{"tool":"erp.updateOrder","parameters":{}}': "parameters",
        b'{"tool":"erp.updateOrder","params":"id=1"}': "params",
        b'{"tool":"erp.updateOrder","timeout_ms":0}': "timeout_ms",
        b'{"tool":"erp.updateOrder","context":{"a":{}}}': "context",
    }

    for body, cause in causes.items():
        answer = agent.post("/v1/calls", body)
        assert (answer.http, answer["status"], answer.code) == (400, "refused", "invalid_request"), body[:80]
        assert cause in answer["error"]["message"]

    assert erp.seen == []
    assert len(events("call.refused")) == len(causes)


def test_a_request_at_the_limits_is_served(company, erp):
    agent = company.agent("erp.updateOrder")

    for body in (note(b"[" * 61 + b"]" * 61), note(b'"%b"' % (b"x" * 1_000_000)), b"\xef\xbb\xbf" + note(b"1")):
        assert agent.post("/v1/calls", body)["status"] == "succeeded"


@pytest.mark.parametrize("chunked", [False, True])
def test_a_request_past_the_size_limit_gets_a_413(company, erp, settings, chunked):
    settings.REACH_MAX_REQUEST_BYTES = 1000
    body = note(b'"%b"' % (b"x" * 1000))

    answer = company.agent("erp.updateOrder").post("/v1/calls", iter([body[:600], body[600:]]) if chunked else body)

    assert (answer.http, answer.code, erp.seen) == (413, "too_large", [])


def test_a_reply_that_unpacks_past_the_limit_is_not_read(company, erp):
    erp.reply = lambda seen: (200, gzip.compress(b'"%b"' % (b"x" * 11_000_000)), {"Content-Encoding": "gzip"})
    agent = company.agent("erp.getOrder", "erp.refund")

    read, write = agent.call("erp.getOrder", {"id": 1}), agent.call("erp.refund", {"body": {"amount": 1}})

    assert (read.http, read.code, read["error"]["retryable"]) == (502, "upstream_error", False)
    assert (write["status"], write["result"], len(write["notices"])) == ("succeeded", None, 1)


def test_odd_characters_in_a_reply_do_not_undo_a_success(company, erp):
    agent = company.agent("erp.refund")

    for at, reply in enumerate([b'{"a":"\\u0000"}', b'{"a":"\\ud800"}', b'{"a":NaN}', b'{"a":1e999999}', b"\xff\xfe"]):
        erp.script.append(reply)
        answer = agent.call("erp.refund", {"body": {"amount": 1}}, idempotency_key=str(at))
        assert answer["status"] == agent.poll(answer)["status"] == "succeeded"


def test_wrong_routes_methods_hosts_and_queries_get_clear_answers(company, erp, web):
    agent = company.agent("erp.getOrder")

    assert agent.get("/v1/nothing").code == "not_found"
    assert agent.get("/v1/calls/not-an-id").code == "not_found"
    assert agent.get("/v1/calls/0190a000-0000-7000-a000-000000000000", wait="nan").code == "invalid_request"
    assert agent.get("/v1/calls", status="done").code == "invalid_request"
    assert agent.get("/v1/calls", idempotency_key="\x00")["results"] == []
    assert agent.get("/v1/tools/%00").code == "not_granted"
    assert web.http.put("/v1/calls").headers["Allow"] == "GET, POST"
    assert web.http.get("/v1/tools", headers=agent.headers | {"Host": "elsewhere.example"}).status_code == 400
    assert web.http.get("/healthz").headers["X-Content-Type-Options"] == "nosniff"
    assert web.http.get("/readyz").status_code == 200


def test_a_key_that_differs_only_in_case_cannot_carry_a_second_amount(company, erp):
    agent = company.agent("erp.refund", when="params.body.amount < 5")

    answer = agent.call("erp.refund", {"body": {"amount": 1, "Amount": 99999}})

    assert ([detail["param"] for detail in answer["error"]["details"]], erp.seen) == (["body.Amount"], [])
    assert agent.call("erp.refund", {"body": {"amount": 1, "labels": {"Amount": 2}}}).http == 200


def test_a_deep_mistake_in_a_recursive_schema_is_refused_without_trying_every_branch():
    def branch(word):
        return {"required": ["op"], "properties": {"args": {"items": {"$ref": "#/$defs/F"}}, "op": {"const": word}}}

    shared = {"F": {"oneOf": [branch("and"), branch("or"), {"required": ["field"]}]}}
    validator = Validator({"properties": {"body": {"$ref": "#/$defs/F"}}, "$defs": shared})
    bad, good = {"feild": "a"}, {"field": "a"}
    for _ in range(30):
        bad, good = ({"args": [each], "op": "or"} for each in (bad, good))

    assert validator.prepare({"body": good}).params == {"body": good}
    with pytest.raises(Invalid):
        validator.prepare({"body": bad})


def test_a_flood_of_refused_calls_is_slowed_and_counted(company, erp, second_web, monkeypatch):
    monkeypatch.setattr("gateway.limits.rates.REFUSALS", "3/min")
    agent = company.agent("erp.getOrder").session(second_web)

    assert [agent.call("erp.nothing").http for _ in range(5)] == [403] * 3 + [429] * 2
    assert agent.call("erp.getOrder", {"id": 1}).http == 200
    second_web.stop()
    assert (len(events("call.refused")), events("request.flood")[0]["count"]) == (3, 2)


def test_a_systems_error_is_stored_without_escaped_copies_of_masked_values(company, erp):
    company.tool("erp.getFile", mask=["name"])
    erp.reply = lambda seen: (404, {"message": f"No {seen.path} in session zq-opaque"})

    company.agent("erp.getFile").call("erp.getFile", {"name": "María Silva"}, context={"session_token": "zq-opaque"})

    assert events("call.finished")[0]["error"]["upstream"] == {"message": "No /files/[masked] in session [secret]"}
