from celery import shared_task
from django.db.models.functions import Now

from approvals import notifications, outbox, services
from approvals.models import Approval, Delivery, Message, Signature, State

SCHEDULE = {"approvals.tasks.announce": 5.0, "approvals.tasks.deliver": 2.0, "approvals.tasks.purge": 3600.0}
SIGNS_OF_WORK = {
    # A reminder can wait for the next tick that is sent regardless. A signature may count again at any moment.
    "approvals.tasks.announce": [
        Approval.objects.filter(state=State.OPEN, announced=False),
        Signature.objects.filter(approval__state=State.OPEN),
    ],
    "approvals.tasks.deliver": [Message.objects.filter(state=Delivery.PENDING, due_at__lte=Now())],
}


@shared_task
def announce() -> None:
    services.release_due()
    services.announce_due()


@shared_task
def deliver() -> None:
    outbox.deliver()


@shared_task
def purge() -> None:
    outbox.purge()
    notifications.purge()
