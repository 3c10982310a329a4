from celery import shared_task, signals
from django.db.models.functions import Now

from approvals import services as approvals
from approvals.models import Approval, State
from audit import bookmarks
from gateway.domain.states import Status
from gateway.ledger import transitions
from gateway.models import Call, Circuit
from gateway.monitoring import drift, health, schema_changes
from gateway.services import callbacks
from gateway.telemetry import counters
from gateway.worker import WorkerThread
from permissions import sessions

SCHEDULE = {
    "gateway.tasks.check_health": 30.0,
    "gateway.tasks.sweep": 2.0,
    "gateway.tasks.announce": 2.0,
    "gateway.tasks.count_endings": 10.0,
    "gateway.tasks.check_drift": 60.0,  # Each connector's turn comes once an hour.
    "gateway.tasks.end_notices": 60.0,
    "gateway.tasks.purge": 600.0,
}
SIGNS_OF_WORK = {
    "gateway.tasks.sweep": [
        Approval.objects.filter(state=State.OPEN, expires_at__lte=Now()),
        Call.objects.filter(status=Status.RUNNING, lease_until__lt=Now()),
        Call.objects.filter(status=Status.QUEUED, start_by__lte=Now()),
    ],
    "gateway.tasks.announce": [
        Call.objects.filter(unannounced=True),
        Circuit.objects.filter(open_until__isnull=False, announced=False),
        Circuit.objects.filter(open_until=None, announced=True),
    ],
    "gateway.tasks.count_endings": [bookmarks.first_unread(counters.BOOKMARK)],
}

_calls = WorkerThread()


@signals.worker_ready.connect
def _start(**_: object) -> None:
    _calls.start()


@signals.worker_shutdown.connect
def _stop(**_: object) -> None:
    _calls.stop()


@shared_task
def wake(call_id: str) -> None:
    """The ledger says what is due, so a message that comes twice, late or never does no harm."""
    _calls.wake()


@shared_task
def sweep() -> None:
    approvals.expire_due()
    transitions.end_overdue()


@shared_task
def announce() -> None:
    callbacks.announce()
    health.announce_breakers()


@shared_task
def check_health() -> None:
    _calls.begin(health.check_all)


@shared_task
def check_drift() -> None:
    drift.check_due()


@shared_task
def end_notices() -> None:
    schema_changes.end_notices()


@shared_task
def count_endings() -> None:
    counters.count_endings()


@shared_task
def purge() -> None:
    transitions.purge()
    sessions.purge()
    counters.prune()
