from django.apps import AppConfig


class ApprovalsConfig(AppConfig):
    name = "approvals"

    def ready(self) -> None:
        from approvals import downgrades, subjects

        subjects.register(downgrades.DOWNGRADE)
