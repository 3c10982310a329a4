from celery import shared_task

from permissions import signing

SCHEDULE = {"permissions.tasks.warn_of_endings": 300.0}


@shared_task
def warn_of_endings() -> None:
    signing.warn_of_endings()
