"""The base of every Celery task."""

from typing import Any

from celery.contrib.django.task import DjangoTask

from gateway.runtime.database import patience

STATEMENT_SECONDS = 60


class Task(DjangoTask):  # type: ignore[misc]
    """A worker has two threads, so a statement on a connection that has gone silent must not keep one for ever."""

    statement_seconds = STATEMENT_SECONDS  # A task with longer statements gives its own to `shared_task`.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with patience(self.statement_seconds):
            return super().__call__(*args, **kwargs)
