from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from audit.progress import ProgressLine
from gateway.monitoring import drift
from reach_project.configuration import differences
from reach_project.management.base import OperatorCommand, named, read_secret
from registry.differences import breaking
from registry.models import Connector
from registry.services import set_connector_secret


class Command(OperatorCommand):
    help = "Store a connector's secret, check its system for drift, or import its tools again."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        secret = verbs.add_parser("secret", help="read a secret's value from standard input")
        check = verbs.add_parser("check", help="compare the system with its tools now; fails on a breaking difference")
        reimport = verbs.add_parser("reimport", help="import the tools as the system describes them now")
        for verb in (secret, check, reimport):
            verb.add_argument("connector", metavar="CONNECTOR")
        secret.add_argument("name", metavar="NAME", help="the secret's name in reach.yaml, such as token")
        reimport.add_argument("--accept-breaking", action="store_true", help="let breaking versions take effect now")

    def handle(self, *args: Any, **options: Any) -> None:
        connector = named(Connector, options["connector"])
        if options["verb"] == "check":
            self._check(connector)
        elif options["verb"] == "reimport":
            with ProgressLine(f"Importing {connector.name}"):
                report = drift.reimport(connector, accept_breaking=options["accept_breaking"], by="operator")
            for line in (lines := differences.imported(report)):
                self.stdout.write(line)
            self.warn(report.warnings)
            self.say("Imported." if lines else "No changes.")
        else:
            set_connector_secret(connector, options["name"], read_secret("secret"), by="operator")
            self.say(f"Stored. {connector.name} uses it from its next call.")

    def _check(self, connector: Connector) -> None:
        last, found = drift.check(connector, by="operator"), drift.findings(connector)
        for finding in found:
            self.stdout.write("\n".join(differences.of_tool(finding.tool.name, finding.changes)))
        if last.down or last.problems:
            raise CommandError("The system did not answer." if last.down else " ".join(last.problems))
        if last.blind:
            raise CommandError(
                "There is nothing to compare. Give the connector a `probe`, or for REST an `openapi_path`."
            )
        if any(breaking(finding.changes) for finding in found):
            raise CommandError("Tools with a breaking difference take no calls until they are imported again.")
        self.say("No breaking difference." if found else "The system matches its tools.")
