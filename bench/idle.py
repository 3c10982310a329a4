"""What the gateway costs while nobody calls it: `python -m bench.idle [--seconds N]`. Prints Markdown."""

import argparse
import resource
import statistics
import time

import psutil

from bench.load import cpu_seconds, measure, table
from bench.rig import Rig
from tests.stack import wait_for

WAITING = 5000
TRANSACTIONS = "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()"
UNFINISHED = """
SELECT EXISTS (SELECT FROM approvals_approval WHERE NOT announced) OR EXISTS (SELECT FROM audit_pending)
"""


def timed(action):
    """Seconds on the clock, and of CPU in the commands that ended meanwhile."""
    began, before = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    action()
    return time.monotonic() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def ask(stack, query):
    with stack.connect() as database:
        return database.execute(query).fetchone()[0]


def idle(stack, seconds):
    """Percent of a core, in all and by part, then transactions a second and memory."""
    wait_for(lambda: not ask(stack, UNFINISHED), "the backlog", 600)
    time.sleep(11)  # PostgreSQL reports an idle connection's transactions up to 10 s late.
    parts = [psutil.Process(stack.process.pid), *(stack.children(name)[0] for name in ("web", "worker", "beat"))]
    parts.append(stack.postmaster())
    transactions, before = ask(stack, TRANSACTIONS), [cpu_seconds(part) for part in parts]
    time.sleep(seconds)
    percent = [100 * (cpu_seconds(part) - used) / seconds for part, used in zip(parts, before, strict=True)]
    rate = (ask(stack, TRANSACTIONS) - transactions) / seconds
    memory = sum(process.memory_full_info().pss for process in [parts[0], *stack.processes()])
    return [*(f"{each:.1f}" for each in percent), f"{rate:.0f}", f"{memory / 1e6:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="how long each idle state is watched")
    seconds = parser.parse_args().seconds
    with Rig() as rig:
        stack = rig.stack
        helps = [timed(lambda: stack.run("--help")) for _ in range(5)]
        first, _ = timed(stack.start)
        stack.stop()
        again, _ = timed(stack.start)
        table(
            ["Command", "Seconds"],
            ["`reach --help`", "{:.2f}, with {:.2f} of CPU".format(*map(statistics.median, zip(*helps, strict=True)))],
            ["`reach up` in a new home, until it answers", f"{first:.1f}"],
            ["`reach up` again", f"{again:.1f}"],
        )
        stack.stop()
        rig.start()
        upstream, _ = rig.spawn("bench.upstream")
        agent = rig.agent("idle", rig.connector("erp", upstream))
        rig.company.staff("approver", "approvers")
        none = idle(stack, seconds)
        held = measure(
            {},
            f"{rig.url}/v1/calls",
            [agent.token],
            lambda number: {"tool": "erp.held", "params": {"id": number}},
            connections=8,
            each=WAITING // 8,
            expect=[b"pending_approval"],
        )
        assert not held.errors, held.errors
        from approvals import services

        services.announce_due(most=WAITING)  # The worker would take four minutes over it.
        table(
            ["Idle, in % of a core", "All", "Web", "Worker", "Beat", "Database", "Transactions/s", "MB"],
            ["Nothing waits", *none],
            [f"{WAITING:,} approvals wait", *idle(stack, seconds)],
        )


if __name__ == "__main__":
    main()
