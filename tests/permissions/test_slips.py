"""A slip in a valid grant is refused when it is saved, or allows no more than the grant did."""

import random
from collections import Counter
from dataclasses import dataclass
from itertools import product

import pytest
from django.utils import timezone

from gateway.calls.release import release
from gateway.domain import answers
from gateway.domain.states import Status
from permissions import checker, policy, snapshot
from permissions.live import Caller, LiveAgent, LiveGrant, Policy
from permissions.rules import Rules
from permissions.verdicts import Denied, NeedsLookup
from reach_project.configuration.reading import read_file
from registry.adapters.base import BadConfig
from registry.checker import refuse
from registry.settings import plain, read
from tests.permissions.slips import as_yaml, slips

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def record(more=False, **properties):
    return {"type": "object", "properties": properties, "additionalProperties": more}


def operation(name, result, **more):
    reply = {"description": "OK", "content": {"application/json": {"schema": result}}}
    return {"operationId": name, "responses": {"200": reply}, **more}


BODY = record(
    more=True,
    amount={"type": "number"},
    order_id=INTEGER,
    customer_id=STRING,
    account={"type": ["string", "integer"]},
    force={"type": "boolean"},
    state={"type": "string", "enum": ["open", "closed"]},
    country=STRING,
    lines={"type": "array", "items": record(more=True, quantity=INTEGER, discount=INTEGER)},
)
RECEIPT = record(more=True, total=INTEGER, email=STRING, customer=record(name=STRING, phone=STRING))
ORDER = record(more=True, owner=INTEGER, frozen={"type": "boolean"})
ORDER_ID = {"name": "order", "in": "path", "required": True, "schema": INTEGER}
REQUEST = {"required": True, "content": {"application/json": {"schema": BODY}}}
SHOP = {
    "openapi": "3.1.0",
    "info": {"title": "Shop", "version": "1"},
    "paths": {
        "/refunds": {"post": operation("refund", RECEIPT, requestBody=REQUEST)},
        "/orders/{order}": {"get": operation("getOrder", ORDER, parameters=[ORDER_ID])},
    },
}

GRANTS = {
    "conditions": {
        "when": "!has(params.body.force) && params.body.amount <= 500 && params.body.state != 'closed'",
        "approve_when": "params.body.account == '4711' || string(params.body.order_id) == session.user",
    },
    "loops and lists": {
        "when": "params.body.lines.all(line, !has(line.discount)) && !(params.body.order_id in [7, 9])",
        "approve_when": "'force' in params.body || params.body.country == 'kp' || has(session.claims.trainee)",
    },
    "paths": {
        "scenes": ["chat"],
        "bind": {"body.customer_id": "session.user"},
        "hide": ["email", "customer.phone"],
        "budget": {"sum": "params.body.amount", "max": 100, "per": "user", "every": "1d"},
    },
    "a lookup": {
        "require": {
            "tool": "shop.getOrder",
            "params": {"order": "params.body.order_id"},
            "when": "string(result.owner) == session.user && !has(result.frozen)",
        },
        "expires": "2090-01-01",
    },
}

# The slips that may allow more. Each makes another valid rule, and no checker can know which of the two was meant.
EXCEPTIONS = {
    ("misspelt", "'kp'"): "another constant, for a field with no enum",
    ("retyped", "'4711'"): "another constant, for a field that takes both types",
    ("misspelt", "session.claims.trainee"): "another claim: no schema lists the claims",
    ("misplaced", "session.claims.trainee"): "another claim: no schema lists the claims",
}

PLAIN = {"amount": 5, "order_id": 1, "account": "1", "state": "open", "country": "de", "lines": [{"quantity": 1}]}
RISKY = [
    *({"amount": amount} for amount in (501, -501)),
    *({"order_id": order} for order in (2, 3, 7)),
    *({"account": account} for account in ("4711", 4711)),
    {"force": True},
    {"state": "closed"},
    {"country": "kp"},
    {"customer_id": "8"},
    {"lines": [{"quantity": 1, "discount": 90}]},
]
ORDERS = {1: {"owner": 7}, 2: {"owner": 8}, 3: {"owner": 7, "frozen": True}, 7: {"owner": 7}}
REPLY = {"total": 1, "email": "EMAIL", "customer": {"name": "NAME", "phone": "PHONE"}}
NOW = timezone.now()
SESSIONS = [
    (Caller("s", 1, "bot", "7", scene="chat", claims={"sub": "7"}), NOW),
    (Caller("s", 1, "bot", "7", scene="batch", claims={"trainee": True}), NOW),
    (Caller("s", 1, "bot", "7", scene="chat", claims={"sub": "7"}), NOW.replace(year=2092)),
]
CALLS = [*product(SESSIONS[:1], RISKY), *product(SESSIONS, [{}])]
AGENT = {
    "user": "verified",
    "scenes": ["chat", "batch"],
    "identity_provider": {"issuer": "https://id.example", "audience": "reach", "jwks_url": "https://id.example/keys"},
}


@dataclass
class Outcome:
    params: dict
    held: bool
    shown: set
    budget: object
    spends: object

    def is_within(self, original):
        return (
            self.params == original.params
            and self.held >= original.held
            and self.shown <= original.shown
            and original.budget in (None, self.budget)
            and self.spends >= original.spends
        )


def outcome(live, caller, now, body):
    """None if the call is refused."""
    tool, params = live.catalogue.tools["shop.refund"], {"body": PLAIN | body}
    try:
        try:
            allowed = policy.decide(live, caller, tool, params, now)
        except NeedsLookup as needed:
            passed = {needed.requirement.key: needed.passes(ORDERS[needed.allowed.params["order"]])}
            allowed = policy.decide(live, caller, tool, params, now, lookups=passed)
    except Denied:
        return None
    (match,) = allowed.matches
    reply = str(release(answers.Outcome(Status.SUCCEEDED, REPLY), allowed).result)
    shown = {value for value in ("EMAIL", "NAME", "PHONE") if value in reply}
    return Outcome(allowed.params, bool(allowed.hold), shown, match.rules.budget, match.spends)


@pytest.mark.parametrize("name", GRANTS)
def test_a_slip_in_a_grant_is_refused_or_allows_no_more(company, system, tmp_path, name):
    company.connector("shop", system.url, SHOP)
    catalogue, file = snapshot.load().catalogue, tmp_path / "reach.yaml"
    tool = catalogue.tools["shop.refund"]

    def outcomes(text):
        """Of each call, under the grant in this `reach.yaml`. Raises `BadConfig` as saving it would."""
        file.write_text(text)
        (entry,) = read_file(file).roles["support"].grants
        rules = read(Rules, entry.rules, "")
        lookup = catalogue.tools.get(rules.require.tool) if rules.require else None
        refuse(checker.check_grant(rules, [tool.checked], lookup and lookup.checked), "")
        grants = {tool.id: [LiveGrant(1, "support", plain(rules))]}
        live = Policy(0, {1: LiveAgent(False, AGENT, [grants])}, catalogue)
        return [outcome(live, *session, body) for session, body in CALLS]

    grant = {"tools": ["shop.refund"], **GRANTS[name]}
    original = outcomes(as_yaml(grant))
    assert None in original
    assert any(original)

    seen, wider = Counter(), []
    for kind, part, text in dict.fromkeys(slips(grant, random.Random(13))):
        try:
            found = outcomes(text)
        except BadConfig:
            seen[f"refused, {kind}"] += 1
            continue
        if all(new is None or (old and new.is_within(old)) for new, old in zip(found, original, strict=True)):
            seen["no more"] += 1
        elif (kind, part) in EXCEPTIONS:
            seen[EXCEPTIONS[kind, part]] += 1
        else:
            wider.append(text)

    print(seen)
    assert not wider, "\n".join(wider)
    assert min(seen[f"refused, {kind}"] for kind in ("misspelt", "retyped", "misplaced", "layout")) >= 10
    assert seen["no more"] > 0
