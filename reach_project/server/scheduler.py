"""Beat's scheduler. It keeps no state, and asks the database before it sends a frequent task that may find no work.

One small query costs far less than a message, and the task's own queries, would.
"""

from collections.abc import Sequence
from time import monotonic
from typing import Any

from celery import beat
from django.db import Error as DatabaseError
from django.db import connection
from django.db.models import QuerySet

from gateway.runtime.database import STATEMENT_SECONDS, patience
from reach_project.celery import declared

# A task is sent this often even with no sign of work, so that what its signs miss is only late.
LONGEST_PAUSE_SECONDS = 30


class Signs:
    """Rows that give a task work to do. The query is built once, so it must take the time from `Now()`."""

    def __init__(self, querysets: Sequence[QuerySet[Any]]) -> None:
        parts = [queryset.values("pk").query.sql_with_params() for queryset in querysets]
        # With EXISTS the planner may expect an early match, and scan a whole table that has none.
        self._query = "SELECT " + " + ".join(f"(SELECT count(*) FROM ({text}) found)" for text, _ in parts)
        self._params = [param for _, params in parts for param in params]

    def exist(self) -> bool:
        try:
            with patience(STATEMENT_SECONDS), connection.cursor() as cursor:
                cursor.execute(self._query, self._params)
                return bool(cursor.fetchone()[0])
        except DatabaseError:
            connection.close()
            return True  # A worker may reach the database where beat does not.


class Scheduler(beat.Scheduler):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._signs = {task: Signs(querysets) for task, querysets in declared("SIGNS_OF_WORK").items()}
        self._send_by: dict[str, float] = {}
        super().__init__(*args, **kwargs)

    def adjust(self, n: float, drift: float = 0) -> float:
        """Celery wakes 10 ms before each task is due, and then spins until it is."""
        return n

    def apply_entry(self, entry: beat.ScheduleEntry, producer: Any = None) -> None:
        signs, now = self._signs.get(entry.task), monotonic()
        if signs is None or now >= self._send_by.get(entry.task, now) or signs.exist():
            self._send_by[entry.task] = now + LONGEST_PAUSE_SECONDS
            super().apply_entry(entry, producer)
