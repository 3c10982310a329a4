import re
import secrets
import shlex
from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from reach_project.conf import keys
from reach_project.management.base import OperatorCommand
from reach_project.ops import keyring


class Command(OperatorCommand):
    help = "Print keys as an env file: new ones, or those in use. Whoever reads it can open all that is stored."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        new = verbs.add_parser("new", help="print fresh keys, and store nothing")
        new.add_argument("names", nargs="*", metavar="NAME", help="more variables, each to get a random password")
        verbs.add_parser("export", help="print the keys in use, to keep or to give to other nodes")

    def needs_database(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, **options: Any) -> None:
        if options["verb"] == "new":
            for name in options["names"]:
                if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                    raise CommandError(f"{name!r} is not the name of a variable.")
            # Hex needs no quoting in a URL.
            values = {name: secrets.token_hex(24) for name in options["names"]} | keyring.fresh()
        elif missing := keys.missing():
            raise CommandError(f"Keys are missing: {', '.join(missing)}. Run this where the gateway runs.")
        else:
            values = keyring.current()
        for name, value in values.items():
            self.stdout.write(f"{name}={shlex.quote(value)}")
