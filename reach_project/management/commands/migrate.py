from typing import Any

from django.core.management.commands import migrate

from reach_project.server import broker, database


class Command(migrate.Command):
    help = "Bring the database's tables up to date. Several nodes may run it at once."

    def handle(self, *args: Any, **options: Any) -> None:
        if options["plan"] or options["check_unapplied"]:
            super().handle(*args, **options)
            return
        with database.migrating():
            super().handle(*args, **options)
            # Also when BROKER_URL is set, so that unsetting it later needs no further step.
            broker.install()
