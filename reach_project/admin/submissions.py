"""Handles the POST of a form under the policy lock, and only once.

The view reads its row, builds its form and saves while it holds the lock, so no change can come between the check for a
stale form and the save.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from django.conf import settings
from django.contrib import messages
from django.core.cache import cache
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from registry.models import Epoch
from registry.secrets import digest_of
from registry.services import lock_policy


@dataclass
class Submission:
    edits: bool  # Whether the form's fields show what is stored. Those of a form that adds show only defaults.
    repeated: bool  # It was saved before, and policy has changed since: the result may be gone.
    saved: bool = False
    target: str = ""  # Where a second click leads, if the first is answered with a page instead of a redirect.


_current: ContextVar[Submission] = ContextVar("submission")


def current() -> Submission:
    """Raises `LookupError` outside `handle`, so that no form can save without it."""
    return _current.get()


def handle(request: HttpRequest, view: Callable[[], HttpResponse], *, edits: bool) -> HttpResponse:
    if request.method != "POST" or "what_if" in request.POST:
        return view()
    key = _key(request)
    with transaction.atomic():
        lock_policy()
        earlier_target, epoch = cache.get(key, ("", None))
        if epoch == _epoch():
            return _already_saved(request, earlier_target)
        submission = Submission(edits, repeated=bool(earlier_target))
        outer = _current.set(submission)
        try:
            response = view()
        except Http404:
            if submission.repeated:  # The first one deleted the row.
                return _already_saved(request, earlier_target)
            raise
        finally:
            _current.reset(outer)
        target = response.get("Location", submission.target)
        if submission.saved and target:
            # The cache is a table, so this commits with the change. No form outlasts the login that opened it.
            cache.set(key, (target, _epoch()), settings.SESSION_COOKIE_AGE)
        return response


def _epoch() -> int:
    return Epoch.objects.get().value


def _already_saved(request: HttpRequest, target: str) -> HttpResponse:
    messages.success(request, _("This form was already saved. Sending it again changed nothing."))
    return redirect(target)


def _key(request: HttpRequest) -> str:
    """Each opening of a form has a random token among its fields, so only a repeat has the same key."""
    typed = {name: values for name, values in request.POST.lists() if name != "csrfmiddlewaretoken"}
    files = [[name, upload.name, upload.size] for name, upload in request.FILES.items()]  # type: ignore[union-attr]
    return "submission:" + digest_of([request.user.pk, request.get_full_path(), typed, files])
