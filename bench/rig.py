"""A real `reach up` with default settings and a durable database, and this process attached to it as an operator."""

import os
import subprocess
import sys
from contextlib import ExitStack

import django
import httpx
import psutil

from tests.stack import OUR_VARIABLES, Stack


def operation(method, path, name, body=False):
    described = {"operationId": name, "responses": {"200": {"description": "OK"}}}
    described["parameters"] = [{"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}]
    if body:
        fields = {"amount": {"type": "number"}, "email": {"type": "string"}, "note": {"type": "string"}}
        schema = {"type": "object", "required": ["amount"], "properties": fields}
        described["requestBody"] = {"content": {"application/json": {"schema": schema}}}
    return f"/{path}/{{id}}", {method: described}


DOCUMENT = {
    "openapi": "3.1.0",
    "info": {"title": "Bench", "version": "1"},
    "paths": dict(
        [
            operation("get", "orders", "read"),
            operation("get", "cached", "cached"),
            operation("post", "refunds", "write", body=True),
            operation("delete", "held", "held"),
            *(operation("get", name, name) for name in ("slow", "hang", "fail")),
        ]
    ),
}
# Every limit is counted, and none is reached.
AGENT = {
    "user": "asserted",
    "limits": {"open_approvals": 10_000, **dict.fromkeys(["session", "tool", "agent", "tokens"], "9999999/min")},
}


class Rig(ExitStack):
    """Django can be set up once, so a process has one rig."""

    def __init__(self, env=None):
        super().__init__()
        self.stack = self.enter_context(Stack(env=env))

    def start(self):
        self.url = self.stack.start().url
        for name in [name for name in os.environ if name.startswith(OUR_VARIABLES)]:
            del os.environ[name]
        os.environ.update(self.stack.env, DJANGO_SETTINGS_MODULE="reach_project.settings")
        django.setup()
        import reach_project.celery  # noqa: F401 - So that an approval rings the workers, as it does from the admin.
        from tests.harness import Company

        client = httpx.Client(base_url=self.url, timeout=60, trust_env=False, **self.client_options())
        self.http = self.enter_context(client)
        self.company = Company(self)
        return self

    def client_options(self):
        return {}

    def spawn(self, module, *arguments):
        """Start a server that prints its port. Returns its URL and its process."""
        child = subprocess.Popen([sys.executable, "-m", module, *arguments], stdout=subprocess.PIPE)
        self.callback(child.wait)
        self.callback(child.kill)
        return f"http://127.0.0.1:{int(child.stdout.readline())}", psutil.Process(child.pid)

    def connector(self, name, url, **settings):
        self.company.connector(name, url, DOCUMENT, settings)
        return [f"{name}.{each['operationId']}" for item in DOCUMENT["paths"].values() for each in item.values()]

    def agent(self, name, tools, **rules):
        return self.company.agent(*tools, name=name, settings=AGENT, session={"user": "ana"}, **rules)

    @property
    def watched(self):
        return {"web": self.stack.children("web")[0], "database": self.stack.postmaster()}
