"""Page one never passes for the whole: headers and `next`, at both doors and under every rule."""

import base64
import copy

import pytest

from registry import services
from registry.adapters.base import ACCEPTED, NO_NEXT, NOT_WHOLE, BadConfig
from tests.gateway.api.mcp_wire import Wire, text
from tests.harness import events, work
from tests.system import ERP

PAGED = copy.deepcopy(ERP)
LIST = PAGED["paths"]["/orders"]["get"]
LIST["parameters"] += [
    {"name": "page", "in": "query", "schema": {"type": "integer"}},
    {"name": "cursor", "in": "query", "schema": {"type": "string"}},
]
DECLARED = {"X-Region": "eu", "X-Owner-Email": "bo@example.com", "X-Auth-Token": "t0ken", "Set-Cookie": "a=b"}
LIST["responses"]["200"]["headers"] = {name: {"schema": {"type": "string"}} for name in DECLARED}
ROWS = [{"id": 1, "email": "ana@example.com"}]


@pytest.fixture
def paged(company, erp):
    company.connector("shop", erp.url, PAGED)
    return erp


def page(query, rows=ROWS, **headers):
    return 200, rows, {"Link": f'</orders?{query}>; rel="next"', "X-Total-Count": 66, **headers}


def test_an_agent_gets_every_row_by_following_next_and_never_sees_a_bound_parameter(company, paged):
    def reply(seen):
        number = int(seen.query.get("page", 1))
        rows = list(range(66))[(number - 1) * 30 : number * 30]
        return page(f"customer_id=ana&limit=30&page={number + 1}", rows) if number < 3 else rows

    paged.reply = reply
    agent = company.agent("shop.listOrders", bind={"customer_id": "session.user"}, session={"user": "ana"})

    answers = [agent.call("shop.listOrders", {"limit": 30})]
    while "next" in answers[-1]:
        answers.append(agent.call("shop.listOrders", answers[-1]["next"]["params"]))

    assert [row for answer in answers for row in answer["result"]] == list(range(66))
    assert answers[0]["next"] == {"params": {"limit": 30, "page": 2}}
    assert answers[0]["headers"] == {"x-total-count": "66"}
    assert [seen.query["customer_id"] for seen in paged.seen] == ["ana"] * 3


def test_polls_replays_the_cache_and_mcp_all_say_that_there_is_more(company, paged):
    paged.reply = lambda seen: page("cursor=abc")
    company.tool("shop.listOrders", cache="1min")
    agent = company.agent("shop.listOrders")

    queued = agent.call("shop.listOrders", mode="async")
    work()
    answers = [agent.poll(queued), *(agent.call("shop.listOrders", idempotency_key="k") for _ in range(2))]
    answers.append(agent.call("shop.listOrders"))
    over_mcp = Wire(agent).call("shop__listOrders")

    assert len(paged.seen) == 2
    for answer in [*answers, over_mcp["structuredContent"]]:
        assert (answer["next"], answer["headers"]) == ({"params": {"cursor": "abc"}}, {"x-total-count": "66"})
    assert '{"cursor":"abc"}' in text(over_mcp) and "x-total-count" in text(over_mcp)


def test_a_created_record_has_its_location_and_an_accepted_one_is_not_done(company, erp):
    erp.script = [(201, b"", {"Location": "/things/42"}), (202, b"", {"Location": "/jobs/1?sig=abc&v=2"})]
    agent = company.agent("erp.updateOrder", hide=["phone"])

    created, accepted = (agent.call("erp.updateOrder", {"id": id, "body": {}}) for id in (1, 2))

    assert (created["result"], created["headers"], created["notices"]) == (None, {"location": "/things/42"}, [])
    assert accepted["headers"] == {"location": "/jobs/1?sig=[secret]&v=2"}
    assert "Do not report it as done" in accepted["notices"][0]


@pytest.mark.parametrize(
    ("rules", "limits", "names"),
    [
        ({}, {}, {"x-region", "x-owner-email", "location", "etag"}),
        ({"hide": ["email"]}, {}, {"x-region"}),
        ({"hide": ["id"]}, {}, {"x-region", "x-owner-email"}),
        ({}, {"returns": ["id", "region"]}, {"x-region"}),
        ({}, {"returns": ["id", "email"]}, {"location"}),
    ],
)
def test_headers_hold_no_credential_and_nothing_that_a_rule_takes_out(company, paged, rules, limits, names):
    more = {"Location": "/people/ana%40example.com", "ETag": '"1"', "Server-Name": "db7"}
    paged.reply = lambda seen: page("page=2", **DECLARED, **more)
    company.tool("shop.listOrders", **limits)

    answer = company.agent("shop.listOrders", **rules).call("shop.listOrders")

    assert (set(answer["headers"]), answer["next"]) == ({"x-total-count", *names}, {"params": {"page": 2}})


@pytest.mark.parametrize(
    ("query", "rules", "limits"),
    [
        ("undeclared=abc", {}, {}),
        ("limit=20", {}, {}),
        ("page=two", {}, {}),
        ("page=2", {"when": "!has(params.page)"}, {}),
        ("cursor=ana%40example.com", {"hide": ["email"]}, {}),
        (f"cursor={base64.b64encode(b'after:ana@example.com').decode()}", {"hide": ["email"]}, {}),
        ("cursor=ana%40example.com", {}, {"returns": ["id"]}),
    ],
)
def test_a_next_page_that_cannot_be_offered_is_still_announced(company, paged, query, rules, limits):
    paged.reply = lambda seen: page(query)
    company.tool("shop.listOrders", **limits)

    answer = company.agent("shop.listOrders", **rules).call("shop.listOrders")

    assert ("next" in answer, answer["notices"]) == (False, [NO_NEXT])


def test_next_keeps_a_parameter_that_the_link_drops_and_the_grant_needs(company, paged):
    paged.reply = lambda seen: page("page=2")
    agent = company.agent("shop.listOrders", when='params.state == "open"')

    following = agent.call("shop.listOrders", {"state": "open"})["next"]["params"]

    assert agent.call("shop.listOrders", following)["status"] == "succeeded"
    assert paged.seen[1].query == {"state": "open", "page": "2", "limit": "20"}


def test_next_is_in_the_mapping_s_names_and_a_renamed_field_stays_hidden(company, erp):
    params = {"page": "number", "late": {"constant": True}, "state": {"codes": {"unpaid": "open"}}}
    company.connector("shop", erp.url, PAGED, mapping={"listOrders": {"params": params, "result": {"email": "mail"}}})
    erp.script = [page("late=true&state=open&page=2"), page("cursor=ana@example.com", **DECLARED)]
    agent = company.agent("shop.listOrders", hide=["mail"])

    first = agent.call("shop.listOrders", {"state": "unpaid"})
    second = agent.call("shop.listOrders", first["next"]["params"])

    assert first["next"] == {"params": {"state": "unpaid", "number": 2}}
    assert erp.seen[1].query == {"late": "true", "state": "open", "page": "2", "limit": "20"}
    assert NO_NEXT in second["notices"] and "example.com" not in second.response.text


def test_a_text_that_holds_json_is_exact_unless_something_reads_its_fields(company, erp):
    file = '{\n  "name": "Ana",  "phone": "555-0100"\n}\n'
    erp.reply = lambda seen: (200, file.encode(), {"Content-Type": "text/plain; charset=utf-8"})
    plain, limited = company.agent("erp.getFile"), company.agent("erp.getFile", name="intern", hide=["phone"])

    assert plain.call("erp.getFile", {"name": "a"})["result"] == file
    assert plain.call("erp.getFile", {"name": "a"}, fields=["name"])["result"] == {"name": "Ana"}
    assert limited.call("erp.getFile", {"name": "a"})["result"] == {"name": "Ana"}


def test_a_workflow_says_when_a_step_read_only_one_page(company, paged):
    paged.reply = lambda seen: page("page=2", **{"Content-Type": "text/plain"})
    flow = {"steps": [{"name": "orders", "tool": "shop.listOrders"}], "result": "steps.orders[0].id"}
    services.save_connector("flows", "workflow", {"workflows": {"first": flow}}, {}, by="operator")

    answer = company.agent("flows.first", "shop.listOrders").call("flows.first", mode="sync")

    assert answer["result"] == 1
    assert answer["notices"] == [f"{NOT_WHOLE}: its step orders read one page, and the system has more."]


@pytest.mark.parametrize(
    "partial",
    [page("page=2"), page("undeclared=2"), (200, ROWS, {"X-Total-Count": 2}), (206, ROWS)],
    ids=["next", "no next", "total", "206"],
)
def test_a_lookup_that_sees_only_a_part_allows_nothing(company, paged, partial):
    agent = company.agent("erp.refund", require={"tool": "shop.listOrders", "when": "result.all(o, o.id != 66)"})
    paged.script = [partial, (200, ROWS, {"X-Total-Count": 1})]

    assert agent.call("erp.refund", {"body": {"amount": 1}}).code == "not_granted"
    assert [seen.method for seen in paged.seen] == ["GET"]
    assert "shop.listOrders gave only a part" in events("call.refused")[0]["why"]
    assert agent.call("erp.refund", {"body": {"amount": 1}})["status"] == "succeeded"


def test_a_workflow_says_when_a_step_was_only_accepted(company, erp):
    erp.reply = lambda seen: (202, {"job": 1})
    flow = {"steps": [{"name": "edit", "tool": "erp.updateOrder", "params": {"id": 1, "body": {"note": "'a'"}}}]}
    services.save_connector("flows", "workflow", {"workflows": {"edit": flow}}, {}, by="operator")

    answer = company.agent("flows.edit", "erp.updateOrder").call("flows.edit", mode="sync")

    assert answer["notices"] == [f"Its step edit: {ACCEPTED}"]


def test_a_rule_on_a_parameter_with_brackets_is_told_its_argument_and_next_leaves_it_out(company, erp):
    document = copy.deepcopy(ERP)
    document["paths"]["/orders"]["get"]["parameters"] += [
        {"name": name, "in": "query", "schema": {"type": "string"}} for name in ("filter[owner]", "page[after]")
    ]
    company.connector("shop", erp.url, document)
    erp.reply = lambda seen: page("filter[owner]=ana&page[after]=b")

    with pytest.raises(BadConfig, match="Did you mean 'filter_owner'"):
        company.grant("sales", "shop.listOrders", bind={"filter[owner]": "session.user"})
    agent = company.agent("shop.listOrders", bind={"filter_owner": "session.user"}, session={"user": "ana"})

    assert agent.call("shop.listOrders")["next"] == {"params": {"page_after": "b"}}
    assert erp.seen[0].query["filter[owner]"] == "ana"
