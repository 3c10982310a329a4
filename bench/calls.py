"""The call path beside a bare relay: `python -m bench.calls [PART ...]`. Prints Markdown."""

import statistics
import sys
import threading
import time

import httpx

from bench.load import measure, table
from bench.rig import Rig
from tests.stack import wait_for

SECONDS, ROUNDS = 5, 3


def read(n):
    return {"tool": "erp.read", "params": {"id": n}}


def write(n):
    body = {"amount": 12.5, "email": f"c{n}@example.com", "note": "The parcel came late"}
    return {"tool": "erp.write", "params": {"id": n, "body": body}, "idempotency_key": f"{time.time_ns()}-{n}"}


class Bench:
    def __init__(self, rig):
        self.rig, self.calls = rig, f"{rig.url}/v1/calls"
        self.upstream, _ = rig.spawn("bench.upstream")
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
                runs[name].append(measure(watched, url, self.tokens, call, connections=32, seconds=seconds, **options))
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
        run = measure({}, self.calls, self.tokens, lambda n: read(n) | {"tool": "erp.slow"}, connections=500, each=3)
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


PARTS = ["relay", "slow", "approval"]


def main(parts):
    with Rig() as rig:
        bench = Bench(rig.start())
        for part in parts or PARTS:
            getattr(bench, part)()


if __name__ == "__main__":
    main(sys.argv[1:])
