import html
import json
import re
import tomllib
from datetime import timedelta

import pytest
from django.urls import reverse
from django.utils import timezone

from gateway.services import kill_switches
from permissions.models import Session
from tests.gateway.api.mcp_wire import Wire
from tests.harness import events
from tests.reach_project.admin.conftest import browse

ADD = "admin:permissions_session_add"


@pytest.fixture
def ana(company):
    return browse(company.staff("ana", "security"))


def test_a_long_token_is_shown_once_with_settings_that_work(company, erp, web, ana):
    agent = company.agent("erp.getOrder")
    form = {"agent": agent.agent.pk, "user": "bo", "days": 90}

    shown = ana.post(reverse(ADD), form)

    token, command, cursor, code, codex, _ = map(
        html.unescape, re.findall(r"(?s)<pre[^>]*>(.*?)</pre>", shown.content.decode())
    )
    server = json.loads(cursor)["mcpServers"]["reach"]
    assert server == {"url": f"{web.url}/mcp", "headers": {"Authorization": f"Bearer {token}"}}
    assert json.loads(code)["servers"]["reach"] == server | {"type": "http"}
    assert tomllib.loads(codex)["mcp_servers"]["reach"]["http_headers"] == server["headers"]
    assert (token in command, "no-store" in shown["Cache-Control"]) == (True, True)

    session = Session.objects.get(user="bo")
    assert timedelta(days=89) < session.expires_at - timezone.now() <= timedelta(days=90)
    assert (events("session.opened")[-1]["actor"], token in str(events())) == ("staff:ana", False)
    assert token not in ana.get(reverse("admin:permissions_session_change", args=[session.pk])).content.decode()
    assert (b"reach_at" in ana.post(reverse(ADD), form).content, Session.objects.count()) == (False, 2)

    agent.headers = server["headers"]
    assert Wire(agent).answer("erp__getOrder", {"id": 7})["status"] == "succeeded"
    kill_switches.suspend(agent.agent, by="operator")
    assert Wire(agent).send("tools/list").http == 401


def test_a_long_token_keeps_to_90_days_and_to_the_agents_settings(company, ana):
    agent = company.agent().agent

    def said(**form):
        return ana.post(reverse(ADD), {"agent": agent.pk, "days": 1} | form).content.decode()

    assert "less than or equal to 90" in said(days=91)
    assert "reach_at" not in said(tenant="west")
    kill_switches.suspend(agent, by="operator")
    assert ("is suspended" in said(), Session.objects.count()) == (True, 1)
