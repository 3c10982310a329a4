"""Tells people that something needs them: in the admin, by email and in chat. Never with a parameter."""

import smtplib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import environ
from django.conf import settings
from django.contrib.auth.models import User
from django.core.mail import send_mail
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, TextField
from django.db.models.functions import Cast
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals import outbox
from approvals.models import Delivery, Message, Notification
from audit import crypto
from registry.adapters.messages.alert import Alert


@transaction.atomic
def notify(people: Iterable[User], title: str, url: str, *, key: str) -> None:
    """Tell these people and the chat channels, once for each `key`. Put nothing in `title` that an agent chose."""
    people, payload = list(people), {"title": title, "url": url}
    rows = [Notification(person=person, key=key, **payload) for person in people]
    Notification.objects.bulk_create(rows, ignore_conflicts=True)
    if settings.REACH_EMAIL_ENABLED:
        outbox.enqueue(Email.name, [person.pk for person in people if person.email], payload, key=key)
    outbox.enqueue(Chat.name, chat_urls(), payload, key=key)


def retract(*keys: str) -> None:
    """The matter is dealt with, so nobody needs to hear of it any more."""
    Notification.objects.filter(key__in=keys, read=False).update(read=True)
    waiting = Message.objects.filter(key__in=keys, state=Delivery.PENDING, lease=None)
    waiting.filter(problem="").delete()
    # One that failed stays as evidence: its call may have expired only because nobody heard of it.
    waiting.update(state=Delivery.DISCARDED)


def purge() -> None:
    Notification.objects.filter(created_at__lt=timezone.now() - outbox.KEEP).delete()


def chat_urls() -> dict[str, str]:
    """The chat channels, by keyed digests that are safe to store."""
    urls = str(environ.FileAwareMapping(cache=False).get("REACH_NOTIFY_URLS", "")).split()
    return {crypto.digest("chat", url.encode())[:16]: url for url in urls}


def chat_place(number: int) -> str:
    """A chat channel's name for people: its position, since its URL is a secret."""
    return f"REACH_NOTIFY_URLS #{number}"


@dataclass(frozen=True)
class Failure:
    channel: str
    place: str  # Which one, in words that hold no address.
    count: int  # The alerts that have not arrived.
    problem: str  # Of the latest.


def failures() -> list[Failure]:
    """Where alerts do not arrive: one waits for another try, or was lost and nothing has arrived there since."""
    arrived = Message.objects.filter(
        channel=OuterRef("channel"), target=OuterRef("target"), sent_at__gt=OuterRef("created_at")
    )
    failed = Message.objects.exclude(problem="").filter(Q(state=Delivery.PENDING) | ~Exists(arrived))
    places = []
    if settings.REACH_EMAIL_ENABLED:
        people = User.objects.filter(is_active=True).exclude(email="").annotate(target=Cast("pk", TextField()))
        places.append((Email.name, "EMAIL_URL", Q(target__in=people.values("target"))))
    for number, target in enumerate(chat_urls(), 1):
        places.append((Chat.name, chat_place(number), Q(target=target)))
    found = []
    for channel, place, targets in places:
        messages = failed.filter(targets, channel=channel)
        if latest := messages.order_by("pk").last():
            found.append(Failure(channel, place, messages.count(), latest.problem))
    return found


def digest(messages: Sequence[Message], listed: int = Alert.LISTED) -> Alert:
    """One alert that stands for all of these."""
    links = [(message.payload["title"], message.payload["url"]) for message in messages[:listed]]
    if more := len(messages) - len(links):
        links.append((_("And %d more") % more, f"{settings.REACH_PUBLIC_URL}/admin/approvals/notification/"))
    subject = messages[0].payload["title"] if len(messages) == 1 else _("%d things need a person") % len(messages)
    return Alert(f"[Agent-Reach] {' '.join(subject.split())}", links)


class Batched(outbox.Channel):
    most = 1000
    gather = timedelta(seconds=15)
    quiet = timedelta(minutes=2)


class Email(Batched):
    name = "email"
    one_server = True

    def address(self, target: str) -> str | None:
        return User.objects.filter(pk=target, is_active=True).values_list("email", flat=True).first() or None

    def send(self, address: str, messages: Sequence[Message]) -> list[str]:
        alert = digest(messages)
        try:
            send_mail(alert.subject, alert.body(), None, [address])
        except smtplib.SMTPAuthenticationError as exc:
            return [f"The mail server refused the gateway's login (SMTP {exc.smtp_code})."] * len(messages)
        except smtplib.SMTPResponseException as exc:
            return [f"The mail server did not take it (SMTP {exc.smtp_code})."] * len(messages)
        return [""] * len(messages)


class Chat(Batched):
    name = "chat"

    def address(self, target: str) -> str | None:
        return chat_urls().get(target)

    def send(self, address: str, messages: Sequence[Message]) -> list[str]:
        from registry.adapters.messages import alerting  # apprise is slow to import, and most processes never need it.

        alerting.send(address, partial(digest, messages))
        return [""] * len(messages)


outbox.register(Email())
outbox.register(Chat())
