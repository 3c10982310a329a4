from django.apps import AppConfig


class ApprovalsConfig(AppConfig):
    name = "approvals"

    def ready(self) -> None:
        from approvals import downgrades, label_holds, subjects

        subjects.register(downgrades.DOWNGRADE)
        subjects.register(label_holds.LABEL_HOLDS)
