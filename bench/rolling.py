"""A rolling restart under load: `python -m bench.rolling [--rounds N] [--callers N] [--pgbouncer] [--broker B]`.

Each node in turn gets SIGTERM and is started again, and the proxy is told nothing. No caller ever asks twice. It passes
if every call succeeds, the system saw each exactly once, and every node ended cleanly.
"""

import argparse
import itertools
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from bench import cluster
from tests.stack import wait_for
from tests.system import System

KINDS = ("read", "write", "async")
SLOW_EVERY, SLOW_SECONDS = 40, 2  # So that some call is in flight at each stop.
CALLS_BETWEEN_STOPS = 60


class Load:
    def __init__(self, rig):
        self.system, self.numbers, self.done = System(), itertools.count(), threading.Event()
        self.system.reply = self.answer
        rig.callback(self.system.stop)
        self.agent = rig.agent("rolling", rig.connector("erp", self.system.url, timeout=30))
        self.ended = []  # Each call's number, and what became of it.

    def answer(self, seen):
        number = int(seen.path.rpartition("/")[2])
        time.sleep(SLOW_SECONDS if number % SLOW_EVERY == 0 else 0.02)
        return {"done": number}

    def call(self, number):
        kind = KINDS[number % len(KINDS)]
        if kind == "read":
            answer = self.agent.call("erp.read", {"id": number})
        else:
            mode = {"mode": "async"} if kind == "async" else {}
            answer = self.agent.call("erp.write", {"id": number, "body": {"amount": 5}}, **mode)
        give_up = time.monotonic() + 120
        while answer["status"] in ("queued", "running") and time.monotonic() < give_up:
            answer = self.agent.poll(answer, wait=10)
        return "right" if answer["result"] == {"done": number} else f"{kind} {answer['status']} {answer.code}"

    def keep_calling(self):
        while not self.done.is_set():
            number = next(self.numbers)
            try:
                self.ended.append((number, self.call(number)))
            except httpx.TransportError as lost:
                self.ended.append((number, f"{type(lost).__name__}: {lost}"))

    def let_some_pass(self):
        due = len(self.ended) + CALLS_BETWEEN_STOPS
        wait_for(lambda: len(self.ended) >= due, "more calls to end", 180)

    def not_once(self):
        seen = Counter(int(each.path.rpartition("/")[2]) for each in self.system.seen)
        return sum(seen[number] != 1 for number, _ in self.ended)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="how often every node is restarted")
    parser.add_argument("--callers", type=int, default=16)
    parser.add_argument("--kill", action="store_true", help="kill -9 in place of SIGTERM; the check must notice")
    cluster.add_arguments(parser)
    options = parser.parse_args()
    with cluster.ClusterRig(pgbouncer=options.pgbouncer, broker=options.broker) as rig:
        load, codes = Load(rig.start()), []
        with ThreadPoolExecutor(options.callers) as threads:
            callers = [threads.submit(load.keep_calling) for _ in range(options.callers)]
            try:
                for node in rig.stack.all_nodes * options.rounds:
                    load.let_some_pass()
                    codes.append(node.kill() if options.kill else node.stop())
                    node.start()
                load.let_some_pass()
            finally:
                load.done.set()
        for caller in callers:
            caller.result()
        failed = Counter(outcome for _, outcome in load.ended if outcome != "right")
        found = {"failed": failed.total(), "not sent once": load.not_once(), "unclean stops": sum(map(bool, codes))}
        found |= rig.stack.health() | {"unverified": rig.stack.run("audit", "verify", check=False).returncode}
        if any(found.values()):
            print(rig.stack.log, dict(failed), sep="\n", file=sys.stderr)
    print(f"{len(load.ended):,} calls from {options.callers} callers, through {len(codes)} restarts")
    print(", ".join(f"{name} {number}" for name, number in found.items()))
    sys.exit(any(found.values()))


if __name__ == "__main__":
    main()
