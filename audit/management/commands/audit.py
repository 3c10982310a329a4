import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.utils import timezone

from audit import chain, conf, export, inspection, proofs, retention, verifier, witness
from audit.progress import ProgressLine
from audit.search import Search

FILTER_HELP = {
    "since": f"a date or a time; in {settings.TIME_ZONE} unless it names its zone",
    "until": "like --since, and exclusive",
    "risk": "read, write, high or write,high",
    "subject": "an id in a call's parameters, such as customer:42",
    "value": "a personal value that was masked, such as an email address",
}


class Command(BaseCommand):
    help = "Export, verify and archive the audit log."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        exporting = verbs.add_parser("export", help="stream events to standard output")
        exporting.add_argument("--format", choices=export.FORMATS, default="jsonl")
        exporting.add_argument(
            "--calls", action="store_true", help="one row per call made in the range: its latest state"
        )
        exporting.add_argument("--unverified", action="store_true", help="salvage a damaged log, with no proofs")
        for name in Search.base_fields:
            if name != "calls":
                exporting.add_argument(f"--{name}", help=FILTER_HELP.get(name))
        verbs.add_parser("key", help="print the public key")
        verify = verbs.add_parser("verify", help="check the database, or an export with no database at all")
        verify.add_argument("file", nargs="?", help="a JSON Lines export or archive; - for standard input")
        verify.add_argument("--key", type=Path, metavar="KEYFILE", help="the output of `reach audit key`")
        verify.add_argument("--checkpoints", type=Path, metavar="FILE", help="checkpoints that were kept elsewhere")
        verbs.add_parser("checkpoint", help="seal what is waiting and print the newest checkpoint, to keep elsewhere")
        archive = verbs.add_parser("archive", help="apply the retention periods now")
        archive.add_argument("--days", type=int, help="archive and drop older events (REACH_AUDIT_RETENTION_DAYS)")

    def needs_database(self, options: dict[str, Any]) -> bool:
        if options["verb"] == "key":
            return not getattr(settings, "REACH_SIGNING_KEY", None)  # Opening the database makes the first keys.
        return not (options["verb"] == "verify" and options["file"])

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            getattr(self, f"_{options['verb']}")(options)
        except BrokenPipeError:
            raise
        except OSError as exc:
            raise CommandError(f"{exc.filename or 'Input or output failed'}: {exc.strerror}.") from None
        except (chain.Damaged, export.Interrupted, export.Refused, retention.NotArchived) as exc:
            raise CommandError(exc) from None

    def _say(self, text: str) -> None:
        self.stderr.write(text, style_func=str)

    def _export(self, options: dict[str, Any]) -> None:
        search = Search({name: options[name] for name in Search.base_fields})
        if not search.is_valid():
            raise CommandError(" ".join(f"--{name}: {problems[0]}" for name, problems in search.errors.items()))
        # An unset shell variable must not widen the export to everything.
        if empty := [name for name in Search.base_fields if str(options[name]).strip() == ""]:
            raise CommandError(f"--{empty[0]} is empty.")
        run = export.salvage if options["unverified"] else export.export
        had_events = chain.head() > 0
        # Bytes where the stream takes them, so that the locale cannot change what was signed.
        binary = getattr(self.stdout, "buffer", None)
        with ProgressLine("Checking the log", shown=not self.stdout.isatty()) as line:
            result = run(search, options["format"], by="operator", progress=line.events)
            line.begin("Exporting")
            for chunk in result.chunks:
                if binary:
                    binary.write(chunk)
                else:
                    self.stdout.write(chunk.decode(), ending="")
        self.stdout.flush()
        self._say(f"Exported {result.count:,} {'call' if options['calls'] else 'event'}(s).")
        if result.gaps:
            self._say(" ".join(["It may be incomplete.", *result.gaps]))
        if had_events and not (result.witnessed or options["unverified"]):
            self._say(f"{conf.checkpoint_file()} held no checkpoint, so a log that was cut off would look the same.")

    def _key(self, options: dict[str, Any]) -> None:
        self.stdout.write("".join(map(proofs.to_pem, self._keys(None))), ending="")

    def _checkpoint(self, options: dict[str, Any]) -> None:
        chain.seal()
        chain.check_end()
        if (newest := chain.newest_checkpoint()) is None:
            raise CommandError("The log has no events yet.")
        self.stdout.write(newest)

    def _archive(self, options: dict[str, Any]) -> None:
        if options["days"] is not None and not 0 <= options["days"] <= 36_500:
            raise CommandError("--days must be from 0 to 36500.")
        self._say(f"Deleted {retention.expire_originals(by='operator'):,} expired original(s).")
        days = options["days"] if options["days"] is not None else conf.RETENTION_DAYS or None
        if days is None:
            return self._say("Events stay: no period is set. Pass --days, or set REACH_AUDIT_RETENTION_DAYS.")
        with ProgressLine("Archiving") as line:
            chain.seal()
            path = retention.archive(timezone.now() - timedelta(days=days), by="operator", progress=line.events)
        if path:
            return self.stdout.write(str(path))
        return self._say(f"No event is older than {days} day(s).")

    def _keys(self, file: Path | None) -> proofs.Keys:
        if file is None and not getattr(settings, "REACH_SIGNING_KEY", None):
            raise CommandError("There is no signing key here. Pass --key KEYFILE, the output of `reach audit key`.")
        try:
            return proofs.from_pem(file.read_bytes()) if file else chain.trusted_keys()
        except ValueError:
            raise CommandError(f"{file or conf.OLD_KEYS_FILE} is not the output of `reach audit key`.") from None

    def _verify(self, options: dict[str, Any]) -> None:
        keys, kept = self._keys(options["key"]), options["checkpoints"]
        if not options["file"]:
            with suppress(FileNotFoundError):  # The verdict says that nothing was compared.
                kept = kept or inspection.checkpoint_file()
            with suppress(chain.Damaged):  # The report says where.
                chain.seal()
        with witness.lines(kept) as outside, ProgressLine("Verifying") as line, ExitStack() as stack:
            if options["file"]:
                file = sys.stdin.buffer if options["file"] == "-" else stack.enter_context(open(options["file"], "rb"))
                report = verifier.verify_export(file, keys, outside=outside, progress=line.events)
            else:
                report = inspection.verify_database(keys, outside=outside, progress=line.events)
        if faults := report.faults:
            raise CommandError("\n".join(["Verification FAILED. " + faults[0], *faults[1:]]))
        self.stdout.write(" ".join(_verdict(report)))


def _verdict(report: verifier.Report) -> Iterable[str]:
    yield f"OK: {report.count:,} event(s) verified."
    if not report.complete:
        yield f"The export is filtered ({report.filter}): it proves each event, but not that the log has no others."
        if report.incomplete:
            yield f"Its search may have missed calls. {report.incomplete}"
    elif report.count:
        yield f"None is missing from event {report.first} to event {report.last}."
        if report.first > 1:
            yield "The earlier ones were archived."
        if report.witnessed:
            yield f"Checkpoints kept outside the database confirm the log up to event {report.witnessed}."
        else:
            yield "No checkpoint kept elsewhere was compared, so a log that was cut off would look the same."
