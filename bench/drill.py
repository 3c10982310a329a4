"""The fault drill: `make drill`, or `python -m bench.drill [--calls N] [--seed N] [--cluster] [--break-claim]`.

Sends mixed calls to a system that counts them and misbehaves. Meanwhile it kills and freezes the gateway's processes
and its database, sends big replies and runs `reach apply`. Then it reconciles what the system saw with the ledger, the
audit log and what the callers were told. With `--cluster` the gateway is two of each node behind nginx, on the system's
PostgreSQL and Redis.
"""

import argparse
import copy
import random
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace

import httpx
from django.db import Error as DatabaseError
from django.db import connection

from bench import cluster
from bench.faults import Faults
from bench.rig import Rig
from tests.stack import wait_for
from tests.system import CLOSE, RESET, System, _Handler

KINDS = {"read": 30, "plain": 22, "keyed": 30, "async": 12, "approved": 4, "rejected": 1, "cancelled": 1}
HELD = ("approved", "rejected", "cancelled")
OPEN = ("pending_approval", "queued", "running")
TIMEOUT = 2
CALLERS = 32
# A run of any length has each fault at least once, and a long one spends most of its time on calls.
CALLS_FOR_A_ROUND, MOST_ROUNDS = 500, 4

# Forgets every earlier call, so that a caller's repeat counts as new.
BROKEN_CLAIM = "CREATE OR REPLACE FUNCTION gateway_earlier(item jsonb) RETURNS text LANGUAGE sql AS 'SELECT NULL::text'"
BROKEN_PROXY = {"proxy_next_upstream error timeout;": "proxy_next_upstream error timeout non_idempotent;"}


@dataclass
class Operation:
    """One thing that an agent wants done, however often it has to ask. Its number is in the request's path."""

    number: int
    kind: str
    repeats: int
    told: dict = field(default_factory=dict)  # The last status of each call that it was given.

    def request(self):
        tool = "erp.read" if self.kind == "read" else "erp.held" if self.kind in HELD else "erp.write"
        params = {"id": self.number} | ({"body": {"amount": 5}} if tool == "erp.write" else {})
        key = {} if self.kind in ("read", "plain") else {"idempotency_key": f"key-{self.number}"}
        return {"tool": tool, "params": params, **key, **({"mode": "async"} if self.kind == "async" else {})}


class KeepAlive(_Handler):
    """Keeps a connection that it has answered on, as real systems do. So faults also meet reused connections."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def parse_request(self):
        parsed = super().parse_request()
        self.close_connection = True
        return parsed

    def end_headers(self):
        self.close_connection = False
        super().end_headers()


class Drill:
    def __init__(self, rig, calls, seed):
        self.rig, self.seed, pick = rig, seed, random.Random(seed)
        kinds = pick.choices(list(KINDS), list(KINDS.values()), k=calls)
        self.operations = [Operation(n, kind, pick.random() < 0.2) for n, kind in enumerate(kinds)]
        self.started, self.struck, self.done = 0, Counter(), threading.Event()
        self.allowed = 0  # Later calls wait, or a short run would end before its faults.
        self.tries, self.effects = Counter(), defaultdict(list)
        self.system = System()
        self.system.reply, self.system.RequestHandlerClass = self.misbehave, KeepAlive
        self.own = threading.local()
        rig.callback(self.system.stop)
        settings = {"timeout": TIMEOUT, "breaker": {"open_for": 1}}
        self.agent = rig.agent("drill", rig.connector("erp", self.system.url, **settings))
        self.faults = Faults(rig.stack, {"base_url": self.system.url, **settings})
        self.approvers = rig.enter_context(ThreadPoolExecutor(2))  # Each keeps its database connection.
        self.approver = rig.company.staff("approver", "approvers")

    def misbehave(self, seen):
        number = int(seen.path.rpartition("/")[2])
        self.tries[number] += 1
        faults = {"ok": 88, "hang": 1, RESET: 2, CLOSE: 2, 500: 2, 429: 5}
        fault = random.Random(f"{self.seed} {number} {self.tries[number]}").choices(
            list(faults), list(faults.values())
        )[0]
        if fault != 429:  # Every other request counts as done, whatever the gateway hears back.
            self.effects[number].append(seen.headers["X-Reach-Call-Id"])
        with suppress(IndexError):
            if fault == "ok":
                return {"done": number, "lines": ["x" * 96] * (self.faults.big_replies.pop() // 100)}
        time.sleep(TIMEOUT + 0.5 if fault == "hang" else 0.03)
        return (fault, {}) if fault in (429, 500) else fault if fault in (RESET, CLOSE) else {"done": number}

    def connect_caller(self):
        """A client for each thread, since a shared pool of connections costs more than the gateway does."""
        client = httpx.Client(base_url=self.rig.url, timeout=60, trust_env=False, **self.rig.client_options())
        self.own.agent = copy.copy(self.agent)
        self.own.agent.web = SimpleNamespace(http=self.rig.enter_context(client))

    def perform(self, operation):
        """Ask again only with a key, when told that it is safe, or to meet an unknown write."""
        while operation.number > self.allowed:
            time.sleep(0.05)
        self.started += 1
        request, repeats = operation.request(), operation.repeats
        for _ in range(600):
            try:
                answer = self.own.agent.call(**request)
            except httpx.TransportError as lost:
                if operation.kind == "plain" and not isinstance(lost, httpx.ConnectError):
                    return
                time.sleep(0.2)
                continue
            if answer["status"] == "refused":
                assert answer.code in ("unavailable", "rate_limited"), answer
                time.sleep(0.2)
                continue
            operation.told[answer["id"]] = answer["status"]
            if answer["status"] == "pending_approval":
                assert operation.kind in HELD, answer
                self.approvers.submit(self.decide, operation, answer).result()
            if not (repeats and (operation.kind != "plain" or answer["status"] == "unknown")):
                return
            repeats = False
        raise TimeoutError(f"The gateway did not come back:\n{self.rig.stack.log[-3000:]}")

    def decide(self, operation, held):
        from approvals import services

        for _ in range(600):
            try:
                with suppress(services.ApprovalRefused):  # An earlier try was committed after all.
                    if operation.kind == "approved":
                        self.rig.company.approve(held, self.approver)
                    elif operation.kind == "rejected":
                        services.reject(held["id"], by=self.approver)
                    elif self.agent.cancel(held).http == 503:
                        continue
                return
            except (DatabaseError, httpx.TransportError):
                connection.close()
                time.sleep(0.2)

    def sabotage(self):
        """Rounds of every fault in a shuffled order, spread over the calls."""
        pick, kinds, calls = random.Random(self.seed), self.faults.kinds, len(self.operations)
        rounds = max(1, min(calls // CALLS_FOR_A_ROUND, MOST_ROUNDS))
        plan = [kind for _ in range(rounds) for kind in pick.sample(kinds, len(kinds))]
        share = calls / (len(plan) + 1)
        try:
            for number, kind in enumerate(plan, 1):
                self.allowed = share * (number + 1)
                while self.started < share * number:
                    if self.done.wait(0.01):
                        return
                self.faults.strike(kind, self.struck[kind])
                self.struck[kind] += 1
                print(f"{self.started} calls: {kind}", file=sys.stderr)
        finally:
            self.allowed = calls

    def run(self):
        with ThreadPoolExecutor(1) as thread:
            saboteur = thread.submit(self.sabotage)
            try:
                with ThreadPoolExecutor(CALLERS, initializer=self.connect_caller) as callers:
                    list(callers.map(self.perform, self.operations))
            finally:
                self.done.set()
                saboteur.result()
        with suppress(TimeoutError):  # What is still open then counts as lost.
            wait_for(settled, "every call to end", 120)
        return self.reconcile()

    def reconcile(self):
        from audit.models import Event
        from gateway.models import Call

        ledger = {str(call.id): call for call in Call.objects.values_list("id", "status", "dead", "writes", named=True)}
        log = defaultdict(list)
        events = Event.objects.filter(call_id__isnull=False).exclude(type="call.replayed")
        for event in events.order_by("id").values("call_id", "type", "status"):
            log[str(event["call_id"])].append(event)

        def count(call_id, *types):
            return sum(event["type"] in types for event in log[call_id])

        acted = {call_id for ids in self.effects.values() for call_id in ids}
        sent = Counter(seen.headers["X-Reach-Call-Id"] for seen in self.system.seen if seen.method != "HEAD")
        lost = {
            id for operation in self.operations for id, told in operation.told.items() if misled(told, ledger.get(id))
        }
        lost |= {id for id, call in ledger.items() if astray(call, id in acted)} | (set(sent) - set(ledger))
        unrecorded = {id for id, times in sent.items() if times > count(id, "call.started", "call.retried")}
        unrecorded |= {id for id, call in ledger.items() if not log[id] or log[id][-1]["status"] != call.status}
        held = [
            (operation, id)
            for operation in self.operations
            if operation.kind in HELD
            for id in self.effects[operation.number]
        ]
        return {
            "duplicates": sum(len(self.effects[each.number]) > 1 for each in self.operations if each.kind != "read"),
            "lost": len(lost),
            "unrecorded": len(unrecorded),
            "unapproved": sum(each.kind != "approved" or not count(id, "approval.approved") for each, id in held),
        }, Counter(call.status for call in ledger.values())


def settled():
    from gateway.models import Call

    try:
        return not Call.objects.filter(status__in=OPEN).exists()
    except DatabaseError:
        connection.close()
        return False


def misled(told, call):
    """The ledger lacks a call that a caller was given, or contradicts what the caller was told."""
    return call is None or (told not in (*OPEN, "unknown") and told != call.status)


def astray(call, acted):
    """A call that never ended, is unknown where nobody sees it, or whose state contradicts the system."""
    if call.status == "unknown":
        return not call.dead
    return call.status in OPEN or (not acted if call.status == "succeeded" else acted and call.writes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--break-claim", action="store_true", help="break the idempotency claim; the drill must notice")
    parser.add_argument("--cluster", action="store_true", help="two of each node behind nginx")
    parser.add_argument("--break-proxy", action="store_true", help="let nginx resend a POST; the drill must notice")
    cluster.add_arguments(parser)
    options = parser.parse_args()
    if not options.cluster and (options.pgbouncer or options.break_proxy or options.broker != "redis"):
        parser.error("--pgbouncer, --broker and --break-proxy need --cluster")
    parts = {"pgbouncer": options.pgbouncer, "broker": options.broker}
    parts["proxy_changes"] = BROKEN_PROXY if options.break_proxy else None
    with cluster.ClusterRig(**parts) if options.cluster else Rig() as rig:
        drill = Drill(rig.start(), options.calls, options.seed)
        if options.break_claim:
            with rig.stack.connect() as database:
                database.execute(BROKEN_CLAIM)
        began = time.monotonic()
        found, statuses = drill.run()
        seconds = time.monotonic() - began
        if options.cluster:
            found |= rig.stack.health()
        verified = rig.stack.run("audit", "verify", check=False, timeout=600)
    print(f"seed {options.seed}, {options.calls} calls in {seconds:.0f} s")
    print(f"faults: {dict(drill.struck)}; ledger: {dict(statuses)}")
    print((verified.stdout + verified.stderr).strip().splitlines()[-1])
    print(", ".join(f"{name} {number}" for name, number in {**found, "unknown": statuses["unknown"]}.items()))
    sys.exit(any(found.values()) or verified.returncode != 0)


if __name__ == "__main__":
    main()
