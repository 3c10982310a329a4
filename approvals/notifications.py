"""Tells people that something needs them: in the admin, by email and in chat. Never with a parameter."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

import environ
from django.conf import settings
from django.contrib.auth.models import User
from django.core.mail import send_mail
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals import outbox
from approvals.models import Delivery, Message, Notification
from audit import crypto

LISTED = 10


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
    Message.objects.filter(key__in=keys, state=Delivery.PENDING, lease=None).delete()


def purge() -> None:
    Notification.objects.filter(created_at__lt=timezone.now() - outbox.KEEP).delete()


def chat_urls() -> dict[str, str]:
    """The chat channels, by keyed digests that are safe to store."""
    urls = str(environ.FileAwareMapping(cache=False).get("REACH_NOTIFY_URLS", "")).split()
    return {crypto.digest("chat", url.encode())[:16]: url for url in urls}


def digest(messages: Sequence[Message], form: str = "{title}\n{url}") -> tuple[str, str]:
    """The subject and the text of one message that stands for all of these."""
    parts = [form.format(**message.payload) for message in messages[:LISTED]]
    if more := len(messages) - len(parts):
        inbox = f"{settings.REACH_PUBLIC_URL}/admin/approvals/notification/"
        parts.append(form.format(title=_("And %d more") % more, url=inbox))
    subject = messages[0].payload["title"] if len(messages) == 1 else _("%d things need a person") % len(messages)
    return f"[Agent-Reach] {' '.join(subject.split())}", "\n\n".join(parts)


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
        send_mail(*digest(messages), None, [address])
        return [""] * len(messages)


class Chat(Batched):
    name = "chat"

    def address(self, target: str) -> str | None:
        return chat_urls().get(target)

    def send(self, address: str, messages: Sequence[Message]) -> list[str]:
        import apprise  # Slow to import, and most processes never need it.

        service = apprise.Apprise(asset=apprise.AppriseAsset(app_id="Agent-Reach", image_url_mask="", async_mode=False))
        if not service.add(address):
            return ["REACH_NOTIFY_URLS holds a URL that apprise cannot use."] * len(messages)
        # Teams reads Markdown, and apprise would escape a bare link until it no longer was one.
        teams = service.urls()[0].startswith("workflow")
        title, body = digest(messages, "[{title}]({url})") if teams else digest(messages)
        sent = service.notify(body, title, body_format="markdown" if teams else "text")
        return ["" if sent else "The chat service did not take it."] * len(messages)


outbox.register(Email())
outbox.register(Chat())
