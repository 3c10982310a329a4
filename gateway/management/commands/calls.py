from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError

from audit.search import Search
from gateway.domain.states import Status
from gateway.models import Call
from gateway.services import dead_letters
from registry.models import Connector


class Command(BaseCommand):
    help = "Resubmit the async calls that failed."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        resubmit = verbs.add_parser("resubmit", help="make a new call of each dead letter, through the decision")
        resubmit.add_argument("--failed", action="store_true", required=True, help="unknown ones need the admin")
        resubmit.add_argument("--connector", help="only this connector's")
        resubmit.add_argument("--since", help="only those that failed at or after this date or time")
        resubmit.add_argument("--dry-run", action="store_true", help="say what would happen, and change nothing")

    def handle(self, *args: Any, **options: Any) -> None:
        letters, dry_run = Call.objects.filter(dead=True, status=Status.FAILED).order_by("pk"), options["dry_run"]
        if connector := options["connector"]:
            if not Connector.objects.filter(name=connector).exists():
                raise CommandError(f"There is no connector named {connector}.")
            letters = letters.filter(connector=connector)
        if options["since"]:
            try:
                letters = letters.filter(finished_at__gte=Search.base_fields["since"].clean(options["since"]))
            except ValidationError as error:
                raise CommandError(f"--since: {error.messages[0]}") from None

        found, refused = list(letters.values_list("pk", "tool")), 0
        for call_id, tool in found:
            try:
                job = dead_letters.resubmit(call_id, by="operator", dry_run=dry_run)
                self.stdout.write(f"{call_id}\t{tool}\t{job.status}\t{'' if dry_run else job.id}")
            except dead_letters.LetterRefused as refusal:
                refused += 1
                self.stdout.write(f"{call_id}\t{tool}\trefused\t{refusal}")
        summary = f"{'Would resubmit' if dry_run else 'Resubmitted'} {len(found) - refused} of {len(found)}."
        if refused:
            raise CommandError(f"{summary} The others stay among the dead letters.")
        self.stderr.write(summary, style_func=str)
