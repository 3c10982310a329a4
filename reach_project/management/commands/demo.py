import threading
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from reach_project.demo import company, tour
from reach_project.demo.shop import Shop
from reach_project.server import supervisor, web


class Command(BaseCommand):
    help = "Run a sample company in a home of its own, with a guided first approval."

    def add_arguments(self, parser: ArgumentParser) -> None:
        web.add_arguments(parser)

    def needs_database(self, options: dict[str, Any]) -> bool:
        """The supervisor opens it, once it knows that the home and the port are free."""
        return False

    def handle(self, *args: Any, **options: Any) -> None:
        self.stderr.write("Starting the demo...", style_func=str)
        made: list[company.Company] = []
        with Shop(lambda line: self._say(f"  {line}")) as shop:
            threading.Thread(target=shop.serve_forever, args=[0.05], daemon=True).start()
            try:
                supervisor.run_everything(
                    options["host"],
                    options["port"],
                    options["workers"],
                    prepare=lambda: made.append(company.set_up(shop)),
                    on_ready=lambda address: tour.run(address, shop.url, made[0], self._say),
                )
            finally:
                shop.shutdown()

    def _say(self, text: str) -> None:
        self.stdout.write(f"{text}\n")
        self.stdout.flush()
