from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from reach_project.configuration import lockfile, offline
from reach_project.configuration.differences import summarise
from reach_project.configuration.reading import ConnectorEntry, placed, read_file
from reach_project.management.base import OperatorCommand
from registry import describing, secrets, services
from registry.adapters.base import BadConfig, Description
from registry.models import Connector


class Command(OperatorCommand):
    help = "Write the tools of live systems into a lock file beside the configuration. `reach test` reads it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("config", type=Path, metavar="CONFIG", help="a file, or a folder of files")
        parser.add_argument("connectors", nargs="*", metavar="CONNECTOR", help="ask only these, and keep the others")
        parser.add_argument("--check", action="store_true", help="write nothing, and exit 1 if the file is out of date")
        parser.add_argument(
            "--stored-secrets", action="store_true", help="open the gateway's database, and use the secrets in it"
        )

    def needs_database(self, options: dict[str, Any]) -> bool:
        return bool(options["stored_secrets"])

    def handle(self, *args: Any, **options: Any) -> None:
        wanted = read_file(options["config"])
        path, before = lockfile.path_of(wanted), lockfile.load(wanted)
        with wanted.naming_files():
            rows = offline.connector_rows(wanted)
            live = [name for name, row in rows.items() if offline.own_description(row, wanted.connectors[name]) is None]
            for name in sorted(set(options["connectors"]).difference(live)):
                raise BadConfig(f"'{name}' is no connector whose tools come from a live system.")
            after = {name: before[name] for name in live if name in before}
            for name in options["connectors"] or live:
                entry = wanted.connectors[name]
                with placed(f"connectors.{name}"):
                    description = _ask(rows[name], entry, stored_secrets=options["stored_secrets"])
                after[name] = lockfile.Locked(lockfile.made_from(entry), description)

        changes = [
            line for name in sorted(before | after) if (line := _change(name, before.get(name), after.get(name)))
        ]
        for line in changes:
            self.stdout.write(line)
        if not changes:
            self.say("No changes." if live else "No connector takes its tools from a live system, so none is locked.")
        elif options["check"]:
            raise CommandError(f"{path.name} is out of date. Run `reach lock`.")
        else:
            path.write_bytes(lockfile.dump(after))
            self.say(f"Wrote {path}.")


def _ask(connector: Connector, entry: ConnectorEntry, *, stored_secrets: bool) -> Description:
    """As with apply, the operator who runs this vouches for the destination in the file."""
    if stored_secrets:
        described = services.describe_connector(
            connector.name, entry.type, entry.config, entry.settings, document=entry.document, confirm=True
        )
    else:
        connector.confirmed_destinations = services.destinations(connector)
        described = describing.describe(connector, entry.document, [])
    if described.description is None:
        needed = ", ".join(secrets.variable(connector.name, name) for name in sorted(connector.config.secret_names()))
        raise BadConfig(described.problem or f"its system cannot be asked without {needed}, or --stored-secrets.")
    return described.description


def _change(name: str, before: lockfile.Locked | None, after: lockfile.Locked | None) -> str:
    if after is None:
        return f"- connector {name}"
    if before is None:
        return f"+ connector {name}: {summarise([spec.name for spec in after.description.tools])}"
    if tools := lockfile.differing(before.description, after.description):
        return f"~ connector {name}: {summarise(tools)}"
    if (before.made_from, before.description.defaults) != (after.made_from, after.description.defaults):
        return f"~ connector {name}: its keys"
    return ""
