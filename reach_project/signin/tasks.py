from allauth.idp.oidc.models import Token
from celery import shared_task

from reach_project.signin import clients

SCHEDULE = {"reach_project.signin.tasks.sweep": 3600.0}


@shared_task
def sweep() -> None:
    Token.objects.expired().delete()
    clients.remove_unused()
