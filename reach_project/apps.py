from importlib import import_module

from django.apps import AppConfig, apps
from django.db.models.signals import post_migrate


class ReachProjectConfig(AppConfig):
    name = "reach_project"
    verbose_name = "Agent-Reach"

    def ready(self) -> None:
        # Binds every app's shared tasks to our broker.
        import_module("reach_project.celery")

        from reach_project.login import groups

        # Only apps with models get this signal, and this one has none.
        post_migrate.connect(groups.synchronise, sender=apps.get_app_config("gateway"))
