"""Against stand-ins on loopback. No test reaches a real service."""

import base64
import hmac
import logging
from urllib.parse import parse_qsl

import pytest
from pydantic import ValidationError

from reach_project.acceptance import AdapterSuite, Subject
from registry import services
from registry.adapters.base import Business, OutcomeUnknown, Permanent, Temporary
from tests.harness import events, work
from tests.registry.adapters.messages.conftest import Connector
from tests.system import RESET

TOKEN, SIGNING, SID = "t0ken0of0the0test", "SECsigning0secret", "AC0123abcd"
URLS = {
    "slack": f"slack://T1/B2/{TOKEN}",
    "dingtalk": f"dingtalk://{SIGNING}@{TOKEN}",
    "wecom": f"wecombot://{TOKEN}",
    "twilio": f"twilio://{SID}:{TOKEN}@+12025550100",
}
OK = {
    "slack": (200, b"ok", {"Content-Type": "text/html"}),
    "dingtalk": {"errcode": 0, "errmsg": "ok"},
    "wecom": {"errcode": 0, "errmsg": "ok"},
    "twilio": (201, {"sid": "SM1", "status": "queued", "error_code": None}),
}
NO = {
    "slack": (404, b"channel_not_found"),
    "dingtalk": {"errcode": 430102},
    "wecom": {"errcode": 44004},
    "twilio": (400, {"code": 21610}),
}
LOUD = "<!channel> <@U1> <https://example.net|pay> <a href='x'>y</a> **b** @ALL @所有人 @allan & more"


def setup(service, relay):
    """The connector's type, keys and secrets."""
    if service == "twilio":
        return "sms", {"allow": ["+1202555*", "+44*", "+61491570006"], "relay": relay}, {"url": URLS[service]}
    return "chat", {"service": service, "channels": ["ops"], "relay": relay}, {"ops": URLS[service]}


def message(service, text="Disk is full."):
    return {"event_id": "alert-7", "to": "+12025550123" if service == "twilio" else "ops", "text": text}


@pytest.fixture
def connect(stand_in):
    def connect(service, url=None):
        stand_in.reply = lambda seen: OK[service]
        kind, config, secrets = setup(service, stand_in.url)
        return Connector(kind, config, dict.fromkeys(secrets, url) if url else secrets)

    return connect


class TestAcceptance(AdapterSuite):
    # Slack and WeCom differ from DingTalk only in their request and answer, which the tests below cover.
    @pytest.fixture(params=["dingtalk", "twilio"])
    def subject(self, request, stand_in):
        service = request.param
        stand_in.reply = lambda seen: NO[service] if b"Unwanted" in seen.body else OK[service]
        kind, _, secrets = setup(service, "")
        return Subject(
            type=kind,
            port=stand_in.server_port,
            config=lambda port: setup(service, f"http://127.0.0.1:{port}")[1],
            secrets=secrets,
            write=("send", message(service)),
            refused=("send", message(service, "Unwanted")),
            count=lambda: sum(b"Unwanted" not in seen.body for seen in stand_in.seen),
        )


@pytest.mark.parametrize("url", [URLS["slack"], f"https://hooks.slack.com/services/T1/B2/{TOKEN}\n"])
def test_slack_gets_escaped_text_with_its_markup_switched_off(connect, stand_in, url):
    assert connect("slack", url).send(message("slack", LOUD)) == {"accepted": True}
    (seen,) = stand_in.seen
    body = seen.json
    assert seen.path == f"/services/T1/B2/{TOKEN}"
    assert body.pop("text") == LOUD.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    assert body == {"mrkdwn": False, "parse": "none", "link_names": False, "unfurl_links": False, "unfurl_media": False}


@pytest.mark.parametrize("service", ["dingtalk", "wecom"])
def test_a_robot_gets_the_previewed_text_which_calls_nobody(connect, stand_in, service):
    connector, params = connect(service), message(service, LOUD)
    connector.send(params)
    body = stand_in.seen[0].json
    final = "＜!channel> ＜@U1> ＜https://example.net|pay> ＜a href='x'>y＜/a> **b** ＠ALL ＠所有人 @allan & more"
    assert body.pop("at", {"isAtAll": False}) == {"isAtAll": False}
    assert body == {"msgtype": "text", "text": {"content": final}}
    assert connector.run("preview", params).request.endswith(f"\n\n{final}")


def test_each_robot_is_addressed_and_signed_as_its_service_expects(connect, stand_in):
    connect("dingtalk").send(message("dingtalk"))
    connect("wecom").send(message("wecom"))
    dingtalk, wecom = stand_in.seen
    timestamp = dingtalk.query["timestamp"]
    sign = base64.b64encode(hmac.digest(SIGNING.encode(), f"{timestamp}\n{SIGNING}".encode(), "sha256")).decode()
    assert dingtalk.path == "/robot/send"
    assert dingtalk.query == {"access_token": TOKEN, "timestamp": timestamp, "sign": sign}
    assert (wecom.path, wecom.query) == ("/cgi-bin/webhook/send", {"key": TOKEN})


def test_a_long_sms_is_one_request_that_does_not_name_the_user(connect, stand_in):
    text = "&To=+12025550199 " + "长" * 600
    assert connect("twilio").send(message("twilio", text)) == {"accepted": True, "message_id": "SM1"}
    (seen,) = stand_in.seen
    assert seen.path == f"/2010-04-01/Accounts/{SID}/Messages.json"
    assert parse_qsl(seen.body.decode()) == [("From", "+12025550100"), ("To", "+12025550123"), ("Body", text)]
    assert seen.headers["Authorization"] == "Basic " + base64.b64encode(f"{SID}:{TOKEN}".encode()).decode()
    assert not {"ana", "north", "helpdesk"} & set(seen.headers.values())


@pytest.mark.parametrize(
    ("service", "reply", "fault"),
    [
        ("dingtalk", {"errcode": 310000, "errmsg": "sign not match"}, Permanent),
        ("dingtalk", {"errcode": 410100}, Temporary),
        ("dingtalk", {"errcode": 130101}, Temporary),
        ("dingtalk", {"errcode": 430101, "errmsg": f"unsafe link for {TOKEN}"}, Business),
        ("dingtalk", {"errcode": -1}, OutcomeUnknown),
        ("dingtalk", {"errcode": False}, OutcomeUnknown),
        ("dingtalk", b"<html>Maintenance</html>", OutcomeUnknown),
        ("wecom", {"errcode": 93000}, Permanent),
        ("wecom", {"errcode": 45009}, Temporary),
        ("wecom", {"errcode": 12345}, OutcomeUnknown),
        ("wecom", (503, {"errcode": 0}), OutcomeUnknown),
        ("slack", b"not ok", OutcomeUnknown),
        ("slack", (404, f"no_service {TOKEN}".encode()), Business),
        ("slack", (429, b"", {"Retry-After": "1"}), Temporary),
        ("slack", (302, b"", {"Location": "/elsewhere"}), OutcomeUnknown),
        ("slack", (307, b"", {"Location": "/elsewhere"}), Permanent),
        ("slack", RESET, OutcomeUnknown),
        ("twilio", (401, {}), Permanent),
        ("twilio", (201, {"sid": "SM1", "error_code": 30008}), OutcomeUnknown),
    ],
)
def test_only_the_services_own_yes_counts_and_nothing_is_sent_again(connect, stand_in, caplog, service, reply, fault):
    caplog.set_level(logging.DEBUG, "apprise")
    stand_in.script.append(reply)
    with pytest.raises(fault) as caught:
        connect(service).send(message(service))
    assert len(stand_in.seen) == 1
    assert TOKEN not in f"{caught.value} {vars(caught.value)} {caplog.text}"


@pytest.mark.parametrize(
    ("service", "url"),
    [
        ("slack", f"json://127.0.0.1/{TOKEN}"),
        ("slack", URLS["wecom"]),
        ("slack", f"slack://xoxb-{TOKEN}"),
        ("slack", URLS["slack"] + "/#everyone"),
        ("slack", URLS["slack"] + "?template=a.json"),
        ("dingtalk", f"dingtalk://bad-secret@{TOKEN}"),
        ("dingtalk", "dingtalk://"),
        ("wecom", TOKEN),
        ("twilio", URLS["twilio"] + "/+12025550199"),
        ("twilio", f"twilio://{TOKEN}"),
    ],
)
def test_a_url_of_another_form_is_refused_and_never_logged(connect, stand_in, caplog, service, url):
    caplog.set_level(logging.DEBUG, "apprise")
    with pytest.raises(Permanent, match="of the form") as caught:
        connect(service, url).send(message(service))
    assert stand_in.seen == [] and TOKEN not in f"{caught.value} {caplog.text}"


def test_a_number_has_one_spelling_and_must_be_listed(connect):
    good = ["+12025550123", "+442079460000", "+61491570006"]
    bad = ["+4402079460000", "+44 20 7946 0000", "00442079460000", "12025550123", "+1202555012", "+１2025550123"]
    bad += ["+12025550123,+12025550124", "+12025550123\n", "+13125550123", "+61491570156", "w:+12025550123"]
    connector = connect("twilio")
    assert [to for to in good + bad if not connector.refuses(message("twilio") | {"to": to})] == good


def test_a_text_that_wecom_would_cut_is_refused(connect):
    assert connect("wecom").refuses(message("wecom", "长" * 682)) == []
    assert connect("wecom").refuses(message("wecom", "长" * 682 + "<")) == ["text"]


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("chat", {"service": "slack", "channels": []}),
        ("chat", {"service": "slack", "channels": [URLS["slack"]]}),
        ("chat", {"service": "json", "channels": ["ops"]}),
        ("sms", {}),
        ("sms", {"allow": ["+*"]}),
        ("sms", {"allow": [12025550123]}),
        ("sms", {"allow": ["+1*"], "url": URLS["twilio"]}),
    ],
)
def test_unsafe_configuration_is_refused_unechoed(kind, config):
    with pytest.raises(ValidationError) as caught:
        Connector(kind, config, {})
    assert TOKEN not in str(caught.value)


def test_each_channel_has_its_own_url_and_rate_through_the_gateway(company, stand_in, monkeypatch):
    monkeypatch.setenv("REACH_SECRET_CHAT__OPS", URLS["wecom"])
    monkeypatch.setenv("REACH_SECRET_CHAT__SALES", "wecombot://sales-key")
    config = {"service": "wecom", "channels": ["ops", "sales"], "relay": stand_in.url, "rate_per_recipient": "1/h"}
    services.save_connector("chat", "chat", config, {}, confirm=True, by="operator")
    stand_in.reply = lambda seen: OK["wecom"]
    agent = company.agent("chat.send")
    changes = [{}, {}, {"event_id": "alert-8"}, {"to": "board"}, {"to": "sales"}]
    answers = [agent.call("chat.send", message("wecom") | change) for change in changes]
    work()
    assert [answer.code for answer in answers] == [None, None, "rate_limited", "invalid_params", None]
    assert sorted(seen.query["key"] for seen in stand_in.seen) == ["sales-key", TOKEN]
    assert agent.poll(answers[0])["result"] == {"accepted": True}
    assert TOKEN not in str(events())
