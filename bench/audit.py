"""How search, export and verification scale with the log: `python -m bench.audit [--events 100000 1000000]`.

Prints Markdown. A million events need about 3 GB of temporary disk space.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import django
import httpx
import psutil
from django.contrib.auth import get_user_model

from tests.stack import REACH, Stack

CUSTOMERS = 10_000
LIST = "/admin/audit/event/"


def calls(count: int, seed: int) -> Iterator[list[dict[str, Any]]]:
    """The two events of each call, in batches. A fifth are writes, and those keep their result."""
    from audit import events
    from audit.masking import Masker

    pick, masker = random.Random(seed), Masker(subjects={"customer": "body.customer_id"})
    described: dict[int, dict[str, Any]] = {}
    batch: list[dict[str, Any]] = []
    for number in range(count):
        customer = pick.randrange(CUSTOMERS)
        body = {"customer_id": customer, "amount": Decimal(customer % 10) + 100, "email": f"c{customer}@example.com"}
        params = {"order_id": f"SO-{customer}", "body": body}
        if customer not in described:
            described[customer] = events.describe(masker, params, "The customer asked about a late parcel")
        session, tool = random.Random(f"{seed} {number // 20}"), pick.randrange(200)
        agent = f"agent{session.randrange(20)}"
        same = {
            "actor": f"agent:{agent}",
            "agent": agent,
            "user": f"user{session.randrange(2000)}",
            "tenant": f"tenant{session.randrange(50)}",
            "session_id": uuid.UUID(int=session.getrandbits(128)),
            "call_id": uuid.UUID(int=pick.getrandbits(128)),
            "trace_id": f"{pick.getrandbits(128):032x}",
            "connector": f"system{tool % 8}",
            "tool": f"system{tool % 8}.tool{tool}",
            "risk": "high" if tool == 0 else "write" if tool < 40 else "read",
            "described": described[customer],
            "grants": [tool],
            "schema_version": 1,
        }
        status = "failed" if pick.random() < 0.01 else "succeeded"
        outcome = {"duration_ms": 14, "upstream_ms": 12, "attempts": 1, "result_digest": pick.randbytes(32).hex()}
        batch.append(events.build("call.started", status="running", original=("params", params), **same))
        original = ("result", {"ok": True, "receipt": number}) if tool < 40 else None
        batch.append(events.build("call.finished", status=status, original=original, **same, **outcome))
        if len(batch) == 2000 or number == count - 1:
            yield batch
            batch = []


def load(stack: Stack, count: int, seed: int) -> None:
    """Store and seal events through the product's own path. One batch is built while the last is stored."""
    from audit import chain, exactjson

    with stack.connect() as database, ThreadPoolExecutor(1) as writer:
        database.execute("SET synchronous_commit = off")
        storing = None
        for done, batch in enumerate(calls(count // 2, seed), 1):
            text = exactjson.dumps(batch).decode()
            if storing:
                storing.result()
            storing = writer.submit(database.execute, "SELECT audit_append(%s::jsonb)", [text])
            if done % 25 == 0:
                print(f"Loaded {done * 2000:,} of {count:,} events", file=sys.stderr)
        if storing:
            storing.result()
        chain.seal()
        database.execute("VACUUM ANALYZE audit_event, audit_seal, audit_pending, audit_original, audit_checkpoint")


def searches(stack: Stack, web: httpx.Client, middle: datetime) -> Iterator[tuple[str, str]]:
    from audit.search import Search

    with stack.connect() as database:
        trace, deep = database.execute("SELECT trace_id, id + 500 FROM audit_event WHERE id = 100").fetchone()
    for label, filters in {
        "no filter": {},
        "one of the oldest pages": {"before": deep},
        "agent and time": {"agent": "agent3", "until": middle.isoformat()},
        "user": {"user": "user77"},
        "tenant and tool": {"tenant": "tenant7", "tool": "system1.tool9"},
        "connector and rare status": {"connector": "system2", "status": "failed"},
        "rare risk": {"risk": "high"},
        "status that never occurs": {"status": "unknown"},
        "trace id": {"trace": trace},
        "writes to one customer": {"subject": "customer:42", "risk": "write,high"},
        "rare masked value": {"value": "c42@example.com"},
        "common masked value": {"value": "105"},
        "one row per call, by agent": {"calls": "on", "agent": "agent3"},
    }.items():
        search = Search(filters)
        assert search.is_valid()
        url, times = f"{LIST}?{search.query}&before={filters.get('before', '')}", []
        for _ in range(5):
            times.append(web.get(url).raise_for_status().elapsed.total_seconds())
        yield f"List: {label}", f"{statistics.median(times) * 1000:.0f} ms"


def download(stack: Stack, web: httpx.Client, format: str) -> str:
    (server,) = stack.children("web")
    workers, peak, size = [server, *server.children()], 0, 0
    started, first = time.monotonic(), 0.0
    with web.stream("GET", f"{LIST}export/?format={format}") as response:
        for number, chunk in enumerate(response.raise_for_status().iter_raw()):
            first, size = first or time.monotonic() - started, size + len(chunk)
            if number % 16 == 0:
                peak = max(peak, *(worker.memory_info().rss for worker in workers))
    return (
        f"{time.monotonic() - started:.1f} s, {peak / 1e6:.0f} MB; {size / 1e6:.0f} MB sent, first after {first:.1f} s"
    )


def command(stack: Stack, *arguments: object, output: Path) -> str:
    """Time and peak memory of `reach audit`. Its progress goes to our standard error."""
    started, peak = time.monotonic(), 0
    with output.open("wb") as file:
        process = psutil.Popen([*REACH, "audit", *map(str, arguments)], env=stack.env, stdout=file)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return f"{time.monotonic() - started:.1f} s, {peak / 1e6:.0f} MB"


def measure(stack: Stack, web: httpx.Client, size: int, middle: datetime) -> Iterator[tuple[str, str]]:
    yield from searches(stack, web, middle)
    yield "Admin export, JSON Lines (web process)", download(stack, web, "jsonl")
    yield "Admin export, CSV (web process)", download(stack, web, "csv")
    file, key, verdict = (stack.folder / name for name in ("export.jsonl", "key.pem", "verdict"))
    command(stack, "key", output=key)
    yield "`reach audit export`", command(stack, "export", output=file)
    yield "`reach audit verify FILE`", command(stack, "verify", file, "--key", key, output=verdict)
    yield "`reach audit verify`", command(stack, "verify", output=verdict)
    with stack.connect() as database:
        tables = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND relname ~ '^audit_'"
        (stored,) = database.execute(tables).fetchone()
    yield "Stored per call, with indexes and originals", f"{stored / (size // 2):,.0f} bytes"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[100_000, 1_000_000], help="sizes, from 1000 up")
    sizes = sorted(set(parser.parse_args().events))
    if sizes[0] < 1000:
        parser.error("--events must be at least 1000")
    columns, password = [], uuid.uuid4().hex
    with Stack() as stack:
        stack.start("--workers", "1")
        os.environ.clear()
        os.environ.update(stack.env, DJANGO_SETTINGS_MODULE="reach_project.settings")
        django.setup()
        get_user_model().objects.create_superuser("auditor", password=password)
        with httpx.Client(base_url=stack.url, timeout=600, trust_env=False) as web:
            web.get("/admin/login/")
            form = {"username": "auditor", "password": password, "csrfmiddlewaretoken": web.cookies["csrftoken"]}
            web.post("/admin/login/", data=form)
            for loaded, size in zip([0, *sizes], sizes, strict=False):
                started = datetime.now(UTC)
                load(stack, size - loaded, seed=size)
                columns.append(dict(measure(stack, web, size, started + (datetime.now(UTC) - started) / 4)))
        django.db.connections.close_all()
    print("| |", " | ".join(f"{size:,} events" for size in sizes), "|")
    print("| --- |" + " ---: |" * len(sizes))
    for label in columns[0]:
        print(f"| {label} |", " | ".join(column[label] for column in columns), "|")
    print(f"\nList times are the median of 5 whole pages. Memory is peak resident size. {os.cpu_count()} CPU cores.")


if __name__ == "__main__":
    main()
