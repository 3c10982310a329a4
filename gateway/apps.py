from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class GatewayConfig(AppConfig):
    name = "gateway"
    verbose_name = _("Gateway")

    def ready(self) -> None:
        from approvals import outbox, subjects
        from gateway.builtins.todo import TodoCard
        from gateway.holds.confirmations import Confirmation
        from gateway.holds.held_calls import HeldCall
        from gateway.services.callbacks import Callback

        subjects.register(HeldCall())
        subjects.register(Confirmation())
        subjects.register(TodoCard())
        outbox.register(Callback())
