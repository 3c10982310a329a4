from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class PermissionsConfig(AppConfig):
    name = "permissions"
    verbose_name = _("Access")

    def ready(self) -> None:
        from approvals import subjects
        from permissions import access, internal, signing

        for subject in (signing.WILDCARD, signing.EXEMPTION, access.ACCESS, internal.INTERNAL):
            subjects.register(subject)
