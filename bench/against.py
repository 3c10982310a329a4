"""What a call costs here and at another revision: `python -m bench.against REVISION [ROUNDS]`. Prints Markdown.

Each runs as a whole `reach up` with its own database, set up by its own code. They take turns in short rounds, so
that whatever else the machine does hurts both alike.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from bench.calls import read, write
from bench.load import cpu_seconds, measure, table

ROOT = Path(__file__).parents[1]
CONNECTIONS, CALLS_EACH = 32, 25
KINDS = {"Read": read, "Write with an idempotency key": write}

SERVE = """
import json, sys
from bench.calls import Bench
from bench.rig import Rig
with Rig() as rig:
    bench = Bench(rig.start())
    watched = {name: process.pid for name, process in rig.watched.items()}
    watched["worker"] = rig.stack.children("worker")[0].pid
    print(json.dumps({"url": bench.calls, "tokens": bench.tokens, "watched": watched}), flush=True)
    sys.stdin.read()
"""


class Side:
    """The gateway of one source tree. It stops when its input is closed."""

    def __init__(self, tree):
        env = os.environ | {"PYTHONPATH": str(tree)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([sys.executable, "-c", SERVE], cwd=tree, env=env, **pipes)

    def wait(self):
        ready = json.loads(self.process.stdout.readline())
        self.url, self.tokens = ready["url"], ready["tokens"]
        self.watched = {name: psutil.Process(pid) for name, pid in ready["watched"].items()}

    def round(self, call):
        run = measure(self.watched, self.url, self.tokens, call, connections=CONNECTIONS, each=CALLS_EACH)
        assert not run.errors, run.errors
        return run


def compare(theirs, ours, call, rounds):
    """CPU ms per call of each side's processes, the ratio in each round, and calls a second. Sealing is included."""
    sides, ratios, seconds = [theirs, ours], [], Counter()
    for side in sides:
        side.round(call)
    time.sleep(2.5)
    before = [{name: cpu_seconds(process) for name, process in side.watched.items()} for side in sides]
    for number in range(rounds):
        runs = {side: side.round(call) for side in sides[:: 1 if number % 2 else -1]}
        spent = {side: run.cpu["web"] + run.cpu["database"] for side, run in runs.items()}
        ratios.append(spent[ours] / spent[theirs])
        seconds.update({side: run.seconds for side, run in runs.items()})
    time.sleep(2.5)
    calls = rounds * CONNECTIONS * CALLS_EACH
    costs = [
        {name: 1000 * (cpu_seconds(process) - began[name]) / calls for name, process in side.watched.items()}
        for side, began in zip(sides, before, strict=True)
    ]
    return costs, ratios, [calls / seconds[side] for side in sides]


def report(theirs, ours, revision, rounds):
    rows = []
    for kind, call in KINDS.items():
        costs, ratios, rates = compare(theirs, ours, call, rounds)
        totals = [cost["web"] + cost["database"] for cost in costs]
        low, _, high = statistics.quantiles(ratios)
        shares = ["", f"{totals[1] / totals[0]:.0%} ({low:.0%} to {high:.0%})"]
        for name, cost, total, share, rate in zip([revision, "This tree"], costs, totals, shares, rates, strict=True):
            figures = [cost["web"], cost["database"], total, cost["worker"]]
            rows.append([kind, name, *(f"{figure:.3f}" for figure in figures), share, f"{rate:.0f}"])
    share = "Both, as a share (rounds' quartiles)"
    table(["CPU ms per call", "", "Web", "Database", "Both", "Worker", share, "Calls/s"], *rows)


@contextmanager
def checkout(revision):
    """A folder with the source of that revision. It runs on the packages that are installed here."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", revision], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield folder


def main(revision, rounds="20"):
    with ExitStack() as stack:
        sides = [Side(stack.enter_context(checkout(revision))), Side(ROOT)]
        for side in sides:
            stack.enter_context(side.process)
        for side in sides:
            side.wait()
        report(*sides, revision, int(rounds))


if __name__ == "__main__":
    main(*sys.argv[1:])
