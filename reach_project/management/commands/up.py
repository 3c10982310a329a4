import sys
from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import BaseCommand

from reach_project.server import supervisor, web


class Command(BaseCommand):
    help = "Run everything: database, migrations, web server, worker and beat. SIGTERM or Ctrl-C stops it all."

    def add_arguments(self, parser: ArgumentParser) -> None:
        web.add_arguments(parser)

    def needs_database(self, options: dict[str, Any]) -> bool:
        """The supervisor opens it, once it knows that the home and the port are free."""
        return False

    def handle(self, *args: Any, **options: Any) -> None:
        supervisor.run_everything(options["host"], options["port"], options["workers"], on_ready=_greet)


def _greet(address: str) -> None:
    lines = [
        f"Agent-Reach is ready at {address}",
        f"  Admin: {settings.REACH_PUBLIC_URL}/admin/",
        f"  Home:  {settings.REACH_HOME}",
    ]
    if not User.objects.exists():
        lines.append("  Add the first login with: reach user add NAME --group security")
    print("\n".join(lines), file=sys.stderr)
