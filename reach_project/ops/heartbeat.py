"""Signs of life. A heartbeat goes through the broker to one worker, which notes it in the database.

That needs no broadcast, so it works on every broker, and it proves the whole way that real work takes.
"""

import os
import socket
from datetime import timedelta

from django.db.models import F
from django.db.models.functions import Now

from gateway.ledger import commands, transitions
from gateway.models import Meter

PREFIX = "pulse:"
TASK = "reach_project.tasks.note_pulse"
BEAT = "beat"
EVERY_SECONDS = 5.0


def note(sender: str) -> None:
    """As a meter whose period is already over: it ends when it was last counted, and is purged like any other."""
    key = f"{PREFIX}{sender}:{socket.gethostname()}/{os.getpid()}"
    transitions.commit(commands.Count(meters=[commands.Meter(key, most=1, seconds=0)]))


def heard(sender: str) -> dict[str, timedelta]:
    """The workers that have noted a heartbeat of this sender, and how long ago by the database's clock."""
    rows = Meter.objects.filter(key__startswith=f"{PREFIX}{sender}:").values_list("key", Now() - F("ends_at"))
    return {key.split(":", 2)[2]: age for key, age in rows}
