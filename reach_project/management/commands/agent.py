from argparse import ArgumentParser
from datetime import timedelta
from typing import Any

from django.core.management import CommandError

from gateway.services.callbacks import callback_secret
from reach_project.management.base import OperatorCommand, named
from registry.models import Agent
from registry.services import issue_client_secret
from registry.units import seconds

LONGEST_OVERLAP = "365d"


class Command(OperatorCommand):
    help = "Issue an agent's client secret, or print the secret that signs its callbacks."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        secret = verbs.add_parser("secret", help="print a new client secret, once, and end the earlier ones")
        secret.add_argument("name", metavar="NAME")
        secret.add_argument("--overlap", default="0s", help="how long earlier secrets still work, such as 24h")
        callback = verbs.add_parser("callback-secret", help="print the secret that signs its callbacks")
        callback.add_argument("name", metavar="NAME")
        callback.add_argument("--rotate", action="store_true", help="replace it first")

    def handle(self, *args: Any, **options: Any) -> None:
        if options["verb"] == "callback-secret":
            self.stdout.write(callback_secret(named(Agent, options["name"]), rotate=options["rotate"], by="operator"))
            return
        try:
            overlap = seconds(options["overlap"])
        except ValueError as error:
            raise CommandError(f"--overlap: {error}.") from None
        if overlap > seconds(LONGEST_OVERLAP):
            raise CommandError(f"--overlap: at most {LONGEST_OVERLAP}.")
        agent = named(Agent, options["name"])
        replaces = agent.secrets.exists()
        self.stdout.write(issue_client_secret(agent, overlap=timedelta(seconds=overlap), by="operator"))
        if replaces:
            when = f"within {options['overlap']}" if overlap else "now"
            self.say(f"Earlier secrets stop working {when}.")
        if agent.suspended:
            self.warn([f"{agent.name} is suspended, so it gets no token until it is reinstated."])
