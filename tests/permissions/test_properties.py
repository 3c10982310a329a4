"""Seeded random policies. Each property also counts its cases, so that none can hold by never being tried."""

import random
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest
from django.utils import timezone

from permissions import policy, services, snapshot
from permissions.live import Caller, LiveAgent, LiveGrant, Policy, Signed
from permissions.models import Grant, Role, Session
from permissions.verdicts import Denied
from tests.permissions.granting import grant_anyway
from tests.permissions.signers import sign, waiting

CALLS = {
    "erp.getOrder": {"id": 1},
    "erp.cancelOrder": {"id": 1},
    "erp.updateOrder": {"id": 1, "body": {}},
    "erp.replaceOrder": {"id": 1, "body": {}},
}
SETTINGS = {"user": "asserted", "scenes": ["chat", "batch"]}
PER_SESSION = [{"scenes": ["chat"]}, {"when": "session.user == 'ana'"}, {"expires": "2020-01-01T00:00:00Z"}, {}, {}]
PER_CALL = [{"when": "params.id < 3"}, {"approve_when": "params.id > 1"}, {"hide": ["cost"]}]
PER_CALL += [{"budget": {"max": 5, "every": "1d"}}, {"bind": {"id": "session.user"}}]
SCOPES = ["erp.*", "erp.get*", "erp.cancelOrder", "erp.*eOrder"]
NOW = timezone.now()


@pytest.fixture
def cases(erp):
    """A random policy's grants, a session, a tool and parameters."""
    catalogue = snapshot.load().catalogue
    tools, rng = [catalogue.tools[name] for name in CALLS], random.Random(5)

    def signed():
        until = NOW.replace(year=NOW.year + rng.choice([-4, 4, 4]), day=1)
        return rng.choice([None, Signed(frozenset([rng.choice([1, 1, 2])]), frozenset(t.id for t in tools[:3]), until)])

    def outcome(grants, caller, tool, params):
        roles = [{each.id: [grant] for each in named} for grant, named in grants]
        live = Policy(0, {1: LiveAgent(False, SETTINGS, roles)}, catalogue)
        try:
            allowed = policy.decide(live, caller, tool, params, NOW)
        except Denied:
            return None
        return allowed.params, allowed.hide, allowed.hold, allowed.exempt, [each.grant.id for each in allowed.budgets]

    def case():
        rules = [rng.choice(PER_SESSION) | rng.choice(PER_CALL) for _ in range(rng.randint(0, 6))]
        grants = [(LiveGrant(n, f"r{n}", r, signed(), signed()), rng.sample(tools, 2)) for n, r in enumerate(rules)]
        caller = Caller("s", 1, "bot", rng.choice(["", "ana", "2"]), scene=rng.choice(["", "chat", "batch"]))
        tool = rng.choice(tools)
        return grants, caller, tool, CALLS[tool.name] | {"id": rng.randint(1, 4)}

    return outcome, rng, [case() for _ in range(600)]


def test_no_grant_means_no_call(cases):
    outcome, _, drawn = cases
    assert sum(bool(outcome(*case)) for case in drawn) > 100
    for grants, caller, tool, params in drawn:
        others = [(grant, named) for grant, named in grants if tool not in named]
        unsigned = [(replace(grant, wildcard=Signed()), named) for grant, named in grants]
        assert outcome(others + unsigned, caller, tool, params) is None


def test_the_order_of_grants_is_irrelevant(cases):
    outcome, rng, drawn = cases
    for grants, *call in drawn:
        assert outcome(rng.sample(grants, len(grants)), *call) == outcome(grants, *call)


def test_a_narrower_session_never_gains(cases):
    outcome, rng, drawn = cases
    kept = Counter()
    for grants, caller, *call in drawn:
        scope = tuple(rng.sample(SCOPES, 2))
        found = [outcome(grants, replace(caller, scope=each), *call) for each in (None, scope, scope[:1], ())]
        for wide, narrow in pairwise(found):
            assert narrow in (None, wide)
            kept[bool(wide), bool(narrow)] += 1
    assert min(kept[True, True], kept[True, False]) > 50


@pytest.mark.parametrize("seed", range(3))
def test_the_list_the_decision_and_the_gateway_agree(company, erp, pair, seed):
    rng, agent, seen = random.Random(seed), company.agent(settings=SETTINGS), Counter()
    for _ in range(4):
        services.revoke(Grant.objects.all(), by="operator")
        for role in ("a", "b"):
            grant_anyway(company, role, *rng.sample(sorted(CALLS), 2), **rng.choice(PER_SESSION))
        company.grant("a", rng.choice(["erp.get*", "erp.*eOrder"]), reason="Trial", overrides=True)
        services.set_roles(agent.agent, Role.objects.all(), by="operator")
        if waiting("wildcard"):
            sign(*pair[: rng.randint(1, 2)], kind="wildcard")
        scope = " ".join(rng.sample(SCOPES, 2))
        client = agent.session(user=rng.choice(["ana", "bo"]), scene=rng.choice(["chat", "batch"]), scope=scope)
        listed, live = client.tools(), snapshot.load()
        caller = Session.objects.get(pk=client.session_id).as_caller()
        for name, params in CALLS.items():
            applies = bool(policy.applicable_grants(live, caller, live.catalogue.tools[name], timezone.now())[0])
            assert (name in listed) == applies == (client.call(name, params).http in (200, 202))
            seen[applies] += 1
    assert seen[True] and seen[False]
