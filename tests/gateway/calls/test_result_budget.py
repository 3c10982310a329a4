"""A reply fits the model, and the rest of it can be read without calling the system again."""

import json
import random

import pytest

from audit import exactjson
from gateway.calls import cutting, selecting
from gateway.domain.answers import Outcome
from gateway.domain.reading import ResultBudget, Selection
from gateway.domain.states import Status
from gateway.models import Call
from permissions import services as permissions
from permissions.models import Grant
from registry import services
from registry.adapters.base import BadConfig
from registry.settings import AgentSettings, plain, read
from tests.gateway.api.mcp_wire import Wire, text
from tests.harness import work

OK = {"responses": {"200": {"description": "OK"}}}
API = {
    "openapi": "3.0.3",
    "info": {"title": "Archive", "version": "1"},
    "paths": {"/things": {"get": {"operationId": "get", **OK}, "post": {"operationId": "add", **OK}}},
}
LOG = "".join(f'{number:06} INFO "GET /首页" took {number % 97} ms\n' for number in range(1, 70_001))
PEOPLE = [{"id": number, "phone": f"555-01{number:05}", "note": "tea " * 20} for number in range(600)]


@pytest.fixture
def archive(company, system):
    def serve(value, status=200):
        kind, body = ("text/plain", value) if isinstance(value, str) else ("application/json", json.dumps(value))
        system.reply = lambda seen: (status, body.encode(), {"Content-Type": kind})

    company.connector("archive", system.url, API)
    system.serve = serve
    return system


def call(agent, name, arguments=None, most=50_000, **meta):
    """The answer, from a reply that is within the budget."""
    reply = Wire(agent).send("tools/call", {"name": name, "arguments": arguments or {}, "_meta": meta})
    assert len(reply.response.content) <= most
    return reply["result"]["structuredContent"]


def more(agent, first, most=50_000, **selection):
    return call(agent, "reach_result", {"id": first["id"], **selection}, most)


def test_a_line_is_found_in_a_large_log_with_no_reply_over_the_budget(company, archive):
    archive.serve(LOG)
    agent = company.agent("archive.get")

    first = call(agent, "archive__get")
    assert LOG.startswith(first["result"]) and first["result"].endswith("\n") and len(first["result"]) > 15_000
    assert first["cut"] == {
        "bytes": len(LOG.encode()),
        "outline": {"type": "string", "length": len(LOG), "lines": 70_000},
        "rest": [{"offset": len(first["result"])}],
    }
    [match] = more(agent, first, find="061234 info")["result"]
    assert (match["line"], match["text"]) == (61_234, LOG.splitlines()[61_233])
    assert more(agent, first, offset=match["offset"], limit=6)["result"] == "061234"
    assert more(agent, first, line=69_999, limit=5)["result"].splitlines() == LOG.splitlines()[-2:]
    assert more(agent, first, offset=-3)["result"] == "ms\n"
    many = more(agent, first, find="took 96")
    assert more(agent, first, **many["cut"]["rest"][0])["result"][0]["line"] == many["result"][-1]["line"] + 97
    assert len(archive.seen) == 1
    assert b"INFO" not in bytes(Call.objects.get().outcome)


def test_the_text_alone_tells_a_model_how_to_go_on(company, archive):
    archive.serve({"items": PEOPLE, "total": 600})
    result = Wire(company.agent("archive.get")).call("archive__get")
    answer = result["structuredContent"]

    assert answer["result"]["total"] == 600 and answer["result"]["items"] == PEOPLE[: len(answer["result"]["items"])]
    assert answer["cut"]["outline"]["fields"]["items"] == "array of 600"
    assert all(word in text(result) for word in ("reach_result", answer["id"], '"path":"items"', "items.phone"))


def test_the_rest_is_read_by_path_fields_and_range(company, archive):
    archive.serve({"items": PEOPLE, "a.b": {"c": 1}})
    agent = company.agent("archive.get")
    first = call(agent, "archive__get")

    assert more(agent, first, path="items", fields=["id"], offset=598)["result"] == [{"id": 598}, {"id": 599}]
    assert more(agent, first, path="items[7].phone")["result"] == PEOPLE[7]["phone"]
    assert more(agent, first, path="items.id", limit=2)["result"] == [0, 1]
    assert more(agent, first, path="/a.b/c")["result"] == 1
    assert more(agent, first, find="555-0100599")["result"][0]["path"] == "items.599.phone"
    for slip, cause in [({"path": "itmes"}, "items"), ({"path": "items.600"}, "600 items"), ({"line": 2}, "a text")]:
        error = more(agent, first, **slip)["error"]
        assert error["code"] == "invalid_params" and cause in error["message"]


def test_the_rest_is_read_under_the_grants_of_that_moment(company, archive):
    archive.serve(PEOPLE)
    agent = company.agent("archive.get", session={"user": "ana"})
    first = call(agent, "archive__get")
    assert more(agent.session(user="ben"), first)["error"]["code"] == "not_found"

    permissions.revoke(Grant.objects.all(), by="operator")
    assert more(agent, first)["error"]["code"] == "not_granted"

    company.grant("helpdesk", "archive.get", hide=["phone"])
    assert more(agent, first, find="555-01")["result"] == []
    assert more(agent, first, path="3.phone")["error"]["code"] == "invalid_params"
    assert "phone" not in json.dumps(more(agent, first, offset=100))


def test_a_result_that_fits_is_neither_cut_nor_kept(company, archive):
    archive.serve(PEOPLE[:100])
    agent = company.agent("archive.get")
    first = call(agent, "archive__get")

    assert first["result"] == PEOPLE[:100] and "cut" not in first
    assert Call.objects.values_list("request", "outcome").get() == (None, None)
    assert "not kept" in more(agent, first)["error"]["message"]


def test_the_smaller_of_the_agents_and_the_tools_budget_holds_and_a_call_only_lowers_it(company, archive):
    archive.serve(PEOPLE)
    small = company.agent("archive.get", name="small", settings={"result_budget": "2KB"})
    usual = company.agent("archive.get")
    company.tool("archive.get", result_budget="1MB")

    assert call(usual, "archive__get", most=1_000_000)["result"] == PEOPLE
    assert call(usual, "reach_call", {"tool": "archive.get", "result_budget": "5KB"}, most=5000)["cut"]
    first = call(small, "reach_call", {"tool": "archive.get", "result_budget": "1MB"}, most=2000)
    assert more(small, first, most=2000, path="599.id")["result"] == 599


def test_a_budget_is_a_size():
    assert plain(read(AgentSettings, {"result_budget": "1.5 mb"})) == {"result_budget": "1500KB"}
    for slip in (50, "50 KiB", "lots", True):
        with pytest.raises(BadConfig, match="result_budget: expected a size"):
            read(AgentSettings, {"result_budget": slip})


def test_rest_is_cut_only_where_it_asks(company, archive):
    archive.serve(PEOPLE)
    agent = company.agent("archive.get", settings={"result_budget": "30KB"})
    assert agent.call("archive.get")["result"] == PEOPLE
    assert agent.call("archive.get", result_budget="big").code == "invalid_request"
    assert 5000 < len(agent.call("archive.get", result_budget="10KB").response.content) <= 10_000

    piece = agent.call("archive.get", result_budget=True, fields=["id", "note"])
    path, found = f"/v1/calls/{piece['id']}/result", piece["result"]
    while "cut" in piece:
        assert len(piece.response.content) <= 30_000
        piece = agent.post(path, json.dumps(piece["cut"]["rest"][0]))
        found += piece["result"]
    assert found == [{"id": each["id"], "note": each["note"]} for each in PEOPLE]
    assert agent.post(path, b'{"page": 2}').code == "invalid_request"
    assert len(agent.get(f"/v1/calls/{piece['id']}", result_budget="false")["result"]) == 600


def test_held_and_repeated_calls_fit_too(company, archive, ben):
    archive.serve(PEOPLE)
    agent = company.agent("archive.add", approve_when="true")
    held = call(agent, "archive__add", idempotency_key="k")
    company.approve(held, ben)
    work()

    for name, arguments in [("reach_status", {"id": held["id"]}), ("reach_cancel", {"id": held["id"]})]:
        assert call(agent, name, arguments)["cut"]
    assert call(agent, "archive__add", idempotency_key="k")["cut"]
    assert more(agent, held, offset=-1)["result"] == PEOPLE[-1:]
    assert agent.poll(held)["result"] == PEOPLE
    assert len(archive.seen) == 1


def test_a_cached_read_can_be_read_on_under_its_own_id(company, archive):
    archive.serve(PEOPLE)
    company.tool("archive.get", cache="1min")
    agent = company.agent("archive.get")
    _, cached = call(agent, "archive__get"), call(agent, "archive__get")

    assert more(agent, cached, offset=-1)["result"] == PEOPLE[-1:]
    assert len(archive.seen) == 1


def test_facts_fit_and_outlast_a_cut(company, archive):
    archive.serve(PEOPLE)
    company.tool("archive.get", facts=["phone"])
    agent = company.agent("archive.get")
    firsts = [call(agent, "archive__get") for _ in range(2)]

    page = call(agent, "reach_facts")
    [newer], [older] = page["results"], call(agent, "reach_facts", {"cursor": page["next"]})["results"]
    assert [older["id"], newer["id"]] == [first["id"] for first in firsts]
    assert older["facts"] == [{"phone": each["phone"]} for each in PEOPLE]
    assert more(agent, firsts[0], path="599")["result"] == PEOPLE[599]


def test_a_workflows_budget_cuts_its_answer_and_none_of_its_steps(company, archive, ben):
    archive.serve(PEOPLE)
    company.tool("archive.add", risk="high")
    read, write = {"name": "people", "tool": "archive.get"}, {"name": "add", "tool": "archive.add"}
    flows = {
        "count": {"steps": [read], "result": "size(steps.people)"},
        "held": {"steps": [read, write], "result": "steps.people"},
    }
    services.save_connector("flows", "workflow", {"workflows": flows}, {}, by="operator")
    agent = company.agent("flows.count", "flows.held", "archive.get", "archive.add")

    assert agent.call("flows.count", mode="sync", result_budget="5KB")["result"] == 600

    held = agent.call("flows.held", mode="sync", result_budget="5KB")
    company.approve({"id": str(Call.objects.get(tool="archive.add").pk)}, ben)
    work()
    assert agent.poll(held)["cut"]["outline"]["length"] == 600


def test_a_search_finds_keys_and_reads_an_error_and_a_wrong_field_is_named(company, archive):
    agent = company.agent("archive.get")
    archive.serve({"items": PEOPLE, "packages": {"left-pad": {"version": "1"}}})
    first = call(agent, "archive__get")

    assert more(agent, first, find="Left-Pad")["result"] == [{"path": "packages.left-pad"}]
    assert more(agent, first, path="items[*].id", limit=2)["result"] == [0, 1]
    assert "the field `id`" in more(agent, first, fields=["id"])["notices"][0]
    assert more(agent, first, fields=["items.id"])["notices"] == []

    archive.serve({"message": "at line\n" * 20_000 + "the cause"}, 400)
    [match] = more(agent, call(agent, "archive__get"), find="cause")["result"]
    assert (match["path"], match["line"]) == ("message", 20_001)


def test_a_result_that_only_its_masks_take_past_the_budget_can_be_read_on(company, archive):
    archive.serve([{"pin": "a7b", "note": "a7b " * 2900}])
    agent = company.agent("archive.get", hide=["pin"])

    first = call(agent, "archive__get")

    assert more(agent, first, **first["cut"]["rest"][0])["result"].endswith("[hidden] ")


def test_rest_takes_a_selection_as_a_model_writes_it(company, archive):
    archive.serve(PEOPLE)
    agent = company.agent("archive.get")
    first = agent.call("archive.get", result_budget=True, fields=["id"])
    selection = {"path": None, "find": None, "fields": '["phone"]', "limit": "1"}

    answer = agent.post(f"/v1/calls/{first['id']}/result", json.dumps(selection), {"Content-Type": "application/json"})

    assert answer["result"] == [{"phone": PEOPLE[0]["phone"]}]


def test_a_large_error_fits(company, archive):
    archive.serve({"errors": PEOPLE}, status=422)
    agent = company.agent("archive.get")
    first = call(agent, "archive__get")

    assert first["error"]["code"] == "upstream_rejected"
    following = more(agent, first, **first["cut"]["rest"][0])
    shown = first["error"]["upstream"]["errors"] + following["result"]
    assert shown == PEOPLE[: len(shown)] and following["result"]


def anything(dice, depth=0):
    kind = dice.choice(["text", "number", "list", "object"] if depth < 3 else ["text", "number"])
    if kind == "text":
        return "".join(dice.choices('ab"\\\n\x01首😀', k=dice.choice([0, 5, 5, 40, 900])))
    if kind == "number":
        return dice.choice([1, 2**64, None, True])
    members = [anything(dice, depth + 1) for _ in range(dice.choice([0, 2, 12]))]
    return members if kind == "list" else {dice.choice(["k", "a.b/", ""]) + str(n): v for n, v in enumerate(members)}


def joined(whole, steps, piece):
    if steps:
        step = int(steps[0]) if isinstance(whole, list) else steps[0]
        whole[step] = joined(whole[step], steps[1:], piece)
        return whole
    return whole | piece if isinstance(whole, dict) else whole + piece


@pytest.mark.parametrize("seed", range(20))
def test_following_the_rest_gives_back_any_value_exactly(seed):
    dice = random.Random(seed)
    value, budget = [anything(dice) for _ in range(4)], ResultBudget(3000, over_mcp=True, spent=800)
    found, waiting = [], [{}]
    while waiting:
        selection = Selection(**waiting.pop())
        selected = selecting.select(value, selection)
        piece = cutting.fit(Outcome(Status.SUCCEEDED, selected.value), budget, selection, selected)
        assert cutting.size_of(piece, budget) <= budget.size and piece.result
        found = joined(found, selected.steps, exactjson.loads(exactjson.dumps(piece.result)))
        waiting += piece.cut["rest"] if piece.cut else []
    assert found == value
