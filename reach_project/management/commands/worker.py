import sys
import warnings
from typing import Any

from celery.exceptions import SecurityWarning
from django.core.management import BaseCommand
from django.db import connection

from reach_project.celery import app
from reach_project.server import broker


class Command(BaseCommand):
    help = "Run a worker alone: it performs approved and queued calls. On SIGTERM it finishes those it has started."

    def handle(self, *args: Any, **options: Any) -> None:
        broker.check_address()
        # Each thread keeps its connection. Opening one costs more than most periodic tasks do.
        connection.settings_dict.update(CONN_MAX_AGE=None, CONN_HEALTH_CHECKS=True)
        # The warning about root is for workers that unpickle messages. This one takes only JSON.
        warnings.simplefilter("ignore", SecurityWarning)
        worker = app.Worker(
            quiet=True, redirect_stdouts=False, without_gossip=True, without_mingle=True, without_heartbeat=True
        )
        worker.start()
        sys.exit(worker.exitcode)
