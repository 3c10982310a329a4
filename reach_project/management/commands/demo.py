import threading
from contextlib import ExitStack
from typing import Any

from reach_project.demo import company, tour
from reach_project.demo.editor import Editor
from reach_project.demo.shop import Shop
from reach_project.demo.wiki import Wiki
from reach_project.management.commands import up
from reach_project.server import supervisor


class Command(up.Command):
    help = "Run a sample company in a home of its own, with a guided first approval."

    def handle(self, *args: Any, **options: Any) -> None:
        self.stderr.write("Starting the demo...", style_func=str)
        made: list[company.Company] = []
        with ExitStack() as stack:
            shop = stack.enter_context(Shop(lambda line: self._say(f"  {line}")))
            wiki = stack.enter_context(Wiki(lambda line: self._say(f"  {line}")))
            editor = stack.enter_context(Editor(wiki, self._say))
            for server in (shop, wiki, editor):
                threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
                stack.callback(server.shutdown)
            company.allow_its_database(shop)
            supervisor.run_everything(
                options["host"],
                options["port"],
                options["workers"],
                prepare=lambda: made.append(company.set_up(shop, wiki.url)),
                on_ready=lambda address: tour.run(address, shop.url, editor.url, made[0], self._say),
            )

    def _say(self, text: str) -> None:
        self.stdout.write(f"{text}\n")
        self.stdout.flush()
