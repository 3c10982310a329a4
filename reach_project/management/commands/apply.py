from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from reach_project.configuration.applying import apply
from reach_project.configuration.reading import read_file
from reach_project.management.base import OperatorCommand


class Command(OperatorCommand):
    help = "Make the database match a reach.yaml, all or nothing, and print the difference."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE")
        parser.add_argument("--dry-run", action="store_true", help="print the difference and change nothing")
        parser.add_argument("--prune", action="store_true", help="remove connectors, roles and agents that it omits")
        parser.add_argument("--overwrite", action="store_true", help="undo changes made in the admin, if need be")

    def handle(self, *args: Any, **options: Any) -> None:
        outcome = apply(read_file(options["file"]), **{key: options[key] for key in ("prune", "overwrite", "dry_run")})
        for line in outcome.changes:
            self.stdout.write(line)
        self.stdout.flush()
        self.warn(outcome.warnings)
        if not outcome.changes:
            self.say("No changes.")
        else:
            self.say("Dry run: nothing was applied." if options["dry_run"] else "Applied.")
