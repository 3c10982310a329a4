import socket
import sys
from argparse import SUPPRESS, ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from reach_project.server import supervisor, web


class Command(BaseCommand):
    help = "Run the web server alone. On SIGTERM it finishes the requests in flight."

    def add_arguments(self, parser: ArgumentParser) -> None:
        web.add_arguments(parser)
        parser.add_argument("--fd", type=int, help=SUPPRESS)  # The socket that a supervisor hands down.

    def handle(self, *args: Any, **options: Any) -> None:
        if options["fd"] is not None:
            web.serve(socket.socket(fileno=options["fd"]))
            return
        with web.listen(options["host"], options["port"]) as listener:
            supervisor.announce(listener)
            children = supervisor.web_children(listener, options["workers"])
            supervisor.supervise(children, listener, on_ready=_greet)


def _greet(address: str) -> None:
    print(f"Agent-Reach is ready at {address}", file=sys.stderr)
