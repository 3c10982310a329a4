from typing import Any

from django.core.management import BaseCommand

from reach_project.ops import reference


class Command(BaseCommand):
    help = "Prints every setting and every key of reach.yaml, as Markdown."

    def needs_database(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, **options: Any) -> None:
        self.stdout.write(reference.markdown(), ending="")
