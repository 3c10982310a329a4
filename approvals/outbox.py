"""The one outbox. A message is queued in the transaction that causes it, and sent at least once.

A lane is one target, or all targets of a channel that has one server.
Each lane has a thread of its own while it has work, so a slow target holds up neither the others nor Celery.
"""

import logging
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, ClassVar

from django.db import connection, transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from approvals.models import Delivery, Message
from audit import events
from registry.adapters.base import Fault
from registry.staff import Actor

LEASE = timedelta(minutes=2)
PAUSES = (10, 60, 300, 1800, 3600, 3 * 3600, 6 * 3600)  # Seconds after each failed attempt. Then it gives up.
KEEP = timedelta(days=30)

logger = logging.getLogger(__name__)


class Channel(ABC):
    name: ClassVar[str]
    most: ClassVar[int]  # Messages in one `send`.
    gather: ClassVar[timedelta] = timedelta()  # How long a message waits for others to join it.
    quiet: ClassVar[timedelta] = timedelta()  # How long a target is left alone after a send.
    one_server: ClassVar[bool] = False  # All its targets share a lane.

    @abstractmethod
    def address(self, target: str) -> Any:
        """Where the target is now, or None if it is gone. May read the database."""

    @abstractmethod
    def send(self, address: Any, messages: Sequence[Message]) -> list[str]:
        """For each message, "" or why it did not arrive, without its address. Must not use the database."""

    def gave_up(self, message: Message) -> None:
        events.record("notification.gave_up", actor="system", channel=self.name, key=message.key, why=message.problem)


CHANNELS: dict[str, Channel] = {}
_lanes: dict[tuple[str, str], threading.Thread] = {}
_starting = threading.Lock()
_connections = threading.Semaphore(2)


def register(channel: Channel) -> None:
    CHANNELS[channel.name] = channel


def enqueue(channel: str, targets: Iterable[object], payload: dict[str, Any], *, key: str) -> None:
    """Queue a message for each target that has had none with this key."""
    due_at = timezone.now() + CHANNELS[channel].gather
    rows = [Message(channel=channel, target=str(each), key=key, payload=payload, due_at=due_at) for each in targets]
    Message.objects.bulk_create(rows, ignore_conflicts=True)


def deliver() -> list[threading.Thread]:
    """Start sending what is due, and return at once, with the threads that are sending."""
    due = Message.objects.filter(state=Delivery.PENDING, due_at__lte=timezone.now(), channel__in=CHANNELS)
    targets = due.values_list("channel", "target").distinct()
    lanes = {(name, "" if CHANNELS[name].one_server else target) for name, target in targets}
    with _starting:
        for lane in [lane for lane, thread in _lanes.items() if not thread.is_alive()]:
            del _lanes[lane]
        for lane in lanes - _lanes.keys():
            _lanes[lane] = threading.Thread(target=_run, args=lane, name="outbox", daemon=True)
            _lanes[lane].start()
        return list(_lanes.values())


def _run(name: str, target: str) -> None:
    channel = CHANNELS[name]
    try:
        while True:
            with _database():
                if not (messages := _claim(channel, target)):
                    return
                address = channel.address(messages[0].target)
            problems = _send(channel, address, messages)
            with _database():
                _settle(channel, messages, problems)
    except Exception:
        logger.exception("The outbox's %s lane stopped. What it had claimed is sent again after the lease.", name)


@contextmanager
def _database() -> Iterator[None]:
    """However many targets are slow, the lanes hold few connections, and none while they send."""
    with _connections:
        try:
            with transaction.atomic():
                yield
        finally:
            connection.close()


def _claim(channel: Channel, target: str) -> list[Message]:
    now, lease = timezone.now(), uuid.uuid4()
    pending = Message.objects.filter(state=Delivery.PENDING, channel=channel.name).select_for_update(skip_locked=True)
    due = pending.filter(due_at__lte=now, **({"target": target} if target else {}))
    if channel.quiet:
        just_told = Message.objects.filter(channel=channel.name, sent_at__gt=now - channel.quiet)
        due = due.exclude(target__in=just_told.values("target"))
    if (first := due.order_by("due_at").first()) is None:
        return []
    joining = pending.filter(Q(due_at__lte=now) | Q(attempts=0), target=first.target)
    claimed = Message.objects.filter(pk__in=list(joining.order_by("pk").values_list("pk", flat=True)[: channel.most]))
    claimed.update(lease=lease, due_at=now + LEASE, attempts=F("attempts") + 1)
    return list(claimed.order_by("pk"))


def _send(channel: Channel, address: Any, messages: list[Message]) -> list[str]:
    if address is None:
        return ["It has no address any more."] * len(messages)
    try:
        return channel.send(address, messages)
    except Fault as fault:
        return [str(fault)] * len(messages)
    except Exception as exc:
        # Only the type: the text can quote an address or a password.
        return [f"It could not be sent ({type(exc).__name__})."] * len(messages)


def _settle(channel: Channel, messages: list[Message], problems: list[str]) -> None:
    now = timezone.now()
    if problem := next(filter(None, problems), ""):
        logger.warning("A message by %s did not arrive. %s", channel.name, problem)
    for message, problem in zip(messages, problems, strict=True):
        ours, message.problem = Message.objects.filter(pk=message.pk, lease=message.lease), problem
        if not problem:
            ours.update(state=Delivery.SENT, sent_at=now, lease=None, problem="")
        elif message.attempts <= len(PAUSES):
            ours.update(due_at=now + timedelta(seconds=PAUSES[message.attempts - 1]), lease=None, problem=problem)
        elif ours.update(state=Delivery.DEAD, lease=None, problem=problem):
            channel.gave_up(message)


@transaction.atomic
def settle_dead(messages: QuerySet[Message], *, again: bool, by: Actor) -> list[Message]:
    """Start over with messages that gave up, or discard them."""
    dead = list(messages.filter(state=Delivery.DEAD).select_for_update().order_by("pk"))
    state, verb = (Delivery.PENDING, "resubmitted") if again else (Delivery.DISCARDED, "discarded")
    Message.objects.filter(pk__in=[each.pk for each in dead]).update(state=state, attempts=0, due_at=timezone.now())
    for message in dead:
        events.record(f"{message.channel}.{verb}", actor=by, call_id=message.payload.get("id"), key=message.key)
    return dead


def purge() -> None:
    """A callback that gave up stays until a person has dealt with it."""
    old = Message.objects.filter(due_at__lt=timezone.now() - KEEP)
    old.exclude(state=Delivery.DEAD, channel="callback").exclude(state=Delivery.PENDING).delete()
