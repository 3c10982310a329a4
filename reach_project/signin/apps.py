from importlib import import_module

from django.apps import AppConfig


class SignInConfig(AppConfig):
    name = "reach_project.signin"

    def ready(self) -> None:
        import_module("reach_project.signin.signals")
