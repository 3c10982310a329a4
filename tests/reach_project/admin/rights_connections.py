PAGES = {
    "SA": "signin_connection_changelist signin_connection_change permissions_linkedaccount_changelist",
    "S": "signin_connection_end signin_connection_person signin_connection_client",
}
ACTIONS = {"signin_connection": {"disconnect": "S"}, "permissions_linkedaccount": {"unlink": "S"}}


def rows():
    from django.contrib.auth.models import User
    from django.utils import timezone

    from permissions.models import LinkedAccount, Session
    from reach_project.signin.models import Client, Connection
    from registry.models import Connector

    user, client = User.objects.create_user("employee"), Client.objects.create(key="chat", name="Chat")
    connection = {"session": Session.objects.get(), "user": user, "client": client, "refreshed_at": timezone.now()}
    return {
        "signin_connection": Connection.objects.create(**connection),
        "permissions_linkedaccount": LinkedAccount.objects.create(user=user, connector=Connector.objects.get()),
    }
