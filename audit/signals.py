"""Staff logins, failed logins and logouts."""

from typing import Any

from django.contrib.auth import get_user_model, user_logged_in, user_logged_out, user_login_failed
from django.dispatch import receiver
from django.http import HttpRequest

from audit import events


def _address(request: HttpRequest | None) -> str | None:
    return request.META.get("REMOTE_ADDR") if request else None


@receiver(user_logged_in)
def logged_in(request: HttpRequest | None, user: Any, **kwargs: Any) -> None:
    events.record("staff.logged_in", actor=user, address=_address(request))


@receiver(user_logged_out)
def logged_out(request: HttpRequest | None, user: Any, **kwargs: Any) -> None:
    if user is not None:
        events.record("staff.logged_out", actor=user, address=_address(request))


@receiver(user_login_failed)
def login_failed(credentials: dict[str, Any], request: HttpRequest | None = None, **kwargs: Any) -> None:
    # What was typed may be a password in the wrong box, so only the name of a real account is kept.
    typed = str(credentials.get("username", "")).replace("\0", "")
    account = get_user_model().objects.filter(username=typed).values_list("username", flat=True).first()
    events.record("staff.login_failed", actor="system", name=account, address=_address(request))
