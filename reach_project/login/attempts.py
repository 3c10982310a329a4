"""What failed logins leave behind: an event each while they are few, and a count once they are many."""

from allauth.core.internal import ratelimit
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.http import HttpRequest

from audit import events
from audit.signals import address_of
from reach_project.models import LoginFlood
from registry.staff import fold

_COUNT = """
INSERT INTO reach_project_loginflood AS flood (name, count) VALUES (%s, 1)
ON CONFLICT (name) DO UPDATE SET count = flood.count + 1
"""


def within(limit: str, request: HttpRequest, key: str = "all") -> bool:
    """Count the request against one of ACCOUNT_RATE_LIMITS, whatever its method."""
    return bool(ratelimit.consume(request, app="allauth.account", action=limit, key=key, limit_get=True))


def account_named(typed: object) -> str:
    """What was typed may be a password in the wrong box, so only the name of a real account is ever kept."""
    found = User.objects.filter(username=str(typed).replace("\0", "").strip()).first()
    return found.username if found else ""


def account_tried(request: HttpRequest) -> str:
    if request.user.is_authenticated:
        return request.user.get_username()
    if stage := getattr(request, "_login_stage", None):
        return str(stage.login.user.username)
    return account_named(request.POST.get("username", ""))


def failed(request: HttpRequest | None, name: str, why: str, **details: str) -> None:
    if request is None or within("failure_events", request):
        events.record(
            "staff.login_failed", actor="system", name=name or None, why=why, address=address_of(request), **details
        )
    else:
        count(name)


def count(name: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(_COUNT, [name])


@transaction.atomic
def record_floods() -> None:
    """Turn the counts into events: one for each account that was tried, and one for all other attempts."""
    for flood in LoginFlood.objects.select_for_update().order_by("name"):
        events.record("staff.login_flood", actor="system", name=flood.name or None, count=flood.count)
        flood.delete()


def password_key(name: str) -> str:
    return f"password:{fold(name)}"


def forgive(person: User) -> None:
    """Lift the throttle from an account. The limits of addresses stay."""
    for key in (password_key(person.username), f"mfa-auth-user-{person.pk}"):
        ratelimit.clear(None, app="allauth.account", action="login_failed", per="key", key=key)
