import signal
import sys
from typing import Any

from celery.beat import Service
from django.core.management import BaseCommand

from reach_project.celery import app, schedule
from reach_project.server import broker


class Command(BaseCommand):
    help = "Run the scheduler alone: it asks the workers for periodic work. It keeps no state."

    def handle(self, *args: Any, **options: Any) -> None:
        broker.check_address()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        app.conf.beat_schedule = schedule()
        Service(app, scheduler_cls=app.conf.beat_scheduler).start()
