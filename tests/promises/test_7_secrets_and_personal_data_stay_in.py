"""Canaries go through every kind of call on a real `reach up`. Then all that it keeps or sends out is searched."""

import base64
import json
from urllib.parse import quote

import httpx
import pytest
from aiosmtpd.controller import Controller

from tests.harness import PASSWORD, Client
from tests.stack import Stack, free_port, wait_for
from tests.system import CLOSE, ERP, System

PERSONAL = {
    "email": "zq.canary@mailbox.example",
    "phone": "13912345987",
    "card": "4539148803436467",
    "national_id": "11010519491231002X",
    "password": "pw-Canary-91ac7e",
    "note": "Canary lives at Sunflower Lane",
}
AMOUNT, CONNECTOR_SECRET, KEY = 73915.27, "tok-Canary-5be1d0c4", "key-Canary-0f3a"
PROSE = f"Write to {PERSONAL['email']} or call {PERSONAL['phone']}; card {PERSONAL['card']}"


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(envelope.content.decode())
        return "250 OK"


@pytest.fixture
def mailbox():
    port = free_port()
    server = Controller(mail := Mailbox(), "127.0.0.1", port)
    server.start()
    yield mail, port
    server.stop()


def dump(stack):
    """Every table of every schema as text, the broker's among them. Bytes come out as hex."""
    with stack.connect() as database:
        tables = database.execute(
            "SELECT schemaname, tablename FROM pg_tables WHERE tableowner = current_user"
        ).fetchall()
        assert "pgmq" in {schema for schema, _ in tables}
        return "\n".join(
            row[0] for table in tables for row in database.execute('SELECT t::text FROM "{}"."{}" t'.format(*table))
        )


@pytest.mark.slow
def test_no_canary_is_stored_logged_sent_or_exported(tmp_path, system, mailbox):
    mail, mail_port = mailbox
    listener = System()
    system.reply = lambda seen: {"echo": json.loads(seen.body), "sent_with": seen.headers["Authorization"]}
    (tmp_path / "erp.json").write_text(json.dumps(ERP))
    masked = {"mask": ["body.note"], "risk": "write"}
    connector = {
        "type": "rest",
        "openapi": "erp.json",
        "base_url": system.url,
        "auth": {"type": "bearer", "secret": "token"},
    }
    connector["tools"] = {"refund": masked, "replaceOrder": masked | {"risk": "high"}, "updateOrder": masked}
    configuration = {
        "connectors": {"erp": connector},
        "roles": {"support": {"grants": [{"tools": ["erp.refund", "erp.replaceOrder"]}]}},
        "agents": {"helpdesk": {"roles": ["support"], "callback_url": f"{listener.url}/callback"}},
    }
    (tmp_path / "reach.yaml").write_text(json.dumps(configuration))
    environment = {
        "REACH_SECRET_ERP__TOKEN": CONNECTOR_SECRET,
        "REACH_LOG_LEVEL": "DEBUG",
        "EMAIL_URL": f"smtp://127.0.0.1:{mail_port}",
        "REACH_NOTIFY_URLS": f"json://127.0.0.1:{listener.server_port}/chat",
    }

    with (
        Stack(env=environment) as stack,
        httpx.Client(base_url=stack.start().url, trust_env=False, timeout=30) as stack.http,
    ):
        stack.run("apply", tmp_path / "reach.yaml")
        stack.run(
            "user",
            "add",
            "ben",
            "--group",
            "approvers",
            "security",
            "--email",
            "ben@example.com",
            "--password-stdin",
            input=PASSWORD,
        )
        secret = stack.run("agent", "secret", "helpdesk").stdout.strip()
        agent = Client(stack, type("Agent", (), {"name": "helpdesk"}), secret)

        def call(order, tool="erp.refund", more=None, **options):
            body = {"amount": AMOUNT, "order_id": order, **PERSONAL, "deep": [{"text": PROSE}]}
            # The system echoes the password, and a session that was given it could not send it again unheld.
            return agent.session().call(
                tool, {"body": body, **(more or {})}, reason=PROSE, context={"who": PERSONAL["email"]}, **options
            )

        answers = [call(1, idempotency_key=KEY), call("not a number"), call(2, "erp.updateOrder", {"id": 2})]
        answers += [call(3, "erp.replaceOrder", {"id": 3}), call(4, PROSE), agent.poll(call(5, mode="async"), 20)]
        system.script += [(400, {"message": f"{PROSE}, {PERSONAL['note']}, {AMOUNT}", **PERSONAL}), CLOSE]
        answers += [agent.poll(call(6, mode="async"), 20), call(7)]
        statuses = ["succeeded", "refused", "refused", "pending_approval", "refused", "succeeded", "failed", "unknown"]
        assert [answer["status"] for answer in answers] == statuses
        assert answers[0]["result"]["echo"]["email"] == PERSONAL["email"]
        assert system.seen[0].headers["Authorization"] == f"Bearer {CONNECTOR_SECRET}"
        assert CONNECTOR_SECRET not in str(answers)

        wait_for(lambda: mail and {seen.path for seen in listener.seen} == {"/chat", "/callback"}, "notifications")
        places = {
            "export": stack.run("audit", "export").stdout,
            "calls": stack.run("audit", "export", "--calls", "--format", "csv").stdout,
            "configuration": stack.run("export").stdout,
            "database": dump(stack),
            "mail": "\n".join(mail),
            "chat and callbacks": "\n".join(seen.body.decode() for seen in listener.seen),
            "log": stack.log + "".join(log.read_text() for log in stack.home.rglob("*.log")),
        }
    listener.stop()

    assert all(answers[0]["id"] in places[place] for place in ("export", "calls", "database"))
    canaries = [*PERSONAL.values(), str(AMOUNT), CONNECTOR_SECRET, KEY, secret, agent.token, PASSWORD]
    leaks = [
        (place, canary)
        for canary in canaries
        for place, text in places.items()
        for spelling in (canary, quote(canary), canary.encode().hex(), base64.b64encode(canary.encode()).decode()[:-4])
        if spelling in text
    ]
    assert leaks == []
