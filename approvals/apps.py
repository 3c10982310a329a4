from django.apps import AppConfig


class ApprovalsConfig(AppConfig):
    name = "approvals"

    def ready(self) -> None:
        from approvals import lowering, subjects
        from registry import floors

        subjects.register(lowering.LOWERING)
        floors.moved.connect(lowering.follow)
