import asyncio
import email
import email.policy
import socket
import threading
from datetime import timedelta
from types import SimpleNamespace

import pytest
from aiosmtpd.smtp import SMTP
from django.utils import timezone

from approvals import outbox, services
from approvals.models import Approval, Message, Notification
from approvals.notifications import notify
from tests.approvals.conftest import deliver, page_of, read, refund, visit
from tests.harness import at_once, eventually
from tests.system import System

INBOX = "/admin/approvals/notification/"
LINK = "http://127.0.0.1/admin/"


@pytest.fixture
def smtp(settings):
    mail = SimpleNamespace(got=[], refusals=0)

    async def take(server, session, envelope):
        if mail.refusals:
            mail.refusals -= 1
            return "451 Try later"
        mail.got.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    loop, listener = asyncio.new_event_loop(), socket.create_server(("127.0.0.1", 0))
    handler = SimpleNamespace(handle_DATA=take)
    settings.EMAIL_BACKEND, settings.REACH_EMAIL_ENABLED = "django.core.mail.backends.smtp.EmailBackend", True
    settings.EMAIL_HOST, settings.EMAIL_PORT = listener.getsockname()

    async def serve():
        return await loop.create_server(lambda: SMTP(handler, hostname="localhost", loop=loop), sock=listener)

    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    server = asyncio.run_coroutine_threadsafe(serve(), loop).result()
    yield mail
    loop.call_soon_threadsafe(server.close)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def test_many_held_calls_make_one_mail_a_person_with_no_words_of_the_agent(company, agent, ben, smtp):
    company.staff("ana", "approvers", email="ana@example.com")
    held = [refund(agent, 987650 + n, "zebra", note="zebra") for n in range(13)]
    services.announce_due()
    company.approve(held[0], ben)
    assert outbox.deliver() == []  # They wait for others to join them.
    at_once(deliver, deliver)

    (mail,) = smtp.got
    text = mail.get_content()
    assert mail["To"] == "ben@example.com" and "12 things" in mail["Subject"] and "And 2 more" in text
    assert held[1]["approval"]["url"] in text and held[0]["id"] not in text
    assert not any(word in text for word in ("zebra", "98765", "ana@"))

    refund(agent, 1)
    services.announce_due()
    deliver()
    assert len(smtp.got) == 1  # He was told a moment ago.


def test_a_refused_mail_is_retried_later_and_a_key_is_sent_once(ben, smtp):
    smtp.refusals = 1
    notify([ben], "erp is down", LINK, key="down")
    deliver()
    assert smtp.got == [] and Message.objects.get().due_at > timezone.now()
    deliver()
    notify([ben], "erp is down", LINK, key="down")
    Message.objects.update(sent_at=timezone.now() - timedelta(hours=1))
    deliver()
    assert [mail["Subject"] for mail in smtp.got] == ["[Agent-Reach] erp is down"]


def test_what_a_dead_worker_had_claimed_is_sent_after_its_lease(ben, smtp):
    notify([ben], "erp is down", LINK, key="down")
    Message.objects.update(lease="0" * 32, attempts=1, due_at=timezone.now() + outbox.LEASE)
    deliver()
    assert smtp.got == []
    Message.objects.update(due_at=timezone.now())
    deliver()
    assert len(smtp.got) == 1


def test_the_inbox_announces_and_reminds_once_and_is_each_persons_own(company, agent, ben):
    company.tool("erp.refund", risk="high", quorum=2)
    sam, held = company.staff("sam", "security"), refund(agent)
    services.announce_due()
    services.announce_due()
    assert "1 unread" in read(ben, INBOX) and "Too few people" in read(sam, INBOX)
    Approval.objects.update(created_at=timezone.now() - timedelta(days=10))
    services.announce_due()
    services.announce_due()
    assert "2 unread" in read(ben, INBOX) and "Expires soon: helpdesk asks to call erp.refund" in read(ben, INBOX)

    link = f"{INBOX}{Notification.objects.filter(person=ben).first().pk}/"
    assert visit(sam).get(link).status_code == 404
    assert visit(ben).get(link).url.endswith(page_of(held)) and "1 unread" in read(ben, INBOX)
    agent.cancel(held)
    assert "1 unread" not in read(ben, INBOX)


def test_a_slow_target_holds_up_no_other_and_no_connection(ben, smtp, monkeypatch, superuser_sql):
    slow = System()
    slow.gate.clear()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("REACH_NOTIFY_URLS", slow.url.replace("http", "json") + "/?rto=20")
    notify([ben], "erp is down", LINK, key="down")
    Message.objects.update(due_at=timezone.now())
    lanes = outbox.deliver()
    eventually(lambda: slow.seen and Message.objects.filter(channel="email", state="sent").exists())
    eventually(lambda: not superuser_sql("SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction'"), 3)
    assert Message.objects.get(channel="chat").state == "pending"
    slow.stop()
    for lane in lanes:
        lane.join()
