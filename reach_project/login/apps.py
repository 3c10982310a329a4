from importlib import import_module

from django.apps import AppConfig
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured


class LoginConfig(AppConfig):
    name = "reach_project.login"

    def ready(self) -> None:
        from registry.staff import GROUPS

        import_module("reach_project.login.signals")
        oidc = settings.REACH_OIDC
        mapped = oidc.grants(oidc.groups) if oidc else set()
        if unknown := sorted(mapped - {*GROUPS}):
            raise ImproperlyConfigured(f"REACH_OIDC_GROUPS must map to {', '.join(GROUPS)}, not to {unknown[0]!r}.")
