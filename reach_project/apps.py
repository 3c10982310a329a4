from importlib import import_module

from django.apps import AppConfig


class ReachProjectConfig(AppConfig):
    name = "reach_project"
    verbose_name = "Agent-Reach"

    def ready(self) -> None:
        # Binds every app's shared tasks to our broker.
        import_module("reach_project.celery")
