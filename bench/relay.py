"""The floor: the gateway's own server and HTTP transport, passing a request on and doing nothing else.

`python -m bench.relay UPSTREAM` prints its port.
"""

import socket
import sys

import uvicorn

from registry.adapters.http.transport import OnceTransport

transports = []


async def application(scope, receive, send):
    await receive()
    if not transports:
        transports.append(OnceTransport())
    response = await transports[0].send("GET", f"{sys.argv[1]}/orders/7", {}, b"", connect=None)
    body = b"".join([piece async for piece in response])
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": response.status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    print(listener.getsockname()[1], flush=True)
    options = {"loop": "uvloop", "http": "httptools", "lifespan": "off", "access_log": False, "server_header": False}
    uvicorn.Server(uvicorn.Config(application, log_level="error", **options)).run([listener])
