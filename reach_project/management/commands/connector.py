from argparse import ArgumentParser
from typing import Any

from reach_project.management.base import OperatorCommand, named, read_secret
from registry.models import Connector
from registry.services import set_connector_secret


class Command(OperatorCommand):
    help = "Store a connector's secret, encrypted."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        secret = verbs.add_parser("secret", help="read a secret's value from standard input")
        secret.add_argument("connector", metavar="CONNECTOR")
        secret.add_argument("name", metavar="NAME", help="the secret's name in reach.yaml, such as token")

    def handle(self, *args: Any, **options: Any) -> None:
        connector = named(Connector, options["connector"])
        set_connector_secret(connector, options["name"], read_secret("secret"), by="operator")
        self.say(f"Stored. {connector.name} uses it from its next call.")
