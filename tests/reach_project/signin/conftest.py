import base64
import hashlib
import re
import secrets
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest
from django.contrib.auth.models import User
from django.test import Client as DjangoClient

from reach_project.login import accounts
from tests import harness
from tests.harness import PASSWORD

CALLBACK = "http://127.0.0.1:7777/callback"
SIGN_IN = {"sign_in": {"groups": ["engineering"]}}


@pytest.fixture
def coding(company, erp):
    """An agent that engineers may use. Its own session is the application's, which asserts the name alice."""
    tools = "erp.getOrder", "erp.refund", "erp.cancelOrder"
    return company.agent(*tools, name="coding", settings=SIGN_IN | {"user": "asserted"}, session={"user": "alice"})


@pytest.fixture
def alice(coding):
    return employee("alice")


def employee(name, *groups):
    return accounts.add(name, PASSWORD, member_of=groups or ["engineering"], by="operator")


def logged_in(name):
    browser = DjangoClient(SERVER_NAME="localhost")
    browser.force_login(User.objects.get(username=name), "django.contrib.auth.backends.ModelBackend")
    return browser


def query_of(response):
    return dict(parse_qsl(urlsplit(response.headers["location"]).query))


def register(web, **metadata):
    wanted = {"client_name": "Editor", "redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none"}
    return web.http.post("/oauth/register", json=wanted | metadata)


class App(harness.Client):
    """An MCP client, step by step. Once it has a token it can do what the harness's agent can."""

    def __init__(self, web, client_id=None, secret=None, redirect_uri=CALLBACK, **metadata):
        self.web, self.secret, self.redirect_uri = web, secret, redirect_uri
        self.client_id = client_id or register(web, redirect_uris=[redirect_uri], **metadata).json()["client_id"]
        self.verifier = secrets.token_urlsafe(40)

    def url(self, **changes):
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest()).decode().rstrip("=")
        query = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": self.redirect_uri,
            "state": "s 1",
            "code_challenge": challenge,
            "code_challenge_method": "S256",
            "resource": f"{self.web.url}/mcp",
        }
        given = {name: value for name, value in (query | changes).items() if value is not None}
        return f"/oauth/authorize?{httpx.QueryParams(given)}"

    def consent(self, browser, agent=None):
        """Allow the first agent on the page, or this one. Returns the code."""
        agent = agent or re.search(r'name="agent" value="([^"]+)"', browser.get(self.url()).text)[1]
        return query_of(browser.post(self.url(), {"decision": "allow", "agent": agent}))["code"]

    def ask(self, **form):
        credentials = {"client_id": self.client_id, "client_secret": self.secret or ""}
        answer = self.web.http.post("/v1/token", data=credentials | form)
        if answer.status_code == 200:
            self.token, self.refresh_token = answer.json()["access_token"], answer.json().get("refresh_token")
            self.headers = {"Authorization": f"Bearer {self.token}"}
        return answer

    def redeem(self, code, **changes):
        form = {"code": code, "code_verifier": self.verifier, "redirect_uri": self.redirect_uri}
        return self.ask(grant_type="authorization_code", **form | changes)

    def refresh(self, **changes):
        return self.ask(grant_type="refresh_token", **{"refresh_token": self.refresh_token} | changes)

    def sign_in(self, browser, agent=None):
        answer = self.redeem(self.consent(browser, agent))
        assert answer.status_code == 200, answer.text
        return self

    def works(self):
        return self.call("erp.getOrder", {"id": 1}).http == 200

    def is_out(self):
        return self.call("erp.getOrder", {"id": 1}).http == 401 and self.refresh().status_code in (400, 401)


def sign_in(web, name, agent=None, **metadata):
    return App(web, **metadata).sign_in(logged_in(name), agent)


def error_of(response):
    assert response.status_code >= 400, response.text
    return response.json()["error"]
