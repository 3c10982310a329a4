import sys
from argparse import ArgumentParser
from contextlib import ExitStack
from typing import Any

from django.core.management import CommandError

from audit import conf, witness
from audit.progress import ProgressLine
from reach_project.management.base import OperatorCommand
from reach_project.ops import restore
from reach_project.ops.backup_format import Refused
from reach_project.server import database


class Command(OperatorCommand):
    help = "Fill an empty database from a backup, all or nothing. Sessions end, and connectors stay off."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", metavar="FILE", help="the output of `reach backup`; - for standard input")
        parser.add_argument("--check", action="store_true", help="only read it through with these keys")

    def needs_database(self, options: dict[str, Any]) -> bool:
        """Opening it the usual way would make new keys, and fill it with tables."""
        return False

    def handle(self, *args: Any, **options: Any) -> None:
        with ExitStack() as stack:
            file = sys.stdin.buffer if options["file"] == "-" else stack.enter_context(open(options["file"], "rb"))
            try:
                manifest, parts = restore.begin(file)
                when = f"{manifest.taken_at:%Y-%m-%d %H:%M:%S} UTC"
                if options["check"]:
                    with ProgressLine("Checking") as line:
                        size = sum(map(len, line.measured(parts)))
                    self.say(f"The backup of {when} is whole ({size:,} bytes of rows), and these keys fit it.")
                    return
                stack.enter_context(database.opened())
                with ProgressLine("Restoring") as line:
                    done = restore.load(manifest, line.measured(parts))
            except Refused as refusal:
                raise CommandError(f"{refusal} Nothing was restored.") from None
            self.say(f"Restored the gateway to {when}.")
            self._report(done)
            database.ensure_tables(upgrade=True)  # The queue inside the database is in no backup.

    def _report(self, done: restore.Restored) -> None:
        self.say(
            f"  Ended {done.sessions:,} session(s) and every staff login, and closed {done.approvals:,} approval(s).\n"
            f"  {done.calls:,} unfinished call(s) are now unknown, and wait as dead letters.\n"
            f"  Discarded {done.messages:,} unsent callback(s) and notification(s)."
        )
        if done.connectors:
            self.say(
                f"  Switched off: {', '.join(done.connectors)}. Later revocations and idempotency keys are gone.\n"
                "  Staff repeat the revocations, settle the dead letters, then enable each connector in the admin."
            )
        self.warn([f"The table {name} is not the gateway's, and was left out." for name in done.left_out])
        try:
            if kept := witness.set_aside():
                self.say(f"  The checkpoints from before the restore are now in {kept}.")
        except OSError as error:
            why = f"{conf.checkpoint_file()} cannot be set aside ({error.strerror}), and may name events that are lost."
            self.warn([f"{why} Name a new, empty file in REACH_AUDIT_CHECKPOINT_FILE."])
