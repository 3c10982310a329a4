from django.apps import AppConfig


class PermissionsConfig(AppConfig):
    name = "permissions"

    def ready(self) -> None:
        from approvals import subjects
        from permissions import access, signing

        for subject in (signing.WILDCARD, signing.EXEMPTION, access.ACCESS):
            subjects.register(subject)
