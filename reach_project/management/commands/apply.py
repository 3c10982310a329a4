from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from audit.progress import ProgressLine
from gateway.services.what_if import Report, replay
from reach_project.configuration.applying import Outcome, apply
from reach_project.configuration.reading import read_file
from reach_project.management.base import OperatorCommand


class Command(OperatorCommand):
    help = "Make the database match a reach.yaml, all or nothing, and print the difference."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="PATH", help="a file, or a folder of files")
        parser.add_argument("--dry-run", action="store_true", help="print the difference and change nothing")
        parser.add_argument(
            "--what-if", action="store_true", help="a dry run that also replays the last 30 days of calls"
        )
        parser.add_argument(
            "--fail-on-change",
            action="store_true",
            help="with --what-if, exit 1 if a call's decision would change, and 3 if that cannot be told",
        )
        omitted = parser.add_mutually_exclusive_group()
        omitted.add_argument("--prune", action="store_true", help="remove connectors, roles and agents that it omits")
        omitted.add_argument("--keep", action="store_true", help="keep those that it named before and now omits")
        parser.add_argument("--overwrite", action="store_true", help="undo changes made in the admin, if need be")
        parser.add_argument(
            "--accept-breaking", action="store_true", help="let breaking versions of tools take effect, with no notice"
        )
        parser.add_argument(
            "--accept-new-tools", action="store_true", help="grant the tools that have come to match a `select`"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        if options["fail_on_change"] and not options["what_if"]:
            raise CommandError("--fail-on-change needs --what-if. Nothing was applied.", returncode=2)
        wanted, what_if = read_file(options["file"]), options["what_if"]
        outcomes: list[Outcome] = []

        def change() -> None:
            dry_run = options["dry_run"] and not what_if  # A what-if takes the change back itself, once it has seen it.
            chosen = {
                key: options[key] for key in ("prune", "keep", "overwrite", "accept_breaking", "accept_new_tools")
            }
            with wanted.naming_files():
                outcomes.append(apply(wanted, dry_run=dry_run, **chosen))

        with ProgressLine("Importing and comparing"):
            if what_if:
                report = replay(change)
            else:
                change()
        (outcome,) = outcomes
        for line in outcome.changes:
            self.stdout.write(line)
        if what_if and outcome.changes:
            self._replayed(report)
        self.stdout.flush()
        self.warn(outcome.warnings)
        if not outcome.changes:
            self.say("No changes.")
        else:
            self.say("Dry run: nothing was applied." if options["dry_run"] or what_if else "Applied.")
        if options["fail_on_change"]:
            _fail_on_change(report)

    def _replayed(self, report: Report) -> None:
        self.stdout.write(f"\n{report.summary()}")
        rows = [
            (group.calls, agent, tool, f"{before} -> {after}")
            for (agent, tool, before, after), group in report.changed.items()
        ]
        rows += [(group.calls, agent, tool, why) for (agent, tool, why), group in report.unknown.items()]
        if rows:
            self.table([("CALLS", "AGENT", "TOOL", "EFFECT"), *sorted(rows, reverse=True)])
        self.warn(report.caveats())


def _fail_on_change(report: Report) -> None:
    if report.changed:
        raise CommandError(f"Recorded calls whose decision would change: {report.totals.total():,}.")
    if report.unknown or report.reached:
        raise CommandError("Not every recorded call could be evaluated, so a decision may change.", returncode=3)
