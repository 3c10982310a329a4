"""A system that costs as little as it can: `python -m bench.upstream` prints its port and answers 1 KB of JSON.

/large answers 10 MB, /slow answers after a second, /hang never, /fail with a 500, and /seen with how many requests
each path has had.
"""

import asyncio
import functools
import json
import time
from collections import Counter

import uvloop

BODY = json.dumps({"marker": "upstream", "lines": [{"sku": f"A-{n:04}", "quantity": n} for n in range(29)]}).encode()
seen = Counter()
last = {}


def reply(body, status=b"200 OK"):
    return b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body)


@functools.cache
def large():
    record = b'{"id":%6d,"name":"Customer","email":"c%06d@example.com","total":12.50,"tags":["a","b"],"ok":true}'
    return reply(b'{"marker":"upstream","rows":[%b]}' % b",".join(record % (n, n) for n in range(97_000)))


async def read_message(reader):
    """One HTTP message with a Content-Length, as its head and body."""
    head = await reader.readuntil(b"\r\n\r\n")
    _, found, rest = head.lower().partition(b"content-length:")
    return head, await reader.readexactly(int(rest.partition(b"\r\n")[0])) if found else b""


async def serve(reader, writer):
    try:
        while True:
            head, _ = await read_message(reader)
            path = head.split(b"/", 2)[1].split(b" ")[0].split(b"?")[0].decode()
            seen[path] += 1
            last[path] = time.time()
            if path == "seen":
                writer.write(reply(json.dumps({"count": seen, "last": last}).encode()))
            elif path == "large":
                writer.write(large())
            elif path == "fail":
                writer.write(reply(b"{}", b"500 Internal Server Error"))
            elif path != "hang":
                if path == "slow":
                    await asyncio.sleep(1)
                writer.write(reply(b"" if head.startswith(b"HEAD") else BODY))
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
