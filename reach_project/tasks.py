from celery import shared_task

from reach_project.care import pulse

SCHEDULE = {pulse.TASK: pulse.EVERY_SECONDS}


@shared_task
def note_pulse(sender: str = pulse.BEAT) -> None:
    pulse.note(sender)
