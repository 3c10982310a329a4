import os
import sys
from argparse import ArgumentParser
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from audit.progress import ProgressLine
from reach_project.conf.home import replacing
from reach_project.management.base import OperatorCommand
from reach_project.ops import backup
from reach_project.ops.backup_format import Refused
from reach_project.server import database


class Command(OperatorCommand):
    help = "Write the database to an encrypted file, while the gateway runs. The keys are not in it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", metavar="FILE", help="a file that does not exist yet; - for standard output")

    def needs_database(self, options: dict[str, Any]) -> bool:
        """With the wrong home or no keys it must fail, not make new ones and back those up."""
        return False

    def handle(self, *args: Any, **options: Any) -> None:
        name = options["file"]
        if name == "-" and sys.stdout.isatty():
            raise CommandError("A backup is binary. Name a file, or redirect standard output.")
        if name != "-" and os.path.lexists(name):
            raise CommandError(f"{name} exists, and a backup replaces nothing. Name a new file.")
        with database.opened(create=False), ProgressLine("Backing up") as line:
            try:
                with nullcontext(sys.stdout.buffer) if name == "-" else replacing(Path(name)) as file:
                    manifest = backup.write(file, line)
                    file.flush()
            except Refused as refusal:
                raise CommandError(f"{refusal} No backup was made.") from None
            except OSError as error:
                raise CommandError(f"Cannot write {name}: {error.strerror}. No backup was made.") from None
        self.say(f"Backed up the gateway as of {manifest.taken_at:%Y-%m-%d %H:%M:%S} UTC.")
        self.say(
            "The keys are NOT in the backup, and without them it cannot be restored. Keep what `reach keys export` "
            "prints in another place, with the connectors' REACH_SECRET_* variables."
        )
