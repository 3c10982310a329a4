from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class GatewayConfig(AppConfig):
    name = "gateway"
    verbose_name = _("Gateway")

    def ready(self) -> None:
        from approvals import outbox, subjects
        from gateway.announcements import Callback
        from gateway.builtins.todo import TodoCard
        from gateway.confirmations import Confirmation
        from gateway.holds import HeldCall

        subjects.register(HeldCall())
        subjects.register(Confirmation())
        subjects.register(TodoCard())
        outbox.register(Callback())
