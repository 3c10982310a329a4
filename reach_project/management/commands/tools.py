import json
from argparse import ArgumentParser
from typing import Any

from reach_project.management.base import OperatorCommand, named
from registry.models import Connector, Tool


class Command(OperatorCommand):
    help = "List tools, with their risk and schema version."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("connector", nargs="?", metavar="CONNECTOR", help="only this connector's")
        parser.add_argument("--json", action="store_true", help="print a list of {name, risk, schema_version}")

    def handle(self, *args: Any, **options: Any) -> None:
        tools = named(Connector, options["connector"]).tools.all() if options["connector"] else Tool.objects.all()
        rows = tools.filter(removed=False).values_list("name", "risk", "version__number", "method", "path")
        if options["json"]:
            listed = [{"name": name, "risk": risk, "schema_version": number} for name, risk, number, *_ in rows]
            self.stdout.write(json.dumps(listed, indent=2))
        elif rows:
            self.table([("NAME", "RISK", "VERSION", "METHOD", "PATH"), *rows])
        else:
            self.say("There are no tools yet. Add a connector with `reach apply` or in the admin.")
