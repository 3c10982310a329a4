"""A company system on loopback that remembers what it saw."""

import json
import socket
import struct
import threading
import time
from dataclasses import dataclass
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

ID = {"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}


def _operation(name, parameters=(), body=None):
    operation = {
        "operationId": name,
        "summary": name,
        "parameters": parameters,
        "responses": {"200": {"description": "OK"}},
    }
    if body:
        operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": body}}}
    return operation


def _query(name, **schema):
    return {"name": name, "in": "query", "schema": schema}


NOTE = {"type": "object", "additionalProperties": True, "properties": {"note": {"type": "string"}}}
REFUND = {
    "type": "object",
    "required": ["amount"],
    "properties": {
        "amount": {"type": "number"},
        "order_id": {"type": "integer"},
        "customer_id": {"type": "string"},
        "note": {"type": "string"},
    },
}
LIST = [
    _query("customer_id", type="string"),
    _query("limit", type="integer", default=20, maximum=100),
    _query("state", type="string", enum=["open", "paid"]),
    _query("late", type="boolean"),
]
ERP = {
    "openapi": "3.1.0",
    "info": {"title": "ERP", "version": "1"},
    "paths": {
        "/orders": {"get": _operation("listOrders", LIST)},
        "/orders/{id}": {
            "get": _operation("getOrder", [ID]),
            "put": _operation("replaceOrder", [ID], NOTE),
            "patch": _operation("updateOrder", [ID], NOTE),
            "delete": _operation("cancelOrder", [ID]),
        },
        "/refunds": {"post": _operation("refund", body=REFUND)},
        "/files/{name}": {"get": _operation("getFile", [ID | {"name": "name", "schema": {"type": "string"}}])},
    },
}

CLOSE, RESET = "close", "reset"


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: object
    body: bytes
    at: float

    @property
    def json(self):
        return json.loads(self.body, parse_float=Decimal)


class System(ThreadingHTTPServer):
    """Set `reply` to a function of the request, or queue replies in `script`.

    A reply is a JSON value, bytes, `(status, body[, headers])`, `CLOSE` or `RESET`. Replies wait while `gate` is clear.
    """

    request_queue_size = 256

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen, self.script, self.gate = [], [], threading.Event()
        self.reply = lambda seen: {"ok": True}
        self.gate.set()
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def stop(self):
        self.gate.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # A caller that gave up.


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = Seen(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body, time.monotonic())
        self.server.seen.append(seen)
        self.server.gate.wait(30)
        reply = self.server.script.pop(0) if self.server.script else self.server.reply(seen)
        if reply == RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        if reply in (CLOSE, RESET):
            return
        status, body, *headers = reply if isinstance(reply, tuple) else (200, reply)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **dict(*headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *args):
        pass
