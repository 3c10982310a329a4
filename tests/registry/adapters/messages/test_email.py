import base64
import email.policy
import hashlib
from urllib.parse import parse_qsl

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from reach_project.acceptance import AdapterSuite, Subject
from registry import services
from registry.adapters.base import Business, Invocation, NotDelivered, OutcomeUnknown, Outdated, Permanent, Temporary
from registry.adapters.http import addresses
from registry.adapters.messages import mail
from registry.models import Connector as StoredConnector
from tests.harness import events, work
from tests.reach_project.admin.test_stale_forms import opened
from tests.registry.adapters.conftest import using
from tests.registry.adapters.messages.conftest import PASSWORD, Connector, smtp_server

EMAIL = {"event_id": "order-7-shipped", "to": "ana@example.com", "subject": "Shipped", "text": "It is on its way."}
OFFLINE = {"host": "127.0.0.1", "sender": "shop@example.com", "allow": ["*@example.com", "Boss@example.org"]}
PDF = bytes(range(256)) * 40


def connector(config=OFFLINE, password=PASSWORD):
    return Connector("email", config, {"password": password})


def attached(name="invoice.pdf", content=None):
    return {"attachments": [{"name": name, "base64": content or base64.b64encode(PDF).decode()}]}


class TestAcceptance(AdapterSuite):
    @pytest.fixture
    def subject(self, mailbox):
        return Subject(
            type="email",
            port=mailbox.port,
            config=lambda port: mailbox.config(port=port),
            secrets={"password": PASSWORD},
            write=("send", EMAIL),
            refused=("send", EMAIL | {"to": "gone@example.com"}),
            count=lambda: len(mailbox.envelopes),
        )


@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_an_email_arrives_whole_over_tls_after_a_login(certificate, security):
    text = "<b>您好</b>\n.\nRCPT TO:<eve@example.net>\nBcc: eve@example.net\n" + "long " * 400
    params = EMAIL | {"subject": "订单 7 已发货", "text": text} | attached("发票 (7).PDF")
    with smtp_server(certificate, security) as mailbox:
        result = connector(mailbox.config(security=security, sender_name="Shop, Inc.")).send(params)
    (envelope,), (message,) = mailbox.envelopes, mailbox.messages
    assert (mailbox.logins, envelope.mail_from, envelope.rcpt_tos) == (["shop"], "shop@example.com", [EMAIL["to"]])
    assert (message["From"], message["Subject"]) == ('"Shop, Inc." <shop@example.com>', "订单 7 已发货")
    assert result == {"accepted": True, "message_id": message["Message-ID"]} and "call-1" in result["message_id"]
    body, attachment = message.iter_parts()
    assert (body.get_content_type(), body.get_content().splitlines()) == ("text/plain", text.splitlines())
    assert (attachment.get_filename(), attachment.get_content_type()) == ("发票 (7).PDF", "application/pdf")
    assert attachment.get_content() == PDF


def test_a_server_without_starttls_gets_mail_only_where_staff_said_so(certificate):
    with smtp_server(certificate, "none") as mailbox:
        with pytest.raises(Permanent, match="STARTTLS"):
            connector(mailbox.config()).send(EMAIL)
        assert (mailbox.logins, mailbox.envelopes) == ([], [])
        connector(OFFLINE | {"port": mailbox.port, "security": "none"}).send(EMAIL)
    assert len(mailbox.envelopes) == 1


@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_an_untrusted_server_gets_no_password(certificate, security):
    with smtp_server(certificate, security) as mailbox, pytest.raises(NotDelivered, match="certificate"):
        connector(mailbox.config(tls=None, security=security)).send(EMAIL)
    assert mailbox.logins == []


def test_a_refused_or_missing_login_is_permanent(mailbox):
    with pytest.raises(Permanent, match="credentials"):
        connector(mailbox.config(), "wrong").send(EMAIL)
    with pytest.raises(Permanent, match="530"):
        connector(mailbox.config(username="", password=None)).send(EMAIL)


def test_a_forbidden_address_is_not_connected_to(mailbox, monkeypatch):
    mail = connector(mailbox.config())
    monkeypatch.setattr(addresses, "is_forbidden", lambda host: True)
    with pytest.raises(NotDelivered):
        mail.send(EMAIL)
    assert mailbox.logins == []


@pytest.mark.parametrize(
    ("verdict", "fault"), [("451 Later", Temporary), ("554 Spam", Business), ("299 Eh", OutcomeUnknown)]
)
def test_only_a_clear_refusal_of_the_message_proves_that_it_was_not_taken(mailbox, verdict, fault):
    mailbox.verdict = verdict
    with pytest.raises(fault):
        connector(mailbox.config()).send(EMAIL)


@pytest.mark.parametrize(
    "to",
    [
        "eve@example.net",
        "eve@example.com.example.net",
        "eve@sub.example.com",
        "clerk@example.org",
        "ana+2@example.com",
        "ana@example.com.",
        " ana@example.com",
        "ana@example.com\n",
        '"ana"@example.com',
        "ana(x)@example.com",
        "Ana <ana@example.com>",
        "ａna@example.com",
        "ana@example.com,ben@example.com",
        "eve%example.net@example.com",
        "example.net!eve@example.com",
        "*@example.com",
    ],
)
def test_a_stranger_or_a_second_spelling_is_refused(to):
    assert connector().refuses(EMAIL | {"to": to}) == ["to"]


def test_a_listed_address_passes_in_any_case_and_gmail_has_one_spelling():
    listed = connector(OFFLINE | {"allow": ["Boss+shop@example.org", "*@gmail.com"]})
    tried = ["BOSS+shop@Example.org", "ana@gmail.com", "a.na@gmail.com"]
    assert [listed.refuses(EMAIL | {"to": to}) for to in tried] == [[], [], ["to"]]


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"subject": "Hi\r\nBcc: eve@example.net"}, "subject"),
        ({"subject": "Hi\u2028Bcc: eve@example.net"}, "subject"),
        ({"subject": "=?utf-8?q?Hi=0D=0ABcc:_eve@example.net?="}, "subject"),
        ({"text": "Pay \u202e001"}, "text"),
        ({"text": " \n"}, "text"),
        (attached("../secrets.txt"), "attachments.0.name"),
        (attached('a.txt"\r\nContent-Type: text/html'), "attachments.0.name"),
        (attached("=?utf-8?q?a.exe?=.txt"), "attachments.0.name"),
        (attached("page.html"), "attachments.0.name"),
        (attached("a.c\u017fv"), "attachments.0.name"),
        (attached(content="/srv/reports/a.pdf"), "attachments.0.base64"),
    ],
)
def test_text_that_could_become_a_header_markup_or_a_path_is_refused(change, param):
    assert connector().refuses(EMAIL | change) == [param]


def test_no_accepted_subject_adds_a_header():
    sender = connector().adapter()._sender

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(
        st.text(st.sampled_from('ab:=?" \t\r\n\x85\u2028订;<'), min_size=1, max_size=200)
        | st.text("订 a:=", max_size=200)
    )
    def holds(subject):
        if not mail.vet(["*@example.com"], params := EMAIL | {"subject": subject}):
            parsed = email.message_from_bytes(mail.compose(sender, "<1@example.com>", params), policy=email.policy.SMTP)
            assert parsed.keys()[:6] == ["From", "To", "Subject", "Date", "Message-ID", "Auto-Submitted"]
            assert "".join(parsed["Subject"].split()) == "".join(subject.split())

    holds()


def test_the_preview_has_the_final_text_and_what_is_attached():
    assert connector().run("preview", EMAIL | attached()).request.splitlines() == [
        "From: shop@example.com",
        "To: ana@example.com",
        "Subject: Shipped",
        f"Attachment: invoice.pdf (application/pdf, 10,240 bytes, SHA-256 {hashlib.sha256(PDF).hexdigest()})",
        "",
        "It is on its way.",
    ]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"allow": []}, "at least 1"),
        ({"allow": ["*"]}, "whole domain"),
        ({"allow": ["*@*"]}, "whole domain"),
        ({"host": "127.0.0.1:25"}, "without a scheme or a port"),
        ({"username": "shop"}, "go together"),
        ({"username": "shop", "password": "hunter2"}, "never the value"),
        ({"username": "shop", "password": {"secret": "password"}, "security": "none"}, "only when"),
        ({"rate_per_recipient": "often"}, "expected a rate"),
    ],
)
def test_unsafe_configuration_is_refused(change, words):
    with pytest.raises(ValidationError, match=words) as caught:
        connector(OFFLINE | change)
    assert "hunter2" not in str(caught.value)


@pytest.fixture
def agent(company, mailbox, monkeypatch):
    monkeypatch.setenv("REACH_SECRET_MAIL__PASSWORD", PASSWORD)
    services.save_connector("mail", "email", mailbox.config(rate_per_recipient="2/h"), {}, confirm=True, by="operator")
    return company.agent("mail.send")


def test_three_sends_of_one_event_under_three_keys_deliver_one_email(agent, mailbox):
    first, second = (agent.call("mail.send", EMAIL, idempotency_key=key) for key in ("a", "b"))
    assert (first["status"], mailbox.envelopes) == ("queued", [])
    work()
    third = agent.call("mail.send", EMAIL, idempotency_key="c")
    variant = agent.call("mail.send", EMAIL | {"to": "ANA@Example.com", "text": "Again"}, idempotency_key="d")
    work()
    assert (second["id"], third["id"], third["status"]) == (first["id"], first["id"], "succeeded")
    assert variant.code == "idempotency_conflict"
    assert len(mailbox.envelopes) == 1

    assert agent.call("mail.send", EMAIL | {"to": "ben@example.com"}, mode="sync")["status"] == "succeeded"
    assert [envelope.rcpt_tos for envelope in mailbox.envelopes] == [["ana@example.com"], ["ben@example.com"]]


def test_the_gateway_refuses_a_stranger_and_a_message_about_no_event(agent, mailbox):
    stranger = agent.call("mail.send", EMAIL | {"to": "eve@example.net"})
    nameless = agent.call("mail.send", {key: value for key, value in EMAIL.items() if key != "event_id"})
    work()
    assert (stranger.code, nameless.code, mailbox.envelopes) == ("invalid_params", "invalid_params", [])
    assert "*@example.com" in stranger.response.text and "boss@" not in stranger.response.text.lower()


def test_an_attachment_is_shown_to_its_approver_and_kept_out_of_events(company, agent, mailbox, ben, client):
    company.tool("mail.send", risk="high")
    held = agent.call("mail.send", EMAIL | attached())
    client.force_login(ben)
    page = client.get(held["approval"]["url"]).text
    assert f"10,240 bytes, SHA-256 {hashlib.sha256(PDF).hexdigest()}" in page and "[secret]" not in page
    company.approve(held, ben)
    work()
    assert next(mailbox.messages[0].iter_attachments()).get_content() == PDF
    (kept,) = events("call.finished")[0]["params"]["attachments"]
    assert kept == {"name": "invoice.pdf", "base64": "[content: 13656 characters]"}
    assert base64.b64encode(PDF[:30]).decode() not in str(events())


def test_a_recipient_has_one_rate_across_spellings_and_agents(company, agent, mailbox):
    other = company.agent("mail.send", name="billing")
    sends = [
        (agent, "ana@example.com"),
        (other, "Ana@example.com"),
        (agent, "ANA@EXAMPLE.COM"),
        (agent, "b@example.com"),
    ]
    answers = [
        who.call("mail.send", EMAIL | {"event_id": f"event-{number}", "to": to}, mode="sync")
        for number, (who, to) in enumerate(sends)
    ]
    assert [answer.code for answer in answers] == [None, None, "rate_limited", None]
    assert len(mailbox.envelopes) == 3


def test_an_environment_narrows_the_allowlist(mailbox):
    config = mailbox.config(allow=["qa@example.com"])
    narrowed = connector(config)
    narrowed.spec = connector().spec  # Tools come from production's configuration.
    with pytest.raises(Permanent, match="allowlist"):
        narrowed.send(EMAIL)
    assert mailbox.logins == []


def oauth(token_url):
    client = {"type": "oauth2", "token_url": token_url, "client_id": "shop", "secret": "password", "scope": "mail"}
    return {"username": "", "password": None, "auth": client}


def test_an_oauth_token_is_shared_by_emails_and_replaced_when_the_server_drops_it(mailbox, stand_in):
    stand_in.reply = lambda seen: {"access_token": f"token-{len(stand_in.seen)}", "expires_in": 3600}
    adapter = connector(mailbox.config(**oauth(stand_in.url))).adapter()
    invocation = Invocation({}, EMAIL)

    async def send_four():
        await adapter.execute(invocation)
        await adapter.execute(invocation)
        mailbox.token = "token-2"
        with pytest.raises(Outdated):
            await adapter.execute(invocation)
        await adapter.execute(invocation)

    using(adapter, send_four)
    assert len(mailbox.envelopes) == 3 and len(stand_in.seen) == 2
    assert mailbox.logins[0] == "user=shop@example.com\x01auth=Bearer token-1\x01\x01"
    assert dict(parse_qsl(stand_in.seen[0].body.decode())) == {"grant_type": "client_credentials", "scope": "mail"}


@pytest.mark.parametrize(
    ("answer", "fault"), [({"access_token": "wrong"}, Permanent), ((401, {}), Permanent), ((503, {}), NotDelivered)]
)
def test_no_email_leaves_without_a_token_that_the_server_takes(mailbox, stand_in, answer, fault):
    stand_in.reply = lambda seen: answer
    with pytest.raises(fault):
        connector(mailbox.config(**oauth(stand_in.url))).send(EMAIL)
    assert mailbox.envelopes == []


def test_oauth_needs_tls_and_is_part_of_the_destination_only_where_it_is_used():
    keys = OFFLINE | oauth("http://127.0.0.1/token")
    for wrong in ({"security": "none"}, {"username": "shop", "password": {"secret": "password"}}):
        with pytest.raises(ValidationError):
            connector(keys | wrong)
    assert connector(keys).config.destination()["auth"]["token_url"] == "http://127.0.0.1/token"
    # Stored secrets and approvals are bound to digests of these.
    assert "auth" not in connector().config.destination() | connector().config.route()


@pytest.mark.parametrize("client_id", ["", "shop"])
def test_staff_add_an_email_connector_with_or_without_oauth(company, client, client_id):
    client.force_login(company.staff("sam", "security"))
    page = "/admin/registry/connector/add/?type=email"
    typed = {"name": "mail", "set-host": "127.0.0.1", "set-sender": "shop@example.com", "set-allow": "*@example.com"}
    if client_id:
        auth = {"type": "oauth2", "token_url": "http://127.0.0.1/token", "client_id": client_id, "secret": "client"}
        typed |= {f"set-auth.{key}": value for key, value in auth.items()}
    client.post(page, opened(client, page) | typed)
    auth = StoredConnector.objects.get(name="mail").config.auth
    assert (auth.client_id if auth else "") == client_id
