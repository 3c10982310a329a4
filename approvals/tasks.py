from celery import shared_task

from approvals import notifications, outbox, services

SCHEDULE = {"approvals.tasks.announce": 5.0, "approvals.tasks.deliver": 2.0, "approvals.tasks.purge": 3600.0}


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
