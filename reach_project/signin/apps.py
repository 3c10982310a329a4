from importlib import import_module

from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class SignInConfig(AppConfig):
    name = "reach_project.signin"
    verbose_name = _("Access")

    def ready(self) -> None:
        import_module("reach_project.signin.signals")
