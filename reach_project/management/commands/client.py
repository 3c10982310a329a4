from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from reach_project.management.base import OperatorCommand
from reach_project.signin import addresses, clients, connections
from reach_project.signin.models import AllowedAddress, Client


class Command(OperatorCommand):
    help = "Allow, register, block and list the MCP clients that people sign in with."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        what = f"a redirect address, a host of metadata documents, or any of: {', '.join(addresses.WELL_KNOWN)}"
        allow = verbs.add_parser("allow", help="let clients that are not on loopback sign people in")
        disallow = verbs.add_parser("disallow", help="undo that, and end the connections that were made through it")
        for verb in (allow, disallow):
            verb.add_argument("addresses", nargs="+", metavar="ADDRESS", help=what)
        add = verbs.add_parser("add", help="register a client; prints its secret, once")
        add.add_argument("--name", default="", help="what the consent page calls it")
        add.add_argument("--redirect-uri", nargs="+", action="extend", default=[], metavar="URI")
        add.add_argument("--public", action="store_true", help="give it no secret, as for a desktop application")
        for verb in (
            add,
            verbs.add_parser("secret", help="replace a registered client's secret"),
            verbs.add_parser("block", help="end everyone's connections from a client, and refuse new ones"),
            verbs.add_parser("unblock", help="let it sign people in again"),
            verbs.add_parser("remove", help="delete a registered client, and end its connections"),
        ):
            verb.add_argument("id", metavar="ID")
        verbs.add_parser("list", help="list clients and allowed addresses")

    def handle(self, *args: Any, **options: Any) -> None:
        match options["verb"]:
            case "allow":
                addresses.allow(options["addresses"], by="operator")
                self.say(f"Allowed {', '.join(addresses.expand(options['addresses']))}.")
            case "disallow":
                addresses.disallow(options["addresses"], by="operator")
                self.say(f"No longer allowed: {', '.join(options['addresses'])}.")
            case "add":
                secret = clients.register(
                    options["id"],
                    options["redirect_uri"],
                    name=options["name"],
                    public=options["public"],
                    by="operator",
                )
                self.say(f"Registered {options['id']}.")
                self._show(secret)
            case "secret":
                self._show(clients.issue_secret(_find(options["id"]), by="operator"))
            case "block":
                clients.block(_find(options["id"]), by="operator")
                self.say(f"Blocked {options['id']}.")
            case "unblock":
                clients.unblock(_find(options["id"]), by="operator")
                self.say(f"Unblocked {options['id']}.")
            case "remove":
                clients.remove(_find(options["id"]), by="operator")
                self.say(f"Removed {options['id']}.")
            case "list":
                self.table([("ID", "NAME", "KIND", "STATUS"), *map(_row, Client.objects.all())])
                self.table([("ALLOWED", "KIND"), *AllowedAddress.objects.values_list("value", "kind")])

    def _show(self, secret: str) -> None:
        if secret:
            self.say("The client's secret, shown only this once:")
            self.stdout.write(secret)


def _find(key: str) -> Client:
    if client := Client.objects.filter(key=key).first():
        return client
    raise CommandError(f"There is no client '{key}'. `reach client list` shows the clients.")


def _row(client: Client) -> tuple[str, ...]:
    status = "blocked" if client.blocked else f"{connections.live().filter(client=client).count()} connected"
    return client.key, client.name, client.kind, status
