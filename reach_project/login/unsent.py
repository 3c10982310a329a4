"""Keeps a decision that arrived after its login had ended, so that its page can offer it again.

Nothing is ever decided from what is kept: the person sends it again. A form takes part through its field `typed_by`.
An employee's pages have nothing to keep, so they only say that nothing was done.
"""

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect, QueryDict
from django.utils.deprecation import MiddlewareMixin
from django.utils.translation import gettext as _
from django.views import csrf

KEY = "login.unsent"
FIELDS = ("typed_by", "decision", "comment", "note", "choice", "ticked")
MOST_CHARACTERS = 30_000  # Anyone can post a form, logged in or not.
OWN_PAGES, CONSENT_PAGE = "/me/", "/oauth/authorize"


def take(request: HttpRequest) -> QueryDict:
    """What this person had typed on this page, once, with a message that it was not recorded. Otherwise empty."""
    path, typed = request.session.get(KEY, ("", ""))
    if path != request.path:
        return QueryDict()
    del request.session[KEY]
    form = QueryDict(typed)
    if form.get("typed_by") != str(request.user.pk):
        return QueryDict()
    text = _("Your login had ended, so nothing was decided. What you entered is kept. Check it, and send it again.")
    messages.warning(request, text)
    return form


def _is_decision(request: HttpRequest) -> bool:
    return request.method == "POST" and request.path.startswith("/admin/") and "typed_by" in request.POST


def _keep(request: HttpRequest) -> None:
    form = QueryDict(mutable=True)
    for name in FIELDS:
        form.setlist(name, request.POST.getlist(name))
    request.session[KEY] = request.path, form.urlencode()[:MOST_CHARACTERS]


class UnsentMiddleware(MiddlewareMixin):
    def process_response(self, request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
        if response.status_code != 302 or request.method != "POST" or request.user.is_authenticated:
            return response
        if _is_decision(request):
            _keep(request)
            messages.error(request, _("Your login has ended. Log in, and you can send your decision again."))
        elif request.path.startswith(OWN_PAGES):
            messages.error(request, _("Your login has ended, so nothing was done. Log in, and try again."))
        return response


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """A new login in another tab replaces the CSRF token. The browser's `Origin` proves that the form was ours."""
    is_ours = request.headers.get("Origin") in settings.CSRF_TRUSTED_ORIGINS
    if is_ours and _is_decision(request):
        _keep(request)
        return HttpResponseRedirect(request.get_full_path())
    if is_ours and request.path.startswith((OWN_PAGES, CONSENT_PAGE)):
        messages.error(request, _("That page was older than your login, so nothing was done. Try again."))
        return HttpResponseRedirect(request.get_full_path())
    return csrf.csrf_failure(request, reason)
