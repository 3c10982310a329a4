"""The call path beside a bare relay: `python -m bench.calls [PART ...]`. Prints Markdown."""

import asyncio
import statistics
import sys
import threading
import time

import httpx
import uvloop

from bench.load import SUCCEEDED, drive, measure, table
from bench.rig import Rig
from tests.stack import wait_for

SECONDS, ROUNDS = 5, 3
NEVER_OPENS = {"failures": 10**6, "min_calls": 10**6}


def calling(tool):
    return lambda n: {"tool": tool, "params": {"id": n}}


read = calling("erp.read")


def write(n):
    body = {"amount": 12.5, "email": f"c{n}@example.com", "note": "The parcel came late"}
    return {"tool": "erp.write", "params": {"id": n, "body": body}, "idempotency_key": f"{time.time_ns()}-{n}"}


class Bench:
    def __init__(self, rig, upstream=None):
        self.rig, self.calls = rig, f"{rig.url}/v1/calls"
        self.upstream = upstream or rig.spawn("bench.upstream")[0]
        self.tools = rig.connector("erp", self.upstream)
        self.agent = rig.agent("bench", self.tools)
        self.tokens = [self.agent.session(user=f"user{n}").token for n in range(32)]

    def seen(self):
        return httpx.get(f"{self.upstream}/seen", trust_env=False).json()

    def compare(self, subjects):
        """Rounds take turns, so that a noisy neighbour hurts all alike. Each figure is from the median round."""
        runs = {name: [] for name in subjects}
        for seconds in [1] + [SECONDS] * ROUNDS:
            for name, (watched, url, call, options) in subjects.items():
                load = {"tokens": self.tokens, "call": call, "connections": 32, "seconds": seconds, **options}
                runs[name].append(measure(watched, url, **load))
        middle = {
            name: sorted(found[1:], key=lambda run: run.cpu_ms("web"))[ROUNDS // 2] for name, found in runs.items()
        }
        floor = next(iter(middle.values())).cpu_ms("web")
        table(
            ["32 connections", "Calls/s", "P95 ms", "CPU ms per call", "× first row", "Database CPU ms", "Errors"],
            *(
                [
                    name,
                    f"{run.rate:.0f}",
                    f"{run.ms(0.95):.0f}",
                    f"{run.cpu_ms('web'):.2f}",
                    f"{run.cpu_ms('web') / floor:.2f}",
                    f"{run.cpu_ms('database'):.2f}" if "database" in run.cpu else "",
                    sum(each.errors.total() for each in runs[name]),
                ]
                for name, run in middle.items()
            ),
        )
        return middle

    def relay(self):
        url, process = self.rig.spawn("bench.relay", self.upstream)
        self.compare(
            {
                "Bare relay": ({"web": process}, f"{url}/", read, {"expect": [b'"upstream"']}),
                "Read": (self.rig.watched, self.calls, read, {}),
                "Write with an idempotency key": (self.rig.watched, self.calls, write, {}),
            }
        )

    def slow(self):
        counts, done = [], threading.Event()

        def count():
            with self.rig.stack.connect() as connection:
                while not done.wait(0.05):
                    query = "SELECT count(*) - 1 FROM pg_stat_activity WHERE usename = current_user"
                    counts.append(connection.execute(query).fetchone()[0])

        from django.db import connection

        connection.close()
        counter = threading.Thread(target=count)
        counter.start()
        run = measure({}, self.calls, self.tokens, calling("erp.slow"), connections=500, each=3)
        done.set()
        counter.join()
        table(
            ["500 at once, 1 s upstream", "Errors", "P95 ms", "Most database connections, all processes"],
            [f"{len(run.times)} calls", run.errors.total(), f"{run.ms(0.95):.0f}", max(counts)],
        )

    def approval(self):
        """From the start of the approving transaction to the request's arrival, by way of the broker and the worker."""
        approver, times = self.rig.company.staff("approver", "approvers"), []
        for n in range(30):
            held = self.agent.call("erp.held", {"id": n})
            time.sleep(0.13)
            began = time.time()
            self.rig.company.approve(held, approver)
            wait_for(lambda n=n: self.seen()["count"].get("held", 0) > n, "the approved call")
            times.append(1000 * (self.seen()["last"]["held"] - began))
        table(
            ["Approve to request", "Median ms", "Slowest ms"],
            [f"{len(times)} calls", f"{statistics.median(times):.0f}", f"{max(times):.0f}"],
        )

    def isolation(self):
        self.rig.company.grant("bench", *self.rig.connector("stuck", self.upstream, breaker=NEVER_OPENS))

        async def beside(callers):
            hang = drive(self.calls, self.tokens, calling("stuck.hang"), connections=callers, seconds=12)
            return await asyncio.gather(hang, drive(self.calls, self.tokens, read, connections=8, seconds=12))

        (_, quiet), (hung, loud) = uvloop.run(beside(0)), uvloop.run(beside(200))
        figures = [f"{quiet.ms(0.95):.1f}", f"{loud.ms(0.95):.1f}", f"{loud.ms(0.95) / quiet.ms(0.95):.2f}"]
        table(
            ["One connector hangs", "The other's P95 ms, quiet", "Meanwhile", "Ratio", "Its errors"],
            [f"200 callers, {hung.errors.total()} timeouts", *figures, quiet.errors.total() + loud.errors.total()],
        )

    def breaker(self):
        self.rig.company.grant("bench", *self.rig.connector("failing", self.upstream, breaker={"open_for": "4s"}))
        measure({}, self.calls, self.tokens, calling("failing.fail"), connections=10, each=1)
        before = self.seen()["count"]["fail"]
        run = measure({}, self.calls, self.tokens, calling("failing.fail"), connections=32, seconds=14)
        table(
            ["Retrying against an open breaker", "Calls", "Requests delivered", "Probes allowed"],
            [
                "14 s; it half-opens after 4 s and 8 s more",
                run.errors.total(),
                self.seen()["count"]["fail"] - before,
                6,
            ],
        )

    def scale(self):
        """1,000 agents with 20 grants each, ours among them, beside the same gateway with one grant."""
        from permissions.models import Assignment, Grant, GrantedTool, Role
        from registry.models import Agent, Tool

        def cpu():
            runs = [
                measure(self.rig.watched, self.calls, self.tokens, read, connections=32, seconds=4) for _ in range(5)
            ]
            assert not any(run.errors for run in runs)
            return statistics.median(run.cpu_ms("web") for run in runs)

        def pause():
            times = []
            for n in range(5):
                self.rig.company.tool("erp.slow", retries=n)
                began = time.perf_counter()
                assert self.agent.call("erp.read", {"id": 1}).http == 200
                times.append(1000 * (time.perf_counter() - began))
            return statistics.median(times)

        small = pause(), cpu()
        names = [name for n in range(150) for name in self.rig.connector(f"system{n}", self.upstream)]
        tools = list(Tool.objects.filter(name__in=names))
        agents = [self.agent.agent, *Agent.objects.bulk_create(Agent(name=f"agent{n}") for n in range(999))]
        roles = Role.objects.bulk_create(Role(name=f"role{n}") for n in range(1000))
        Assignment.objects.bulk_create(Assignment(agent=a, role=r) for a, r in zip(agents, roles, strict=True))
        grants = [Grant(role=role, stored_rules={"when": f"params.id > {n}"}) for role in roles for n in range(20)]
        Grant.objects.bulk_create(grants)
        GrantedTool.objects.bulk_create(GrantedTool(grant=g, tool=tools[n % len(tools)]) for n, g in enumerate(grants))
        large = pause(), cpu()
        table(
            ["Policy", "CPU ms per call", "Ratio", "First call after a change, ms"],
            ["1 agent, 1 grant", f"{small[1]:.2f}", "1.00", f"{small[0]:.0f}"],
            ["1,000 agents, 20,000 grants", f"{large[1]:.2f}", f"{large[1] / small[1]:.2f}", f"{large[0]:.0f}"],
        )

    def agents(self):
        """Async submits come last, since the worker then has a backlog."""
        self.rig.company.tool("erp.cached", cache="1min")
        kinds = {
            "Cached read": (lambda n: {"tool": "erp.cached", "params": {"id": 1}}, SUCCEEDED),
            "Live read": (read, SUCCEEDED),
            "Write": (write, SUCCEEDED),
            "Async submit": (lambda n: write(n) | {"mode": "async"}, [b'"status":"queued"']),
        }
        tokens = [self.rig.agent(f"caller{n}", self.tools).token for n in range(100)]
        rows = []
        for name, (call, expect) in kinds.items():
            measure({}, self.calls, tokens, call, connections=100, each=1, expect=expect)
            run = measure({}, self.calls, tokens, call, connections=100, seconds=8, expect=expect)
            rows.append([name, f"{run.rate:.0f}", f"{run.ms(0.95):.0f}", run.errors.total()])
        table(["100 agents", "Calls/s", "P95 ms", "Errors"], *rows)
        from gateway.models import Call

        wait_for(lambda: not Call.objects.filter(status="queued").exists(), "the worker's backlog", 300)


PARTS = ["relay", "slow", "approval", "isolation", "breaker", "agents", "scale"]


def main(parts):
    with Rig() as rig:
        bench = Bench(rig.start())
        for part in parts or PARTS:
            getattr(bench, part)()


if __name__ == "__main__":
    main(sys.argv[1:])
