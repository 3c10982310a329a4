from celery import shared_task

from reach_project.ops import heartbeat

SCHEDULE = {heartbeat.TASK: heartbeat.EVERY_SECONDS}


@shared_task
def note_pulse(sender: str = heartbeat.BEAT) -> None:
    heartbeat.note(sender)
