from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from reach_project.management.base import OperatorCommand
from reach_project.ops import doctor


class Command(OperatorCommand):
    help = "Check the database, keys, broker, workers, beat, audit log and connectors. It fails if one of them does."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--wait", type=float, default=10, metavar="SECONDS", help="for a worker and for beat (default: %(default)s)"
        )

    def needs_database(self, options: dict[str, Any]) -> bool:
        """A database that cannot be opened is a finding, and one that is missing must not be made."""
        return False

    def handle(self, *args: Any, **options: Any) -> None:
        if not 0 <= options["wait"] <= 3600:
            raise CommandError("--wait must be from 0 to 3600.")
        failed = 0
        for verdict, part, text in doctor.examine(options["wait"]):
            self.stdout.write(f"{verdict:<4}  {part:<11}  {' '.join(text.split())}")
            self.stdout.flush()
            failed += verdict == "FAIL"
        if failed:
            raise CommandError(f"{failed} check(s) failed.")
