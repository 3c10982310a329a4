"""Tells the workers that a call is queued. A message that is lost costs a second: they also look by themselves."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

from celery import current_app

logger = logging.getLogger(__name__)
_sender = ThreadPoolExecutor(1, "wakeup")
_unsent = threading.Lock()


def send(call_id: str) -> None:
    """Never waits for the broker. A worker that wakes takes every due call, so messages that pile up become one."""
    if _unsent.acquire(blocking=False):
        _sender.submit(_publish, call_id)


def _publish(call_id: str) -> None:
    _unsent.release()
    try:
        current_app.send_task("gateway.tasks.wake", [call_id], expires=60)
    except Exception as exc:
        logger.warning("The broker took no message (%s). Workers will find the call by themselves.", type(exc).__name__)
