"""A change to policy, as a subject of the queue. Its approval holds the terms, and its digest covers all of them."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, ClassVar

from django.db.models import QuerySet
from django.utils import timezone, translation
from django.utils.translation import gettext as _

from approvals import services
from approvals.models import Approval, State
from approvals.subjects import Subject, Values
from registry import staff
from registry.adapters.base import JSON
from registry.secrets import digest_of
from registry.services import lock_policy
from registry.staff import Actor

WAIT = timedelta(days=7)


class Change(Subject):
    group = staff.SECURITY
    template = "admin/approvals/change.html"
    quorum: ClassVar[int] = 2

    @abstractmethod
    def current(self, approval: Approval) -> JSON | None:
        """The terms as they would be now, or None where nothing is left to sign."""

    @abstractmethod
    def wording(self, terms: JSON) -> tuple[str, str]:
        """The title, and why it waits."""

    @abstractmethod
    def shown(self, approval: Approval) -> dict[str, Any]:
        """For the page: `terms` as (label, text), `lists` as (title, lines), `warnings` and `words`."""

    def _stored_wording(self, terms: JSON) -> tuple[str, str]:
        with translation.override(None):  # Stored in English, whatever language the asker uses.
            return self.wording(terms)

    def waiting(self) -> QuerySet[Approval]:
        return Approval.objects.filter(kind=self.kind, state=State.OPEN, expires_at__gt=timezone.now())

    def ask(self, subject_id: object, terms: JSON, *, by: Actor, **fields: Any) -> Approval:
        """Put the change in the queue. The caller holds the policy's lock."""
        title, why = self._stored_wording(terms)
        fields |= {"title": title, "why": why, "terms": terms, "quorum": self.quorum}
        approval = services.ask(self.kind, str(subject_id), digest_of(terms), wait=WAIT, **fields)
        services.record("approval.asked", approval, by=by)
        return approval

    def restate(self, approval: Approval, terms: JSON | None, *, by: Actor) -> Approval | None:
        """Change an approval's terms. One that has a signature is withdrawn and asked anew, so none carries over."""
        if terms == approval.terms:
            return approval
        if not Approval.objects.select_for_update().filter(pk=approval.pk, state=State.OPEN):
            return None
        if terms and not approval.signatures.exists():
            approval.terms, approval.digest = terms, digest_of(terms)
            approval.title, approval.why = self._stored_wording(terms)
            approval.save(update_fields=["terms", "digest", "title", "why"])
            return approval
        services.withdraw(approval.pk, by=by, why="What it asked for has changed.")
        return self.ask(approval.subject_id, terms, by=by) if terms else None

    def lock(self) -> None:
        lock_policy()

    def recheck(self, approval: Approval) -> str:
        if (terms := self.current(approval)) == approval.terms:
            return ""
        if self.restate(approval, terms, by="system") is None:
            return _("Nothing is left to sign here.")
        return _("What this covers has changed, so nothing was signed. It is in the queue as it now is.")

    def values(self, approvals: Sequence[Approval]) -> Iterator[tuple[Approval, Values]]:
        for approval in approvals:
            glance = {key: approval.terms[key] for key in ("reason",) if key in approval.terms}
            yield approval, Values(glance, complete=False)

    def page(self, approval: Approval, *, decides: bool) -> dict[str, Any]:
        if approval.is_open:
            return {"outdated": self.current(approval) != approval.terms, **self.shown(approval)}
        return {"successor": self.waiting().filter(subject_id=approval.subject_id).first(), **self.shown(approval)}

    def close(self, approval: Approval, by: Actor, comment: str) -> None:
        if approval.state != State.REJECTED:  # A rejection has its event already.
            services.record(f"approval.{approval.state}", approval, by=by)
