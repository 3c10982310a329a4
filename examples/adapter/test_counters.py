import threading
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

from reach_project.acceptance import AdapterSuite, Subject

PASSWORD = "a-long-test-password"


class Counters(StreamRequestHandler):
    def handle(self):
        counters = self.server.counters
        match self.rfile.readline().decode().split():
            case [password, *_] if password != PASSWORD:
                answer = "NO password"
            case [_, "PING"]:
                answer = "OK 0"
            case [_, "GET", name] if name in counters:
                answer = f"OK {counters[name]}"
            case [_, "ADD", name, amount] if name in counters:
                counters[name] += int(amount)
                answer = "ERROR the journal is full" if name == "orders" else f"OK {counters[name]}"
            case _:
                answer = "NO such counter"
        self.wfile.write(f"{answer}\n".encode())


@pytest.fixture
def server():
    with ThreadingTCPServer(("127.0.0.1", 0), Counters) as server:
        server.counters, server.port = {"visits": 0, "orders": 0}, server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


class TestCounters(AdapterSuite):
    @pytest.fixture
    def subject(self, server):
        return Subject(
            type="counters",
            port=server.port,
            config=lambda port: {"host": "127.0.0.1", "port": port, "password": {"secret": "password"}},
            secrets={"password": PASSWORD},
            write=("add", {"name": "visits", "amount": 1}),
            read=("get", {"name": "visits"}),
            refused=("get", {"name": "missing"}),
            crashing=("add", {"name": "orders", "amount": 1}),
            count=lambda: sum(server.counters.values()),
        )
