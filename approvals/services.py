"""An approval changes state only here, after its row is locked. Lock an approval before its subject, never after."""

from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Count, F, Q
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals import eligibility, notifications, subjects
from approvals.models import Approval, Signature, State
from audit import events
from audit.masking import DEFAULT
from registry import staff
from registry.staff import Actor

MAX_COMMENT = 2000


class ApprovalRefused(Exception):
    """Nothing was decided. The message is for the person who tried."""


def url_of(approval_id: UUID | str) -> str:
    return f"{settings.REACH_PUBLIC_URL}/admin/approvals/approval/{approval_id}/change/"


def ask(kind: str, subject_id: str, digest: str, *, wait: timedelta, **fields: Any) -> Approval:
    """Put a subject in the queue, in the transaction that makes it wait."""
    expires_at = timezone.now() + wait
    return Approval.objects.create(kind=kind, subject_id=subject_id, digest=digest, expires_at=expires_at, **fields)


def approve(
    approval_id: UUID | str, *, by: User, digest: str, comment: str = "", form: Mapping[str, Any] | None = None
) -> Approval:
    """Sign what `digest` covers, which is what the person was shown. The last signature releases the subject."""
    with transaction.atomic():
        for kind in Approval.objects.filter(pk=approval_id).values_list("kind", flat=True):
            subjects.SUBJECTS[kind].lock()
        approval = _lock_open(approval_id, comment)
        if not (obstacle := eligibility.obstacle(approval, by) or subjects.of(approval).recheck(approval)):
            return _approve(approval, by, digest, comment, form or {})
    raise ApprovalRefused(obstacle)


def _approve(approval: Approval, by: User, digest: str, comment: str, form: Mapping[str, Any]) -> Approval:
    if digest != approval.digest:
        raise ApprovalRefused(_("This is not what you were shown. Open it again."))
    if approval.signatures.filter(staff=by).exists():
        _release_if_met(approval)  # Their signature may count again, after they lost the right to sign for a while.
        if approval.state == State.APPROVED:
            return approval
        raise ApprovalRefused(_("You have approved this already. It waits for someone else."))
    # A signature that no longer counts is no reason to refuse the same human under an account that may sign.
    twins = approval.signatures.filter(staff__in=staff.humans()[by.pk].accounts).select_related("staff")
    if twin := next((each.staff for each in twins if eligibility.decides(approval, each.staff)), None):
        raise ApprovalRefused(_("You have approved this already, as %s. It waits for someone else.") % twin.username)
    subjects.of(approval).take(approval, form, by, comment)
    _sign(approval, by, comment, approves=True)
    _release_if_met(approval)
    return approval


def counted(approval: Approval) -> list[User]:
    """Whose approvals count now. One counts only while its signer still may sign, so a revocation holds at once."""
    signers = [signature.staff for signature in approval.signatures.filter(approves=True).select_related("staff")]
    return eligibility.one_each(person for person in signers if not eligibility.obstacle(approval, person))


def _release_if_met(approval: Approval) -> None:
    approvers = counted(approval)
    if len(approvers) >= approval.quorum:
        settle(approval, State.APPROVED)
        subjects.of(approval).release(approval, approvers)


def release_due() -> None:
    """Release what has met its quorum with no new signature, because a signer has got their right back."""
    waiting = Approval.objects.filter(state=State.OPEN, expires_at__gt=timezone.now(), quorum__gt=0)
    for found in waiting.alias(signed=Count("signatures")).filter(signed__gte=F("quorum")):
        if len(counted(found)) < found.quorum:
            continue
        with transaction.atomic():
            subject = subjects.of(found)
            subject.lock()
            approval = waiting.select_for_update(skip_locked=True).filter(pk=found.pk).first()
            if approval and not subject.recheck(approval):
                _release_if_met(approval)


def void(approval: Approval, signers: Collection[int], *, why: str) -> None:
    """Take these people's signatures off for good, so that they are asked again. The caller holds its lock."""
    for signature in approval.signatures.filter(staff__in=signers).select_related("staff"):
        record("approval.signature_voided", approval, by="system", signer=events.actor_of(signature.staff), why=why)
        signature.delete()


@transaction.atomic
def reject(approval_id: UUID | str, *, by: User, comment: str = "") -> Approval:
    """One rejection ends it, whatever the quorum. A conflict of interest does not bar a person from saying no."""
    approval = _lock_open(approval_id, comment)
    if not eligibility.decides(approval, by):
        raise ApprovalRefused(eligibility.obstacle(approval, by))
    _sign(approval, by, comment, approves=False)
    settle(approval, State.REJECTED)
    subjects.of(approval).close(approval, by, comment)
    return approval


@transaction.atomic
def withdraw(approval_id: UUID | str, *, by: Actor, why: str) -> bool:
    """Take it out of the queue. False where it is no longer there."""
    approval = Approval.objects.select_for_update().filter(pk=approval_id, state=State.OPEN).first()
    if approval:
        settle(approval, State.WITHDRAWN)
        subjects.of(approval).close(approval, by, why)
    return approval is not None


def uncover(approval: Approval, *, by: User) -> list[tuple[str, Any]]:
    """Show a decider the values that only look like secrets, so that an agent cannot hide one by that look."""
    if not (approval.is_open and eligibility.decides(approval, by)):
        raise ApprovalRefused(_("Only those who decide this may see that, and only while it waits."))
    record("approval.uncovered", approval, by=by)
    return subjects.of(approval).uncover(approval)


def expire_due() -> None:
    due = Approval.objects.filter(state=State.OPEN, expires_at__lte=timezone.now())
    for approval_id in list(due.values_list("pk", flat=True)):
        with transaction.atomic():
            if approval := due.select_for_update(skip_locked=True).filter(pk=approval_id).first():
                settle(approval, State.EXPIRED)
                subjects.of(approval).close(approval, "system", "")


def announce_due(most: int = 100) -> None:
    """Tell people of new approvals, and remind them when a quarter of the wait is left."""
    now = timezone.now()
    late = Q(reminded=False, expires_at__lte=now + (F("expires_at") - F("created_at")) / 4)
    due = Approval.objects.filter(Q(announced=False) | late, state=State.OPEN, expires_at__gt=now)
    for approval_id in list(due.order_by("expires_at").values_list("pk", flat=True)[:most]):
        with transaction.atomic():
            if approval := due.select_for_update(skip_locked=True).filter(pk=approval_id).first():
                _announce(approval)


def _announce(approval: Approval) -> None:
    title, url = subjects.of(approval).headline(approval), url_of(approval.pk)
    eligible, signed = eligibility.eligible(approval), set(approval.signatures.values_list("staff", flat=True))
    people = [person for person in eligible if person.pk not in signed]
    if approval.announced:
        notifications.notify(people, _("Expires soon: %s") % title, url, key=f"expiring:{approval.pk}")
    else:
        notifications.notify(people, title, url, key=f"held:{approval.pk}")
        if len(eligibility.one_each(eligible)) < approval.quorum:
            stuck = _("Too few people may approve: %s") % title
            notifications.notify(staff.members(staff.SECURITY), stuck, url, key=f"stuck:{approval.pk}")
    Approval.objects.filter(pk=approval.pk).update(announced=True, reminded=approval.announced)


def _lock_open(approval_id: UUID | str, comment: str) -> Approval:
    if len(comment) > MAX_COMMENT or "\x00" in comment:
        raise ApprovalRefused(_("A comment is plain text of at most %d characters.") % MAX_COMMENT)
    approval = Approval.objects.select_for_update().filter(pk=approval_id).first()
    if approval is None or not approval.is_open:
        raise ApprovalRefused(_("This is no longer waiting for a decision."))
    return approval


def _sign(approval: Approval, by: User, comment: str, *, approves: bool) -> None:
    signature = Signature.objects.create(approval=approval, staff=by, approves=approves, comment=DEFAULT.text(comment))
    kind = "approval.approved" if approves else "approval.rejected"
    record(kind, approval, by=by, digest=approval.digest, comment=signature.comment or None)


def record(kind: str, approval: Approval, *, by: Actor, **details: Any) -> None:
    about = subjects.of(approval).event_fields(approval) | {"approval": str(approval.id)}
    events.record(kind, actor=by, **about | details)


def settle(approval: Approval, state: State) -> None:
    """Close the approval and retract its notifications. The caller holds its lock."""
    approval.state, approval.closed_at = state, timezone.now()
    approval.save(update_fields=["state", "closed_at"])
    notifications.retract(*(f"{news}:{approval.pk}" for news in ("held", "expiring", "stuck")))
