"""The SIEM feed. It serves sealed events, whose `seq` is gapless and final, so a cursor neither skips nor repeats."""

from itertools import takewhile

from django import forms
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from audit import chain, services
from audit.models import FeedToken


class _Page(forms.Form):
    after = forms.IntegerField(required=False, min_value=0)
    limit = forms.IntegerField(required=False, min_value=1, max_value=1000)


@require_GET
@never_cache
def feed(request: HttpRequest) -> HttpResponse:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    known = FeedToken.objects.filter(digest=services.token_digest(token.strip()))
    if scheme.lower() != "bearer" or not known.update(last_used_at=timezone.now()):
        refusal = _error(401, "unauthenticated", "Send a SIEM token as `Authorization: Bearer TOKEN`.")
        refusal["WWW-Authenticate"] = "Bearer"
        return refusal
    if unknown := sorted(set(request.GET) - set(_Page.base_fields)):
        return _error(400, "invalid_request", f"Unknown parameter `{unknown[0]}`. The feed takes `after` and `limit`.")
    page = _Page(request.GET)
    if not page.is_valid():
        return _error(400, "invalid_request", " ".join(f"{name}: {found[0]}" for name, found in page.errors.items()))

    try:
        chain.check_end()
        archived = chain.signed_start(chain.trusted_keys()).archived
    except chain.Damaged as exc:
        return _error(409, "log_damaged", str(exc))
    except OSError:
        return _error(503, "unavailable", "The checkpoint file cannot be read, so the log cannot be checked.")
    after, head = page.cleaned_data["after"], chain.head()
    if after is None:
        after = archived
    if after > head:
        return _error(409, "cursor_ahead", f"The log ends at event {head}. Was the database restored, or cut off?")
    wanted = range(after + 1, min(head, after + (page.cleaned_data["limit"] or 500)) + 1)
    proven = chain.proven(wanted.start, wanted.stop - 1)
    # Check the archive again after reading, since retention may have dropped some of these events meanwhile.
    if after < (archived := chain.start().archived):
        return _error(410, "archived", f"Events up to {archived} are in the archive. Go on with after={archived}.")
    served = list(takewhile(proven.__contains__, wanted))
    if wanted and not served:
        last = min(proven, default=wanted.stop) - 1
        message = f"Events {after + 1} to {last} are missing or altered. To go on without them, pass after={last}."
        return _error(409, "log_damaged", message)
    lines, until = b",".join(proven[seq] for seq in served), after + len(served)
    more = b"true" if until < head else b"false"
    return HttpResponse(b'{"results":[%b],"next":%d,"more":%b}' % (lines, until, more), content_type="application/json")


def _error(status: int, code: str, message: str) -> HttpResponse:
    return JsonResponse({"error": {"code": code, "message": message}}, status=status)
