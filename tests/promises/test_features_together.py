"""Keys, holds, budgets, lookups, cancels, resubmissions and failures in any order, against one system's own books."""

import itertools
from collections import Counter
from contextlib import suppress

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from approvals import services as approvals
from gateway.models import Call
from gateway.services import dead_letters
from gateway.services.callbacks import announce
from tests.harness import events, work
from tests.system import CLOSE

BUDGET = 100
RULES = {
    "approve_when": "params.body.amount > 50",
    "budget": {"sum": "params.body.amount", "max": BUDGET, "every": "1d"},
    "require": {"tool": "erp.getOrder", "params": {"id": "params.body.order_id"}, "when": "result.open"},
    "hide": ["iban"],
}
# Whether the system pays, and what it answers.
BEHAVIOURS = {
    "pays": (True, {"iban": "secret"}),
    "is busy": (False, (429, {})),
    "says no": (False, (400, {"iban": "secret"})),
    "pays and crashes": (True, (500, {})),
    "pays and hangs up": (True, CLOSE),
    "hangs up": (False, CLOSE),
}
NO_EFFECT = ("pending_approval", "queued", "failed", "refused", "rejected", "cancelled")
picks = st.integers(0, 5)


class Payments(RuleBasedStateMachine):
    def __init__(self, company, erp, ben, name, reached):
        super().__init__()
        self.company, self.ben, self.reached = company, ben, reached
        self.agent = company.agent("erp.refund", name=name, **RULES)
        self.behaviour, self.closed = "pays", set()
        self.paid = []  # The system's books: the call's id, its body, and whether the order was closed.
        self.asked = {}  # By call id: the body, and the key that it was first made under.
        self.approved, self.sent = set(), []
        self.successes = {}  # By key: the call that was reported as its success.
        erp.reply = self.system

    def system(self, seen):
        if seen.method == "GET":
            return {"open": int(seen.path.rpartition("/")[2]) not in self.closed}
        pays, reply = BEHAVIOURS[self.behaviour]
        if pays:
            self.paid.append((seen.headers["X-Reach-Call-Id"], seen.json, seen.json["order_id"] in self.closed))
        return reply

    def calls(self, **fields):
        return Call.objects.filter(agent=self.agent.agent.name, tool="erp.refund", **fields).order_by("pk")

    def one(self, pick, **fields):
        found = [str(pk) for pk in self.calls(**fields).values_list("pk", flat=True)]
        return found[pick % len(found)] if found else None

    def was_paid(self, call_id):
        return any(paid_id == call_id for paid_id, *_ in self.paid)

    def send(self, body, key, mode):
        if self.calls(status="queued").exists():
            mode = "async"  # A repeat of a queued call would wait for a worker, and none runs by itself here.
        answer = self.agent.call("erp.refund", {"body": body}, idempotency_key=key, mode=mode, retries=0)
        self.reached[answer.code or answer["status"]] += 1
        assert "secret" not in answer.response.text
        if answer["status"] == "refused":
            assert not self.was_paid(answer["id"])
            # A request that is known to have succeeded keeps its answer, whatever its lookup says by now.
            assert key not in self.successes or self.asked[self.successes[key]][0] != body
            return
        assert self.asked.setdefault(answer["id"], (body, key))[0] == body
        if answer["status"] in NO_EFFECT:
            assert not self.was_paid(answer["id"])
        if answer["status"] == "succeeded":
            assert self.was_paid(answer["id"])
            if key:
                assert self.successes.setdefault(key, answer["id"]) == answer["id"]

    @rule(
        amount=st.sampled_from([40, 60]),
        order=st.sampled_from([1, 2]),
        key=st.sampled_from([None, "invoice-1", "invoice-2"]),
        mode=st.sampled_from(["sync", "async"]),
        behaviour=st.sampled_from(list(BEHAVIOURS)),
    )
    def pay(self, amount, order, key, mode, behaviour):
        self.behaviour = behaviour
        self.sent.append({"amount": amount, "order_id": order})
        self.send(self.sent[-1], key, mode)

    @precondition(lambda self: self.sent)
    @rule(pick=picks, key=st.sampled_from([None, "invoice-1", "invoice-2"]))
    def try_again(self, pick, key):
        self.behaviour = "pays"
        self.send(self.sent[pick % len(self.sent)], key, "sync")

    @precondition(lambda self: self.paid)
    @rule()
    def close_the_paid_orders(self):
        self.closed |= {body["order_id"] for _, body, _ in self.paid}

    @precondition(lambda self: self.calls(status="pending_approval").exists())
    @rule(pick=picks, decision=st.sampled_from(["approve", "approve", "reject", "cancel"]))
    def decide(self, pick, decision):
        call = {"id": self.one(pick, status="pending_approval")}
        if decision == "approve":
            self.company.approve(call, self.ben)
            self.approved.add(call["id"])
        elif decision == "reject":
            approvals.reject(call["id"], by=self.ben, comment="No")
        else:
            assert self.agent.cancel(call)["status"] == "cancelled"

    @precondition(lambda self: self.calls(status="queued").exists())
    @rule(behaviour=st.sampled_from(list(BEHAVIOURS)))
    def run_the_queue(self, behaviour):
        self.behaviour = behaviour
        work()
        announce()

    @precondition(lambda self: self.calls(status="unknown").exists())
    @rule(pick=picks)
    def settle_by_the_books(self, pick):
        call_id = self.one(pick, status="unknown")
        dead_letters.settle(call_id, succeeded=self.was_paid(call_id), by="operator", note="Checked")

    @precondition(lambda self: self.calls(dead=True).exists())
    @rule(pick=picks)
    def resubmit(self, pick):
        letter = self.one(pick, dead=True)
        body = self.asked[letter][0]
        done_since = any(paid_id > letter and paid == body for paid_id, paid, _ in self.paid)
        with suppress(dead_letters.LetterRefused):
            new = dead_letters.resubmit(letter, by="operator", even_unknown=not self.was_paid(letter))
            self.asked[new.id] = self.asked[letter]
            self.reached["resubmitted"] += 1
            assert not done_since

    @invariant()
    def the_ledger_agrees_with_the_books(self):
        assert max(Counter(call_id for call_id, *_ in self.paid).values(), default=1) == 1
        assert all(self.asked[call_id][0] == body and not closed for call_id, body, closed in self.paid)
        assert all(events("call.started", call_id=call_id) for call_id, *_ in self.paid)
        for call_id, status in self.calls().values_list("pk", "status"):
            if status != "unknown":
                assert self.was_paid(str(call_id)) == (status == "succeeded")

    @invariant()
    def a_key_pays_once_and_two_keys_never_share_a_payment(self):
        keys = [key for call_id, *_ in self.paid if (key := self.asked[call_id][1])]
        assert len(keys) == len(set(keys))
        assert len(set(self.successes.values())) == len(self.successes)

    @invariant()
    def only_a_person_passes_the_threshold_or_the_budget(self):
        unapproved = [body["amount"] for call_id, body, _ in self.paid if call_id not in self.approved]
        assert sum(unapproved) <= BUDGET and max(unapproved, default=0) <= 50

    def teardown(self):
        for call_id in self.calls(status="queued").values_list("pk", flat=True):
            self.agent.cancel({"id": call_id})


def test_the_system_sees_no_more_than_the_ledger_and_the_budget_allow(company, system, ben):
    company.connector("erp", system.url, settings={"breaker": {"failures": 1000, "min_calls": 1000}})
    company.tool("erp.refund", risk="write", retries=0)
    names, reached = (f"payer-{number}" for number in itertools.count()), Counter()

    run_state_machine_as_test(
        seed(14)(lambda: Payments(company, system, ben, next(names), reached)),
        settings=settings(
            max_examples=20,
            stateful_step_count=30,
            deadline=None,
            phases=[Phase.generate],
            database=None,
            suppress_health_check=HealthCheck,
        ),
    )

    endings = ("succeeded", "pending_approval", "outcome_unknown", "idempotency_conflict", "not_granted", "resubmitted")
    assert all(reached[ending] for ending in endings), reached
