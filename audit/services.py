"""What staff do with the log. Each verb checks, acts and leaves an event in one transaction."""

import secrets
from typing import Any

from django.contrib.auth.models import Permission
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from audit import chain, crypto, events, exactjson, originals
from audit.masking import DEFAULT
from audit.models import Event, FeedToken, Original


class RevealRefused(Exception):
    pass


def may_reveal(user: Any) -> bool:
    """The right must have been given. `has_perm` would say yes to any superuser."""
    given = Permission.objects.filter(content_type__app_label="audit", codename="reveal_event")
    return bool(user.is_active) and given.filter(Q(group__user=user) | Q(user=user)).exists()


def _related(event: Event) -> QuerySet[Event]:
    return Event.objects.filter(Q(call_id=event.call_id) if event.call_id else Q(pk=event.pk))


def originals_of(event: Event) -> QuerySet[Original]:
    return Original.objects.filter(kind__in=("params", "result"), event_id__in=_related(event)).order_by("event_id")


def damage_to_originals(event: Event) -> str:
    """Empty unless an original of the event's call was altered, or deleted outside retention."""
    bodies = chain.bodies(_related(event).values_list("pk", flat=True))
    if originals.faults(bodies, originals.cutoffs()):
        return _("An original value of this call was altered, or deleted outside retention. Run `reach audit verify`.")
    return ""


def reveal(event: Event, *, by: Any, reason: str) -> dict[str, Any]:
    """The original `params` and `result` of the event's call, as far as they are kept. Raises WrongKey too.

    A refusal is an event as well, so call this outside any transaction that the refusal would roll back.
    """
    same = {name: getattr(event, name) for name in ("call_id", "agent", "user", "tenant", "connector", "tool")}
    try:
        found = _decrypt_originals(event, by, reason)
    except (PermissionDenied, RevealRefused, crypto.WrongKey) as refusal:
        # The stated reason stays out: it may quote the originals, and cannot be masked without them.
        events.record("audit.reveal_refused", actor=by, why=str(refusal), **same)
        raise
    reason = DEFAULT.text(reason.strip(), found)
    events.record("audit.revealed", actor=by, reason=reason, revealed=sorted(found), **same)
    return found


@transaction.atomic
def _decrypt_originals(event: Event, by: Any, reason: str) -> dict[str, Any]:
    if not may_reveal(by):
        raise PermissionDenied("Only revealers may see original values.")
    if not reason.strip():
        raise RevealRefused("State why you need to see the original values.")
    found = {}
    for original in originals_of(event):
        kept_at = events.timestamp(Event.objects.get(pk=original.event_id).at)
        context = events.original_context(original.kind, event.call_id, kept_at)
        found[original.kind] = exactjson.loads(crypto.decrypt(bytes(original.blob), context))
    if not found:
        none = "No original values are kept for this event: there were none, or they have expired."
        raise RevealRefused(damage_to_originals(event) or none)
    return found


def token_digest(token: str) -> str:
    return crypto.digest("audit.feed", token.encode())


@transaction.atomic
def issue_token(name: str, *, by: Any) -> str:
    """A new SIEM token. Only its digest is stored."""
    token = f"reach_siem_{secrets.token_urlsafe(32)}"
    FeedToken.objects.create(name=name, digest=token_digest(token))
    events.record("siem_token.issued", actor=by, name=name)
    return token


@transaction.atomic
def revoke_token(token: FeedToken, *, by: Any) -> None:
    if FeedToken.objects.filter(pk=token.pk).delete()[0]:
        events.record("siem_token.revoked", actor=by, name=token.name)
