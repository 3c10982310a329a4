import json
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from reach_project.configuration import schema
from reach_project.policy_tests.cases import Suite


class Command(BaseCommand):
    help = "Print the JSON Schema of reach.yaml, for editors. It covers the connector types that are installed."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--tests", action="store_true", help="that of a test file instead")

    def needs_database(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, **options: Any) -> None:
        found = schema.of_model(Suite, "Agent-Reach tests") if options["tests"] else schema.of_configuration()
        self.stdout.write(json.dumps(found, indent=1, ensure_ascii=False))
