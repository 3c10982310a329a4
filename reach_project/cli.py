import os
import sys


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "reach_project.settings"
    import django
    from django.core.management import execute_from_command_line
    from django.db.migrations.loader import MigrationLoader

    django.setup()
    if sys.argv[1:2] == ["makemigrations"]:
        from django.conf import settings

        settings.SECRET_KEY = os.urandom(32).hex()
        MigrationLoader.check_consistent_history = lambda *_: None  # type: ignore[method-assign]
    execute_from_command_line()
