"""Staff logins and logouts. Failed logins are recorded where they are throttled."""

from typing import Any

from django.contrib.auth import user_logged_in, user_logged_out
from django.dispatch import receiver
from django.http import HttpRequest

from audit import events

METHOD = "login_method"  # The attribute of a request that names its last proof, such as `totp`.
_LONGEST_ADDRESS = 45


def address_of(request: HttpRequest | None) -> str | None:
    return (request.META.get("REMOTE_ADDR", "")[:_LONGEST_ADDRESS] or None) if request else None


@receiver(user_logged_in)
def logged_in(request: HttpRequest | None, user: Any, **kwargs: Any) -> None:
    events.record("staff.logged_in", actor=user, address=address_of(request), method=getattr(request, METHOD, None))


@receiver(user_logged_out)
def logged_out(request: HttpRequest | None, user: Any, **kwargs: Any) -> None:
    if user is not None:
        events.record("staff.logged_out", actor=user, address=address_of(request))
