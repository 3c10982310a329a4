"""What one agent, within every limit, does to another: `python -m bench.neighbour [ROW ...]`.

The neighbour makes small reads of another connector throughout. The exit code is 1 if a row misses a bound.
"""

import argparse
import asyncio
import itertools
import json
import resource
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from urllib.parse import urlsplit

import uvloop

from bench.load import Run, table
from bench.rig import AGENT, DOCUMENT, Rig, operation
from bench.upstream import read_message

MOST_P95_MS = 250
MOST_MB = 1000
LOG_BYTES = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND relname LIKE 'audit%'"
# Copies of one finished call. Few have failed, and those are the oldest, so a scan reads them all.
FILL = """
INSERT INTO gateway_call
SELECT (jsonb_populate_record(c, jsonb_build_object(
    'id', lpad(to_hex(n), 32, '0'), 'status', CASE WHEN n <= 20 THEN 'failed' ELSE 'succeeded' END))).*
FROM gateway_call c, generate_series(1, %s) n WHERE c.id = %s
"""


def document():
    numbers = {"type": "object", "properties": {"ids": {"type": "array", "items": {"type": "integer"}}}}
    path, item = operation("post", "numbers", "numbers")
    item["post"]["requestBody"] = {"content": {"application/json": {"schema": numbers}}}
    large = operation("get", "large", "large")[1] | operation("post", "large", "large_write", body=True)[1]
    return DOCUMENT | {"paths": DOCUMENT["paths"] | {path: item, "/large/{id}": large}}


def post(tool, params, **more):
    return "POST", "/v1/calls", json.dumps({"tool": tool, "params": params, **more}, separators=(",", ":")).encode()


async def send(url, token, queues, *, seconds=0, pause=0):
    """Each connection sends its queue of requests: once, or round and round for `seconds`. Gives the answers."""
    address, answers, began = urlsplit(url), [], time.perf_counter()

    async def connection(queue):
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        for method, path, body in itertools.cycle(queue) if seconds else queue:
            sent = time.perf_counter()
            if seconds and sent - began > seconds:
                break
            head = f"{method} {path} HTTP/1.1\r\nHost: {address.netloc}\r\nAuthorization: Bearer {token}\r\n"
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            head, reply = await asyncio.wait_for(read_message(reader), 300)
            answers.append((int(head[9:12]), time.perf_counter() - sent, b'"status":"unknown"' in reply[:300]))
            await asyncio.sleep(pause)
        writer.close()

    await asyncio.gather(*map(connection, queues))
    return answers


def run_load(*arguments, **options):
    """In a process of its own, so that its large replies do not delay the neighbour's clock."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    return uvloop.run(send(*arguments, **options))


async def read_on_schedule(url, token, stop):
    """Twenty reads a second, whether or not earlier ones are answered, so that a stall counts for as long as it is."""
    reads = []
    while not stop.is_set():
        reads.append(asyncio.create_task(send(url, token, [[post("quiet.read", {"id": 1})]])))
        await asyncio.sleep(0.05)
    run = Run()
    for answers in await asyncio.gather(*reads):
        for status, seconds, _ in answers:
            run.times.append(seconds)
            if status != 200:
                run.errors[status] += 1
    return run


class Rows:
    """Each row's method prepares, and returns what to run while the neighbour is timed."""

    def __init__(self, rig, options):
        self.rig, self.options = rig, options
        self.database = rig.enter_context(rig.stack.connect())
        self.loader = rig.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
        rig.connector("quiet", rig.spawn("bench.upstream")[0])
        rig.company.connector("busy", rig.spawn("bench.upstream")[0], document())
        self.neighbour = rig.agent("neighbour", ["quiet.read"])
        tools = [f"busy.{name}" for name in ("read", "large_write", "numbers", "held")]
        settings = AGENT | {"limits": AGENT["limits"] | {"open_approvals": 1000}}
        self.agent = rig.company.agent(*tools, name="busy", settings=settings, session={"user": "bo"})
        rig.company.grant("busy", "busy.large", hide=["email"])
        self.load([[post("busy.read", {"id": 1})]])()
        uvloop.run(send(rig.url, self.neighbour.token, [[post("quiet.read", {"id": 1})] * 20]))

    def load(self, queues, **options):
        return lambda: self.loader.submit(run_load, self.rig.url, self.agent.token, queues, **options).result()

    def quiet(self):
        """Nothing"""
        return lambda: time.sleep(2) or []

    def writes(self):
        """20 keyed writes at once, each answered with 10 MB"""
        params = {"id": 1, "body": {"amount": 1}}
        return self.load([[post("busy.large_write", params | {"id": n}, idempotency_key=f"k{n}")] for n in range(20)])

    def arrays(self):
        """Four 1 MB arrays of the wrong type"""
        return self.load([[post("busy.numbers", {"id": 1, "body": {"ids": ["x"] * 250_000}})]] * 4)

    def reads(self):
        """16 reads of 10 MB, with a field hidden"""
        return self.load([[post("busy.large", {"id": n})] for n in range(16)])

    def refusals(self):
        """31 KB calls to a tool that does not exist"""
        params = {f"field{n}": f"word{n} " * 30 for n in range(130)}
        return self.load([[post("busy.missing", params)]] * 16, seconds=self.options.seconds)

    def lists(self):
        """32 callers list the failed calls"""
        self.database.execute(FILL, [self.options.calls, self.agent.call("busy.read", {"id": 1})["id"]])
        self.database.execute("ANALYZE gateway_call")
        return self.load([[("GET", "/v1/calls?status=failed", b"")]] * 32, seconds=self.options.seconds)

    def polls(self):
        """1,000 long polls at once"""
        held = [self.agent.call("busy.held", {"id": n}) for n in range(100)]
        assert {call["status"] for call in held} == {"pending_approval"}
        return self.load([[("GET", f"/v1/calls/{call['id']}?wait=3", b"")] for call in held] * 10)

    def lock(self):
        """Holds one ledger lock for 2 s"""

        def hold():
            with self.database.transaction():
                lock = f"agent:{self.agent.agent.id}"
                self.database.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [lock])
                waiting = self.loader.submit(run_load, self.rig.url, self.agent.token, [[post("busy.read", {"id": 1})]])
                time.sleep(2)
            return waiting.result()

        return hold

    def measure(self, name):
        """The row of the table, and whether it keeps the bounds."""
        row, stop, answers = getattr(self, name), threading.Event(), []
        act = row()
        unknown, logged, began = self.unknown(), self.one(LOG_BYTES), time.perf_counter()

        async def together():
            reading = asyncio.create_task(read_on_schedule(self.rig.url, self.neighbour.token, stop))
            try:
                answers.extend(await asyncio.to_thread(act))
            finally:
                stop.set()
            return await reading

        with peak_mb(self.rig.watched["web"]) as peak:
            run = uvloop.run(together())
        # The agent may have been told so, or the sweep may have found a lease that ran out.
        unknown = max(self.unknown() - unknown, sum(told for _, _, told in answers))
        statuses = ", ".join(f"{n} of {status}" for status, n in sorted(Counter(each[0] for each in answers).items()))
        errors, p95 = run.errors.total(), run.ms(0.95)
        figures = [f"{errors} of {len(run.times)}", f"{p95:.0f}", f"{run.ms(1):.0f}", unknown, f"{max(peak):.0f}"]
        figures += [f"{(self.one(LOG_BYTES) - logged) / 10**6:.1f}", f"{time.perf_counter() - began:.1f}"]
        kept = not errors and not unknown and p95 < MOST_P95_MS and max(peak) < MOST_MB
        return [row.__doc__, statuses, *figures], kept

    def one(self, query):
        return self.database.execute(query).fetchone()[0]

    def unknown(self):
        return self.one("SELECT count(*) FROM gateway_call WHERE status = 'unknown'")


@contextmanager
def peak_mb(process):
    """A list that fills with the process's resident memory, a hundred times a second."""
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(0.01):
            samples.append(process.memory_info().rss / 10**6)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def main():
    names = ["quiet", "arrays", "refusals", "polls", "lock", "reads", "writes", "lists"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"some of: {', '.join(names)}")
    parser.add_argument("--seconds", type=float, default=8, help="of each row that is a steady load")
    parser.add_argument("--calls", type=int, default=300_000, help="in the ledger, for `lists`")
    options = parser.parse_args()
    if strange := set(options.rows) - set(names):
        parser.error(f"there is no row {min(strange)}")
    with Rig() as rig:
        rows = Rows(rig.start(), options)
        measured = []
        for name in options.rows or names:
            measured.append(rows.measure(name))
            print(*measured[-1][0], sep=" | ", file=sys.stderr)
    header = ["One agent does", "Its answers", "Neighbour's errors", "Its P95, ms", "Its slowest, ms", "`unknown`"]
    table([*header, "Web's peak, MB", "Log, MB", "Seconds"], *(row for row, _ in measured))
    if missed := [row[0] for row, kept in measured if not kept]:
        raise SystemExit(f"Past a bound: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
