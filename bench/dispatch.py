"""What the lean dispatch of POST /v1/calls saves: `python -m bench.dispatch [ROUNDS]`. Prints Markdown.

This process makes real reads through the ASGI handler, with no HTTP server in front, by turns through the lean view and
through the same view on DRF's `Request` and `Response`. It counts its own CPU time, not the time that passes.
"""

import asyncio
import json
import statistics
import sys
import time

from bench.calls import read
from bench.load import table
from bench.rig import Rig

CONNECTIONS, CALLS_EACH = 32, 8
PATHS = {"Lean": "/v1/calls", "Full DRF": "/v1/full-calls"}


def add_full_view():
    from django.urls import path
    from rest_framework.response import Response

    from gateway import urls
    from gateway.api.exceptions import error_headers
    from gateway.api.views import AsyncAPIView, submit
    from gateway.domain import requests

    class FullView(AsyncAPIView):
        permission_classes = ()

        async def post(self, request):
            answer = await submit(request, requests.read(request.data, request.headers.get("idempotency-key")))
            return Response(answer, answer.http_status, headers=error_headers(answer))

    urls.urlpatterns.append(path("v1/full-calls", FullView.as_view()))


async def connection(handler, path, token):
    body = json.dumps(read(1)).encode()
    headers = [(b"host", b"localhost"), (b"authorization", f"Bearer {token}".encode())]

    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        assert message.get("status", 200) == 200

    for _ in range(CALLS_EACH):
        await handler(
            {"type": "http", "method": "POST", "path": path, "query_string": b"", "headers": headers}, receive, send
        )


async def measure(tokens, rounds):
    """Microseconds of CPU per call, for each view and round."""
    from gateway.api.asgi import Handler
    from gateway.runtime.process import Gateway

    handler = Handler(admin=None)
    handler.gateway = Gateway()
    await handler.gateway.start()
    cpu = {name: [] for name in PATHS}
    for number in range(1 + rounds):
        for name in sorted(PATHS, reverse=bool(number % 2)):
            began = time.process_time()
            await asyncio.gather(*(connection(handler, PATHS[name], token) for token in tokens))
            if number:  # The first round only warms up.
                cpu[name].append((time.process_time() - began) * 1e6 / (CONNECTIONS * CALLS_EACH))
    await handler.gateway.stop()
    return cpu


def main(rounds=60):
    with Rig() as rig:
        rig.start()
        agent = rig.agent("bench", rig.connector("erp", rig.spawn("bench.upstream")[0]))
        tokens = [agent.session(user=f"user{n}").token for n in range(CONNECTIONS)]
        add_full_view()
        cpu = asyncio.run(measure(tokens, rounds))
    cpu["Saving"] = [full - lean for lean, full in zip(cpu["Lean"], cpu["Full DRF"], strict=True)]
    rows = [[name, *(f"{value:.0f}" for value in statistics.quantiles(found))] for name, found in cpu.items()]
    table(["CPU µs per read", "First quartile", "Median", "Third quartile"], *rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
