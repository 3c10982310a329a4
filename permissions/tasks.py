from celery import shared_task

from audit import bookmarks
from permissions import alerts, signing
from permissions.insight import usage

SCHEDULE = {
    "permissions.tasks.roll_up_usage": 10.0,
    "permissions.tasks.warn_of_endings": 300.0,
    "permissions.tasks.warn_of_broken_grants": 300.0,
}
SIGNS_OF_WORK = {"permissions.tasks.roll_up_usage": [bookmarks.first_unread(usage.BOOKMARK)]}


@shared_task
def roll_up_usage() -> None:
    usage.roll_up()


@shared_task
def warn_of_endings() -> None:
    signing.warn_of_endings()


@shared_task
def warn_of_broken_grants() -> None:
    alerts.warn_of_broken_grants()
