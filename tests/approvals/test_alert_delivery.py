"""Alerts arrive, or someone knows. Every service is a stand-in on loopback."""

from datetime import timedelta

import pytest
import requests
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from approvals import outbox, services
from approvals.models import Message
from approvals.notifications import failures, notify
from gateway.telemetry import exposition
from reach_project.conf.environment import check_mail_oauth
from reach_project.ops import doctor
from registry.adapters.base import Fault
from registry.adapters.http.config import HttpConfig
from registry.adapters.messages import alerting, posting
from registry.adapters.messages.alert import Alert
from tests.approvals.conftest import deliver, read, refund
from tests.harness import events
from tests.registry.adapters.messages.conftest import certificate, smtp_server  # noqa: F401

LINK = "http://127.0.0.1/admin/"
SLACK = "slack://T1JJ3T3L2/A1BRTD4JD/zebra"
TEAMS = "workflows://a.environment.api.powerplatform.com/flow/zebra"


@pytest.fixture
def chat(system, monkeypatch):
    """Every service's requests go to `system`, with the service's host as the first step of the path."""
    send = requests.Session.send

    def local(url):
        return f"{system.url}/{url.partition('://')[2]}"

    def to_the_stand_in(session, request, **options):
        request.url = local(request.url)
        return send(session, request, **options | {"proxies": {}})

    monkeypatch.setattr(requests.Session, "send", to_the_stand_in)
    monkeypatch.setattr(posting, "own_config", lambda url: HttpConfig(base_url=local(url)))
    system.reply = lambda seen: b"ok" if "slack" in seen.path else {"errcode": 0, "code": 0}
    return system


def send(url):
    alerting.send(url, lambda listed: Alert("erp is down", [("erp is down", LINK)]))


def test_each_service_gets_the_link_and_its_url_is_not_stored(ben, chat, monkeypatch, caplog):
    urls = f"dingtalk://zebra wecombot://zebra feishu://zebra lark://zebra {SLACK} workflows://teams.test/flow/zebra"
    monkeypatch.setenv("REACH_NOTIFY_URLS", f"{urls} nonsense://zebra")
    notify([ben], "erp is down", LINK, key="down")
    deliver()

    assert sorted(seen.path.split("/")[1] for seen in chat.seen) == [
        *("hooks.slack.com", "oapi.dingtalk.com", "open.feishu.cn", "open.larksuite.com", "qyapi.weixin.qq.com"),
        "teams.test",
    ]
    assert all(LINK.encode() in seen.body and b"erp is down" in seen.body for seen in chat.seen)
    assert "cannot use" in Message.objects.get(state="pending").problem
    assert "zebra" not in f"{list(Message.objects.values())} {events()} {caplog.text} {list(doctor._alerts())}"


@pytest.mark.parametrize(
    ("url", "answer"),
    [
        ("dingtalk://zebra", {"errcode": 310000, "errmsg": "keywords not in content"}),
        ("dingtalk://SECRET@zebra/13800000000?format=text", {"errcode": 1}),
        ("wecombot://zebra", {"errcode": 93000}),
        ("https://qyapi.weixin.qq.com/cgi-bin/webhook/send?key=zebra", b"<html>Sign in to the proxy</html>"),
        ("feishu://zebra", {"code": 19024}),
        ("lark://zebra", {}),
        (SLACK, b"no_service"),
        (f"{SLACK}/#ops", b"no_service"),
        ("slack://xoxb-1234-zebra/#ops", {"ok": False}),
    ],
)
def test_an_error_inside_a_200_is_no_delivery(chat, url, answer):
    chat.reply = lambda seen: answer
    with pytest.raises(Fault) as caught:
        send(url)
    assert len(chat.seen) == 1 and "zebra" not in str(caught.value)


def test_a_robot_still_calls_the_people_in_its_url(chat):
    send("dingtalk://zebra/13800000000")
    assert chat.seen[0].json["at"] == {"isAtAll": False, "atMobiles": ["13800000000"]}


@pytest.mark.parametrize("url", [TEAMS, "workflows://teams.test/flow/zebra?pa=yes"])
def test_teams_is_reached_at_its_current_path(chat, url):
    send(url)
    assert chat.seen[0].path.endswith("/powerautomate/automations/direct/workflows/flow/triggers/manual/paths/invoke")


def test_a_batch_lists_no_more_than_the_service_takes(db, chat, monkeypatch):
    monkeypatch.setenv("REACH_NOTIFY_URLS", "wecombot://zebra")
    for number in range(10):
        notify([], "系统" * 45, LINK, key=str(number))
    messages = list(Message.objects.all())
    channel = outbox.CHANNELS["chat"]
    assert channel.send("wecombot://zebra", messages) == [""] * 10
    text = chat.seen[0].json["text"]["content"]
    assert len(text.encode()) <= 2048 and "10 things" in text and "And 4 more" in text


def test_alerts_follow_the_proxy_variables(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://reach:word@127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", "chat.test")
    assert posting.own_config("https://elsewhere.test").proxy == "http://reach:word@127.0.0.1:3128"
    assert posting.own_config("https://chat.test").proxy == ""


def test_staff_see_a_failed_alert_even_after_its_call_ended_until_one_arrives(agent, ben, chat, monkeypatch):
    def shown():
        on_home = "1 alert has not arrived through REACH_NOTIFY_URLS #2. DingTalk refused" in read(ben, "/admin/")
        in_metrics = b'reach_failed_alerts{channel="chat"} 1.0' in exposition.render()
        return [on_home, in_metrics, any(finding.verdict == "FAIL" for finding in doctor._alerts())]

    monkeypatch.setenv("REACH_NOTIFY_URLS", "wecombot://zebra dingtalk://zebra")
    chat.reply = lambda seen: {"errcode": 310000 if "dingtalk" in seen.path else 0}
    held = refund(agent)
    services.announce_due()
    assert shown() == [False] * 3
    deliver()
    assert shown() == [True] * 3
    agent.cancel(held)
    deliver()
    assert shown() == [True] * 3 and len(chat.seen) == 2

    chat.reply = lambda seen: {"errcode": 0}
    notify([ben], "erp is down", LINK, key="down")
    deliver()
    assert shown() == [False] * 3


def test_the_gateways_own_mail_logs_in_with_oauth(ben, system, settings, certificate, monkeypatch, tmp_path):  # noqa: F811
    (tmp_path / "ca.pem").write_text(certificate[0])
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    system.reply = lambda seen: {"access_token": f"token-{len(system.seen)}"}
    settings.REACH_EMAIL_OAUTH = {"token_url": system.url, "client_id": "reach", "client_secret": "zebra", "scope": "s"}
    settings.EMAIL_BACKEND, settings.REACH_EMAIL_ENABLED = "approvals.mail.OAuthBackend", True
    settings.EMAIL_HOST, settings.EMAIL_USE_TLS, settings.EMAIL_HOST_USER = "127.0.0.1", True, "alerts@example.com"
    with smtp_server(certificate, "starttls") as mailbox:
        settings.EMAIL_PORT, mailbox.token = mailbox.port, "token-2"
        notify([ben], "erp is down", LINK, key="down")
        deliver()
        assert [each.problem for each in failures()] == ["The mail server refused the gateway's login (SMTP 535)."]
        deliver()
        Message.objects.update(sent_at=timezone.now() - timedelta(hours=1))
        notify([ben], "crm is down", LINK, key="crm")
        deliver()

    assert len(mailbox.messages) == 2 and len(system.seen) == 2 and failures() == []
    assert mailbox.logins[-1] == "user=alerts@example.com\x01auth=Bearer token-2\x01\x01"


@pytest.mark.parametrize(
    ("client", "mail", "named"),
    [
        ({"client_secret": ""}, {}, "REACH_EMAIL_CLIENT_SECRET"),
        ({"token_url": "login.test"}, {}, "REACH_EMAIL_TOKEN_URL"),
        ({}, {"EMAIL_USE_TLS": False}, "EMAIL_URL"),
        ({}, {"EMAIL_HOST_PASSWORD": "word"}, "EMAIL_URL"),
    ],
)
def test_half_an_oauth_login_is_refused_at_the_start(client, mail, named):
    whole = {"token_url": "https://login.test", "client_id": "reach", "client_secret": "zebra"}
    with pytest.raises(ImproperlyConfigured, match=named):
        check_mail_oauth(whole | client, {"EMAIL_USE_TLS": True, "EMAIL_HOST_USER": "alerts"} | mail)
