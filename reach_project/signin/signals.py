from typing import Any

from django.db.models.signals import post_save
from django.dispatch import receiver

from reach_project.signin import connections
from registry.models import Agent


@receiver(post_save, sender=Agent)
def end_connections_outside_sign_in(instance: Agent, created: bool, **_: Any) -> None:
    """In the transaction that changes the agent, so that giving a group back later revives no token."""
    if not created:
        connections.disconnect_outsiders(instance)
