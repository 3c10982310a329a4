from celery import shared_task

from permissions import alerts, signing

SCHEDULE = {"permissions.tasks.warn_of_endings": 300.0, "permissions.tasks.warn_of_broken_grants": 300.0}


@shared_task
def warn_of_endings() -> None:
    signing.warn_of_endings()


@shared_task
def warn_of_broken_grants() -> None:
    alerts.warn_of_broken_grants()
