from datetime import timedelta

from celery import shared_task
from django.db import connection
from django.utils import timezone

from audit import chain, conf, retention
from audit.models import Pending

SCHEDULE = {"audit.tasks.seal": 2.0, "audit.tasks.retain": 3600.0}
SIGNS_OF_WORK = {"audit.tasks.seal": [Pending.objects.all()]}


@shared_task(ignore_result=True)
def seal() -> None:
    if chain.seal():
        with connection.cursor() as cursor:
            # Otherwise the call that fills the index's queue pays for emptying it.
            cursor.execute(
                "SELECT gin_clean_pending_list(oid) FROM pg_class"
                " WHERE oid = 'audit_by_digest'::regclass AND pg_has_role(relowner, 'USAGE')"
            )


@shared_task(ignore_result=True, statement_seconds=6 * 3600)  # One statement deletes a day of events.
def retain() -> None:
    retention.expire_originals(by="system")
    if conf.RETENTION_DAYS > 0:
        # From midnight, so that a day's events make one file.
        today = timezone.now().replace(hour=0, minute=0, second=0, microsecond=0)
        retention.archive(today - timedelta(days=conf.RETENTION_DAYS), by="system")
