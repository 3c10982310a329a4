"""The real gateway, for checks that go through it."""

import os
import secrets
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import django
import httpx
import uvicorn

from audit import exactjson
from reach_project.acceptance.relay import HOST
from reach_project.acceptance.subject import PATIENCE, Sample, Subject
from registry.adapters.base import JSON

_SETTINGS = ("REACH_", "OTEL_", "DATABASE_URL", "BROKER_URL", "EMAIL_URL")


@contextmanager
def throw_away_gateway() -> Iterator[str]:
    """Yield the URL of a gateway in this process, with an embedded database. It never touches a real installation."""
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="reach-acceptance-"))
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_SETTINGS)}
        environment |= {"REACH_HOME": home, "DJANGO_SETTINGS_MODULE": "reach_project.settings"}
        stack.enter_context(mock.patch.dict(os.environ, environment, clear=True))
        django.setup()
        from reach_project import asgi
        from reach_project.server import database

        stack.enter_context(database.opened())
        database.ensure_tables(upgrade=True)
        listener = stack.enter_context(socket.create_server((HOST, 0)))
        server = uvicorn.Server(uvicorn.Config(asgi.application, log_config=None, access_log=False, lifespan="on"))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        stack.callback(thread.join, PATIENCE)
        stack.callback(setattr, server, "should_exit", True)
        while not server.started:
            if not thread.is_alive():
                raise RuntimeError("The gateway did not start.")
            time.sleep(0.01)
        yield f"http://{HOST}:{listener.getsockname()[1]}"


class Caller:
    """An agent that has no grant yet, beside a connector for the subject. Models load late, once Django is set up."""

    def __init__(self, http: httpx.Client, subject: Subject, port: int) -> None:
        from permissions import services as permissions
        from registry import services

        self._http, self._subject, self._name = http, subject, f"acceptance-{secrets.token_hex(4)}"
        connector, _ = services.save_connector(
            self._name, subject.type, subject.config(port), {}, document=subject.document, by="operator"
        )
        for name, value in subject.secrets.items():
            services.set_connector_secret(connector, name, value, by="operator")
        agent = services.save_agent(self._name, {"user": "asserted", "tenants": [subject.tenant]}, by="operator")
        self._role = permissions.save_role(self._name, by="operator")
        permissions.set_roles(agent, [self._role], by="operator")
        self._secret = services.issue_client_secret(agent, by="operator")

    def grant_write(self, sample: Sample | None = None, **rules: object) -> None:
        """Grant a sample, by default the write, as a `write` so that no call waits for a person."""
        from permissions import services as permissions
        from registry import services
        from registry.models import Tool

        name, _params = sample or self._subject.write
        tool = Tool.objects.get(name=f"{self._name}.{name}")
        services.configure_tool(tool, {"risk": "write"}, by="operator")
        permissions.save_grant(self._role, [tool.name], rules, by="operator")

    def call(self, sample: Sample, key: str) -> JSON:
        """The answer to one call, in a new session."""
        form = {"grant_type": "client_credentials", "client_id": self._name, "client_secret": self._secret}
        form |= {"user": self._subject.user, "tenant": self._subject.tenant}
        token = self._http.post("/v1/token", data=form).raise_for_status().json()["access_token"]
        call = {"tool": f"{self._name}.{sample[0]}", "params": sample[1], "idempotency_key": key, "mode": "sync"}
        headers = {"Authorization": f"Bearer {token}"}
        answer: JSON = self._http.post("/v1/calls", content=exactjson.dumps(call), headers=headers).json()
        return answer
