import asyncio
import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from registry.adapters.base import Document, Invocation, Limits
from registry.adapters.rest.adapter import RestAdapter
from registry.adapters.rest.config import RestConfig
from registry.adapters.schemas import compile_schema


@dataclass
class Seen:
    method: str
    target: str
    headers: Message
    body: bytes


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        seen = Seen(self.command, self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0)))
        self.server.seen.append(seen)
        answer = self.server.answer(seen) if callable(self.server.answer) else self.server.answer
        if answer is None:
            self.close_connection = True
            return
        status, headers, body = answer
        self.close_connection = "Content-Length" in headers
        with suppress(OSError):
            self.send_response(status)
            for name, value in ({"Content-Type": "application/json", "Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_QUERY = serve

    def log_message(self, *args):
        pass


class System(ThreadingHTTPServer):
    """Records requests. `answer` is `(status, headers, body)`, None to hang up, or a function that gives either."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.seen, self.answer = [], (200, {}, b"{}")
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        pass  # Clients hang up on purpose here.


@pytest.fixture
def system():
    with System() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


def adapter(secrets=None, limits=None, **config):
    return RestAdapter(RestConfig.model_validate(config), secrets or {}, limits or Limits())


def describe(document, **config):
    files = document and Document("api.json", {"api.json": json.dumps(document).encode()})
    return asyncio.run(adapter(**config).describe(files))


def api(operation, method="post", path="/things", version="3.0.3", **root):
    return {"swagger" if version == "2.0" else "openapi": version, "paths": {path: {method: operation}}} | root


def tool(*args, **kwargs):
    (only,) = describe(api(*args, **kwargs)).tools
    return only


def bare(method="GET"):
    return tool({}, method.lower())


def accepts(spec, params):
    return compile_schema(spec.input_schema).is_valid(params)


def using(connector, work):
    async def run():
        try:
            return await work()
        finally:
            await connector.aclose()

    return asyncio.run(run())


def call(connector, spec, params=None, **invocation):
    assert accepts(spec, params or {})
    return using(connector, lambda: connector.execute(Invocation(spec.operation, params or {}, **invocation)))


def tools_of(connector, document=None):
    """The tools that any adapter describes, by name."""
    return {spec.name: spec for spec in using(connector, lambda: connector.describe(document)).tools}


def apply_yaml(folder, text):
    """What `reach apply` does with this file."""
    from reach_project.configuration.applying import apply
    from reach_project.configuration.reading import read_file

    (folder / "reach.yaml").write_text(text)
    return apply(read_file(folder / "reach.yaml"), prune=False, overwrite=False, dry_run=False)


def add_in_admin(company, client, connector_type, name, **keys):
    """Post the admin's form for a new connector, as a member of security."""
    client.force_login(company.staff("sam", "security"))
    form = {"name": name, "set-mode": "live"} | {f"set-{key}": value for key, value in keys.items()}
    return client.post(f"/admin/registry/connector/add/?type={connector_type}", form, follow=True)


@pytest.fixture
def connect(connector_class):
    """Makes and describes connectors of the folder's `connector_class`, and closes them after the test."""
    made = []

    def connect(system, **config):
        made.append(connector_class(system, **config))
        return made[-1].describe()

    yield connect
    for connector in made:
        connector.close()
