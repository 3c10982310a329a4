from argparse import ArgumentParser
from typing import Any

from reach_project.configuration.exporting import export
from reach_project.management.base import OperatorCommand


class Command(OperatorCommand):
    help = "Print the configuration in the form that apply reads. It holds no secret."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--embed", action="store_true", help="include every document, for another machine")

    def handle(self, *args: Any, **options: Any) -> None:
        text, warnings = export(embed=options["embed"])
        self.stdout.write(text)
        self.warn(warnings)
