import threading
from typing import Any

from reach_project.demo import company, tour
from reach_project.demo.shop import Shop
from reach_project.management.commands import up
from reach_project.server import supervisor


class Command(up.Command):
    help = "Run a sample company in a home of its own, with a guided first approval."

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
