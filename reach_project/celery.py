"""The Celery app. A message only wakes a worker up: it carries ids, has no result, and may be lost."""

from datetime import UTC, datetime, timedelta
from importlib import import_module
from typing import Any

from celery import Celery, signals
from django.apps import apps
from django.conf import settings
from django.db import close_old_connections
from django.utils.module_loading import module_has_submodule

# Celery's own Django support is left out: it puts the working directory first on the import path.
app = Celery("reach", fixups=[], task_cls="reach_project.server.task:Task")
app.set_default()
app.conf.update(
    accept_content=["json"],
    task_serializer="json",
    task_ignore_result=True,
    worker_enable_remote_control=False,
    worker_pool="threads",
    worker_concurrency=2,
    worker_prefetch_multiplier=64,
    # A publisher gives up at once, while worker and beat wait for the broker however long it takes.
    task_publish_retry=False,
    broker_transport_options={"max_retries": 0, "socket_connect_timeout": 2, "visibility_timeout": 60},
    broker_connection_timeout=2,
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    worker_cancel_long_running_tasks_on_connection_loss=True,
    beat_scheduler="reach_project.server.scheduler:Scheduler",
)
if settings.REACH_BROKER_URL:
    app.conf.broker_url = settings.REACH_BROKER_URL
else:
    app.conf.broker_transport = "reach_project.server.broker:Transport"
    app.conf.broker_url = "database"  # Only a label: the transport connects as Django does.
    app.conf.broker_transport_options |= {"use_notify": True, "wait_time_seconds": 0, "notify_throttle_interval_ms": 0}
    app.conf.broker_transport_options |= {"polling_interval": 2}  # Only for a notification that was lost.


def task_modules() -> list[str]:
    return [f"{config.name}.tasks" for config in apps.get_app_configs() if module_has_submodule(config.module, "tasks")]


def declared(name: str) -> dict[str, Any]:
    """What the apps' task modules say under this name, by task."""
    found: dict[str, Any] = {}
    for module in task_modules():
        found |= getattr(import_module(module), name, {})
    return found


def schedule() -> dict[str, dict[str, Any]]:
    """Each app's `tasks.SCHEDULE`, which maps a task's name to seconds.

    Every task is due when beat starts, so that restarts cannot starve a rare one. Ticks that wait long expire,
    so that a worker which comes back does not work through a backlog of them.
    """
    now = datetime.now(UTC)
    return {
        name: {
            "task": name,
            "schedule": seconds,
            "last_run_at": now - timedelta(seconds=seconds),
            "options": {"expires": max(seconds, 5)},
        }
        for name, seconds in declared("SCHEDULE").items()
    }


app.autodiscover_tasks(task_modules, related_name=None)


def _close_stale_connections(task: Any, **_: Any) -> None:
    if not task.request.is_eager:
        close_old_connections()


def _keep_our_logging(**_: Any) -> None:
    """Celery replaces the handlers unless this signal has a receiver."""


signals.task_prerun.connect(_close_stale_connections)
signals.task_postrun.connect(_close_stale_connections)
signals.setup_logging.connect(_keep_our_logging)
