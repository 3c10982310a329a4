"""A closed-loop load that checks every reply, and lets calls in flight finish before it counts."""

import asyncio
import itertools
import json
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import psutil
import uvloop

from bench.upstream import read_message

SUCCEEDED = (b'"status":"succeeded"', b'"upstream"')


@dataclass
class Run:
    seconds: float = 0
    times: list = field(default_factory=list)  # Of the replies that were right.
    errors: Counter = field(default_factory=Counter)  # The others, by HTTP status.
    cpu: dict = field(default_factory=dict)

    @property
    def rate(self):
        return len(self.times) / self.seconds

    def ms(self, quantile):
        return 1000 * sorted(self.times)[int(quantile * (len(self.times) - 1))]

    def cpu_ms(self, name):
        return 1000 * self.cpu[name] / len(self.times)


def cpu_seconds(process):
    """User and system time of a process and all below it, those that have ended included."""
    total = 0
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:4])
    return total


async def drive(url, tokens, call, *, connections, seconds=None, each=None, expect=SUCCEEDED, headers=""):
    """Post `call(n)` for `seconds`, or `each` times on every connection. Connections take the tokens in turn."""
    address, run, numbers = urlsplit(url), Run(), itertools.count()

    async def connection(token):
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        start = (
            f"POST {address.path} HTTP/1.1\r\nHost: {address.netloc}\r\nAuthorization: Bearer {token}\r\n"
            f"{headers}Content-Type: application/json\r\nContent-Length: "
        ).encode()
        for _ in range(each or 10**7):
            body, sent = json.dumps(call(next(numbers))).encode(), time.perf_counter()
            if seconds and sent - began > seconds:
                break
            writer.write(b"%b%d\r\n\r\n%b" % (start, len(body), body))
            head, reply = await asyncio.wait_for(read_message(reader), 120)
            if head[9:10] == b"2" and all(part in reply for part in expect):
                run.times.append(time.perf_counter() - sent)
            else:
                run.errors[int(head[9:12])] += 1
        writer.close()

    began = time.perf_counter()
    await asyncio.gather(*map(connection, itertools.islice(itertools.cycle(tokens), connections)))
    run.seconds = time.perf_counter() - began
    return run


def measure(watched, *arguments, **options):
    """`drive`, with the CPU that each of the named processes used meanwhile."""
    before = {name: cpu_seconds(process) for name, process in watched.items()}
    run = uvloop.run(drive(*arguments, **options))
    run.cpu = {name: cpu_seconds(process) - before[name] for name, process in watched.items()}
    return run


def table(header, *rows):
    lines = [header, ["---"] * len(header), *rows]
    print("", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)
