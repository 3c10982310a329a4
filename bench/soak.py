"""Mixed load for ten minutes, with memory, connections and the sealer's lag: `python -m bench.soak [MINUTES]`."""

import sys

import psutil

from bench.calls import Bench, read, write
from bench.load import measure, table
from bench.rig import Rig

UNSEALED = """
SELECT count(*), coalesce(extract(epoch FROM now() - min(at)), 0) FROM audit_pending JOIN audit_event ON id = event_id
"""


def mixed(n):
    if n % 50 == 0:
        return write(n) | {"mode": "async"}
    return write(n) if n % 5 == 0 else read(n)


def megabytes(processes):
    return f"{sum(each.memory_info().rss for each in processes) / 1e6:.0f}"


def main(minutes=10):
    with Rig() as rig:
        bench, rows = Bench(rig.start()), []
        web, worker = rig.stack.children("web"), rig.stack.children("worker")
        for minute in range(1, int(minutes) + 1):
            tokens = [bench.agent.session(user=f"user{minute}-{n}").token for n in range(32)]
            run = measure({}, bench.calls, tokens, mixed, connections=32, seconds=60, expect=[b'"error":null'])
            with rig.stack.connect() as database:
                unsealed, lag = database.execute(UNSEALED).fetchone()
                query = "SELECT count(*) - 1 FROM pg_stat_activity WHERE usename = current_user"
                (connections,) = database.execute(query).fetchone()
            files = sum(map(psutil.Process.num_fds, web))
            load = [minute, f"{run.rate:.0f}", run.errors.total(), megabytes(web), megabytes(worker)]
            rows.append([*load, files, connections, unsealed, f"{lag:.1f}"])
            print(f"Minute {minute} of {minutes}.", file=sys.stderr)
        used = ["Minute", "Calls/s", "Errors", "Web MB", "Worker MB", "Web's open files", "Database connections"]
        table([*used, "Unsealed events", "Oldest of them, s"], *rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
