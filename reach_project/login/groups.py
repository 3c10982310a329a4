"""What each staff group may do. Every migration run makes the database match this, so no other edit lasts."""

from typing import Any

from django.apps import apps
from django.contrib.auth.management import create_permissions
from django.contrib.auth.models import Group, Permission
from django.db import DEFAULT_DB_ALIAS, connections, transaction

from registry import staff

_MANAGED = (
    "registry.connector",
    "registry.agent",
    "permissions.role",
    "permissions.grant",
    "permissions.review",
    "audit.feedtoken",
    "signin.client",
)
_VIEWED = (
    *_MANAGED,
    "registry.tool",
    "registry.schemaversion",
    "permissions.session",
    "permissions.linkedaccount",
    "permissions.access",
    "permissions.explanation",
    "gateway.call",
    "approvals.approval",
    "audit.event",
    "auth.user",
    "signin.allowedaddress",
)


def _to(verb: str, *models: str) -> set[str]:
    return {model.replace(".", f".{verb}_") for model in models}


RIGHTS: dict[str, set[str]] = {
    staff.SECURITY: {
        *_to("view", *_VIEWED),
        *_to("add", *_MANAGED, "signin.allowedaddress"),
        *_to("change", *_MANAGED, "registry.tool", "permissions.session", "permissions.linkedaccount"),
        *_to("delete", *_MANAGED, "signin.allowedaddress"),
        "gateway.settle_call",
        "audit.export_event",
    },
    staff.AUDITORS: {*_to("view", *_VIEWED), "audit.export_event"},
    # Membership itself opens the queue, and only at the approvals that they decide.
    staff.APPROVERS: set(),
    staff.REVEALERS: {"audit.view_event", "audit.reveal_event"},
}


def synchronise(using: str = DEFAULT_DB_ALIAS, **_: Any) -> None:
    """Create the groups, and give each exactly its rights. Their members stay."""
    if Permission._meta.db_table not in connections[using].introspection.table_names():
        return  # Only some apps were migrated.
    with transaction.atomic(using):
        for app in apps.get_app_configs():  # Django creates them app by app, and may not have reached them all.
            create_permissions(app, verbosity=0, using=using)
        rows = Permission.objects.using(using).values_list("content_type__app_label", "codename", "pk")
        known = {f"{app}.{codename}": pk for app, codename, pk in rows}
        for name, rights in RIGHTS.items():
            Group.objects.using(using).get_or_create(name=name)[0].permissions.set(known[right] for right in rights)
