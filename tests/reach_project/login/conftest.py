import base64
import re
import time
from urllib.parse import urlsplit

import pytest
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from django.test import Client

from reach_project.login import accounts
from tests.harness import PASSWORD

LOGIN, CODE, FACTORS, ADD_APP = "/admin/login/", "/admin/login/code/", "/admin/account/", "/admin/account/app/add/"


@pytest.fixture
def ana(committed_db):
    return accounts.add("ana", PASSWORD, groups=["security"], by="operator")


@pytest.fixture
def exposed(settings):
    settings.REACH_BIND_ADDRESS = "0.0.0.0"


def enter(name="ana", password=PASSWORD, **defaults):
    """A browser that has sent the password form. `answer` is what came back."""
    client = Client(**defaults)
    client.answer = client.post(LOGIN, {"username": name, "password": password})
    return client


def is_in(client, **headers):
    return client.get("/admin/password_change/done/", headers=headers).status_code == 200


def code(key, later=0):
    return TOTP(base64.b32decode(key), 6, SHA1(), 30).generate(time.time() + later).decode()


def key_on(page):
    return re.search(r'id="key">(\w+)<', page.text)[1]


def enrol(client):
    """Set up an app. Returns its key and the recovery codes."""
    key = key_on(client.get(ADD_APP))
    shown = client.post(ADD_APP, {"code": code(key)}, follow=True)
    return key, re.findall(r"<code>(\d+)</code>", shown.text)


def watched_page(browser):
    """A page that reaches loopback alone, and lists what the policy blocked and what scripts threw in `problems`."""
    page = browser.new_context(viewport={"width": 1366, "height": 900}).new_page()
    page.route(lambda url: urlsplit(url).hostname not in ("localhost", "127.0.0.1"), lambda route: route.abort())
    page.problems = []
    page.on(
        "console", lambda line: "Content Security Policy" in line.text and page.problems.append((page.url, line.text))
    )
    page.on("pageerror", lambda error: page.problems.append((page.url, error.message)))
    return page
