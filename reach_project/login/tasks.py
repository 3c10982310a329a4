from celery import shared_task
from django.contrib.sessions.backends.db import SessionStore
from django.db.models.functions import Now

from reach_project.login import attempts
from reach_project.models import CacheEntry

SCHEDULE = {"reach_project.login.tasks.sweep": 60.0}


@shared_task
def sweep() -> None:
    attempts.record_floods()
    CacheEntry.objects.filter(expires_at__lte=Now()).delete()
    SessionStore.clear_expired()
