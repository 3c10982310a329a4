from django.apps import AppConfig


class ApprovalsConfig(AppConfig):
    name = "approvals"

    def ready(self) -> None:
        from approvals import downgrades, subjects
        from registry import approval_requirements

        subjects.register(downgrades.DOWNGRADE)
        approval_requirements.moved.connect(downgrades.follow)
