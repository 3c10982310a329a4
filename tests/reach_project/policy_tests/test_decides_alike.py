"""`reach test` and a running gateway, on random configurations and calls."""

import json
import random
from collections import Counter

import pytest
from django.db import connection

from registry import services
from registry.models import Agent
from tests.harness import Client
from tests.reach_project.commands import apply, status
from tests.system import ERP

VERDICTS = {"succeeded": "allowed", "pending_approval": "held", "refused": "refused"}
TOOLS = ["refund", "getOrder", "listOrders", "cancelOrder", "updateOrder"]
RULES = {
    "refund": {
        "when": ["params.body.amount <= 150", 'session.tenant == "north"'],
        "approve_when": ["params.body.amount > 90"],
        "bind": [{"body.customer_id": "session.user"}],
        "require": [
            {"tool": "erp.getOrder", "params": {"id": "params.body.order_id"}, "when": "result.owner == session.user"}
        ],
    },
    "getOrder": {"when": ["params.id < 3"], "scenes": [["audit"]]},
    "listOrders": {"bind": [{"customer_id": "session.user"}], "approve_when": ["params.limit > 20"]},
    "cancelOrder": {"when": ['session.user == "ana"']},
    "updateOrder": {"scenes": [["audit"]], "approve_when": ["params.id == 2"]},
}
SETTINGS = [{"risk": "write"}, {"risk": "write"}, {"risk": "high"}, {"tags": ["funds"]}, {"confirm": "user"}, {}]


def configuration(rng, url):
    connectors = {}
    for name in ("erp", "twin"):  # Two names for one system, so what one needs of people the other needs too.
        tools = {tool: rng.choice(SETTINGS) for tool in TOOLS if tool != "getOrder" and rng.random() < 0.25}
        connectors[name] = {"openapi": "erp.json", "base_url": url, "tools": {"refund": {"risk": "write"}} | tools}
    connectors["twin"]["approve_writes"] = rng.random() < 0.3
    roles = {}
    for role in ("first", "second"):
        grants = []
        for tool in rng.sample(TOOLS, 4):
            rules = {key: rng.choice(values) for key, values in RULES[tool].items() if rng.random() < 0.4}
            grants.append({"tools": [f"erp.{tool}", f"twin.{tool}"], "overrides": True, **rules})
        roles[role] = {"grants": grants}
    budget = {"sum": "params.body.amount", "max": 300, "every": "1d"}
    roles["payer"] = {"grants": [{"tools": ["erp.refund"], "budget": budget, "overrides": True}]}
    roles["reader"] = {"grants": [{"select": {"connector": "twin", "risk": "read"}, "overrides": True}]}
    session = {"user": "asserted", "tenants": ["north", "south"], "scenes": ["audit"]}
    held = {"one": ["first"], "two": ["first", "second"], "three": ["payer", "reader"]}
    return {
        "connectors": connectors,
        "roles": roles,
        "agents": {name: {"roles": own, **session} for name, own in held.items()},
    }


def params(rng, tool, number):
    if tool == "refund":
        amount = rng.choice([10, 90, 90.5, 150, "120", 151, "much"])
        other = rng.choice([{}, {}, {}, {"customer_id": "ben"}])
        return {"body": {"amount": amount, "order_id": rng.randint(1, 3), "note": f"call {number}", **other}}
    if tool == "listOrders":
        return rng.choice([{}, {"limit": 50}, {"limit": 500}, {"customer_id": "ana"}])
    if tool == "updateOrder":
        return {"id": rng.randint(1, 3), "body": {"note": f"call {number}"}}
    return {"id": number if tool == "cancelOrder" else rng.choice([1, 2, 3, "2"])}


def spent():
    with connection.cursor() as cursor:
        cursor.execute("SELECT coalesce(sum(used), 0) FROM gateway_meter WHERE key LIKE 'budget:%'")
        return float(cursor.fetchone()[0])


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_reach_test_and_the_gateway_decide_alike(web, system, tmp_path, seed):
    rng, orders = random.Random(seed), {1: {"owner": "ana"}, 2: {"owner": "ben"}, 3: None}
    (tmp_path / "erp.json").write_text(json.dumps(ERP))
    wanted = configuration(rng, system.url)
    apply(tmp_path, wanted)
    clients = []
    for agent in Agent.objects.all():
        secret = services.issue_client_secret(agent, by="operator")
        for user in ("ana", "ben", ""):
            session = {"user": user, "tenant": rng.choice(["north", "south", ""]), "scene": rng.choice(["audit", ""])}
            session = {key: value for key, value in session.items() if value}
            clients.append((Client(web, agent, secret, **session), session))

    tests = []
    for number in range(100):
        (client, session), short_name = rng.choice(clients), rng.choice(["refund", "refund", *TOOLS])
        tool, given = f"{rng.choice(['erp', 'erp', 'twin'])}.{short_name}", params(rng, short_name, number)
        test = {"agent": client.agent.name, "tool": tool, "params": given, "spent": spent(), **session}
        order = orders[given["body"]["order_id"]] if short_name == "refund" else {}
        system.reply = lambda seen, order=order: (404, {}) if order is None and seen.method == "GET" else order or {}
        if short_name == "refund" and "require" in json.dumps(wanted):
            test["lookups"] = {"erp.getOrder": order}
        answer = client.call(tool, given)
        tests.append(test | {"expect": VERDICTS[answer["status"]], "error": answer.code})

    assert len(Counter(test["expect"] for test in tests)) == 3
    (tmp_path / "reach.test.yaml").write_text(json.dumps({"tests": tests}))
    code, out = status("test", tmp_path / "reach.yaml", tmp_path / "reach.test.yaml")
    assert code == 0 and "100 passed" in out, out
