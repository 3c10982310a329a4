"""The gateway on loopback, in this process: a real server, real commits, and a worker that runs when a test says so."""

import asyncio
import json
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import uvicorn

from tests.system import ERP, System

PASSWORD = "correct horse battery"


def eventually(condition, seconds=10):
    """Wait for something that another thread does, and return it."""
    give_up = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up, "It never happened."
        time.sleep(0.01)
    return found


def at_once(*actions):
    """Run these together, each with a database connection of its own. Returns their results or exceptions."""
    from django.db import connections

    start = threading.Barrier(len(actions))

    def run(action):
        start.wait()
        try:
            return action()
        except Exception as exc:
            return exc
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(actions)) as threads:
        return list(threads.map(run, actions))


def events(type=None, **fields):
    """Stored events as flat dicts, oldest first."""
    from audit.models import Event

    rows = Event.objects.filter(**fields, **({"type": type} if type else {})).order_by("id").values()
    return [row | json.loads(row.pop("data")) for row in rows]


class Web:
    """One web process's worth of gateway. Start a second to stand for another node."""

    def __init__(self):
        from reach_project import asgi

        self.handler = type(asgi.application)(asgi.django_application)
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._server = uvicorn.Server(uvicorn.Config(self.handler, log_config=None, access_log=False, lifespan="on"))
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()
        eventually(lambda: self._server.started)
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    def stop(self):
        self.http.close()
        self._server.should_exit = True
        self._thread.join(10)


class Reply(dict):
    """An answer's JSON, with `http` for its HTTP status and `code` for its error's."""

    def __init__(self, response):
        from audit import exactjson

        super().__init__(exactjson.loads(response.content))
        self.response, self.http = response, response.status_code

    @property
    def code(self):
        return self["error"] and self["error"]["code"]


class Client:
    """An agent with one session."""

    def __init__(self, web, agent, secret, **session):
        self.web, self.agent, self.secret = web, agent, secret
        form = {"grant_type": "client_credentials", "client_id": agent.name, "client_secret": secret, **session}
        issued = web.http.post("/v1/token", data=form)
        assert issued.status_code == 200, issued.text
        self.token, self.session_id = issued.json()["access_token"], issued.json()["session_id"]
        self.headers = {"Authorization": f"Bearer {self.token}"}

    def session(self, web=None, **session):
        return Client(web or self.web, self.agent, self.secret, **session)

    def post(self, path, content=b"", headers=None):
        return Reply(self.web.http.post(path, content=content, headers=self.headers | (headers or {})))

    def get(self, path, **query):
        return Reply(self.web.http.get(path, params=query, headers=self.headers))

    def call(self, tool, params=None, **more):
        from audit import exactjson

        return self.post("/v1/calls", exactjson.dumps({"tool": tool, "params": params or {}, **more}))

    def poll(self, call, wait=0):
        return self.get(f"/v1/calls/{call['id']}", wait=wait)

    def cancel(self, call):
        return self.post(f"/v1/calls/{call['id']}/cancel")

    def tools(self, **query):
        return {tool["name"]: tool for tool in self.get("/v1/tools", **query)["results"]}


class Company:
    """Sets things up through the same services that the admin and `reach apply` call."""

    def __init__(self, web):
        self.web = web

    def connector(self, name, url, document=ERP, settings=None, classify=True, **config):
        """With `classify`, tools that look dangerous, such as `refund`, get the risk that their method gives."""
        from registry import approval_requirements, services
        from registry.adapters.base import Document

        files = Document("api.json", {"api.json": json.dumps(document).encode()})
        config["base_url"] = url
        connector, _ = services.save_connector(
            name, "rest", config, settings or {}, document=files, confirm=True, by="operator"
        )
        if classify:
            held = approval_requirements.held_until_classified(connector.tools.all())
            risks = {tool.pk: tool.stored_settings | {"risk": tool.imported_risk} for tool in held}
            services.configure_tools(risks, by="operator")
        return connector

    def tool(self, name, **settings):
        """Replace its settings. One that looks dangerous keeps its method's risk, unless `risk` is given."""
        from registry import danger, services
        from registry.models import Tool

        tool = Tool.objects.get(name=name)
        if danger.looks_like(tool.short_name, tool.path, tool.imported_risk):
            settings.setdefault("risk", tool.imported_risk)
        return services.configure_tool(tool, settings, by="operator")

    def grant(self, role, *tools, **rules):
        from permissions import services

        return services.save_grant(services.save_role(role, by="operator"), tools, rules, by="operator")[0]

    def agent(self, *tools, name="helpdesk", settings=None, session=None, **rules):
        """An agent with a role of the same name, which grants these tools under these rules."""
        from permissions import services as permissions
        from registry import services

        agent = services.save_agent(
            name, settings or {"user": "asserted", "tenants": ["north", "south"]}, by="operator"
        )
        permissions.set_roles(agent, [permissions.save_role(name, by="operator")], by="operator")
        if tools:
            self.grant(name, *tools, **rules)
        return Client(self.web, agent, services.issue_client_secret(agent, by="operator"), **session or {})

    def staff(self, name, *groups, **fields):
        from django.contrib.auth.models import Group, User

        person = User.objects.create_user(name, password=PASSWORD, is_staff=True, **fields)
        person.groups.set(Group.objects.get_or_create(name=group)[0] for group in groups)
        return person

    def approve(self, call, by):
        from approvals import services
        from approvals.models import Approval

        return services.approve(call["id"], by=by, digest=Approval.objects.get(pk=call["id"]).digest)


def work():
    """Run every queued call to its end, as a worker would."""
    from gateway.runtime.process import Gateway
    from gateway.worker import Dispatcher

    async def drain():
        dispatcher = Dispatcher(Gateway(threads=1))
        await dispatcher.gateway.start()
        await dispatcher.dispatch()
        while dispatcher.running:
            await asyncio.wait(dispatcher.running)
            await dispatcher.dispatch()
        await dispatcher.gateway.stop()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, drain()).result()


@pytest.fixture(scope="session")
def running_web(django_db_setup):
    web = Web()
    yield web
    web.stop()


@pytest.fixture
def web(running_web, committed_db, settings):
    settings.REACH_PUBLIC_URL = running_web.url
    settings.CSRF_TRUSTED_ORIGINS = [running_web.url]
    yield running_web
    # It records these counts once a minute, which would put an event into some later test.
    running_web.handler.gateway.strangers = 0
    running_web.handler.gateway._floods.clear()


@pytest.fixture
def second_web(web):
    other = Web()
    yield other
    other.stop()


@pytest.fixture
def company(web):
    return Company(web)


@pytest.fixture
def system():
    system = System()
    yield system
    system.stop()


@pytest.fixture
def erp(company, system):
    """The system behind the connector `erp`."""
    company.connector("erp", system.url)
    return system


@pytest.fixture
def ben(company):
    return company.staff("ben", "approvers", email="ben@example.com")


@pytest.fixture
def browser(monkeypatch):
    from django.db import connections
    from playwright.sync_api import sync_playwright

    from tests.needs import require

    chromium = require("chromium")
    monkeypatch.setitem(os.environ, "DJANGO_ALLOW_ASYNC_UNSAFE", "1")  # Playwright keeps a loop in the test's thread.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-software-rasterizer"]
        )
        yield browser
        connections.close_all()  # Inside Playwright's loop, Django keeps connections apart from the test's own.
        browser.close()


def log_in(browser, url, name, password=PASSWORD, **context):
    """A page on which this person has followed `url` through the login form."""
    page = browser.new_context(**context).new_page()
    page.goto(url)
    page.fill("input[name=username], input[name=login]", name)
    page.fill("input[name=password]", password)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    return page
