"""A grant's word that its destination is internal. It lifts the labels' hold, so two people sign it."""

from collections.abc import Sequence
from typing import Any

from django.contrib.auth.models import User
from django.utils.translation import gettext as _

from approvals import services
from approvals.changes import Change
from approvals.models import Approval
from audit import events
from permissions.models import Grant
from permissions.signing import spelt
from registry.adapters.base import JSON
from registry.staff import Actor


class Internal(Change):
    kind = "internal"

    def terms(self, grant: Grant) -> JSON | None:
        """What there is to sign, or None where it is in force for all the grant's tools."""
        if not grant.rules.internal:
            return None
        rows = grant.tools.filter(removed=False).values_list("name", "pk", "version__digest")
        tools = {name: [str(pk), digest] for name, pk, digest in rows}
        if all(grant.internal_for.get(pk) == digest for pk, digest in tools.values()):
            return None
        return {"role": grant.role.name, "rules": grant.stored_rules, "tools": tools}

    def current(self, approval: Approval) -> JSON | None:
        grant = Grant.objects.filter(pk=approval.subject_id).first()
        return self.terms(grant) if grant else None

    def approval_of(self, grant: Grant) -> Approval | None:
        return self.waiting().filter(subject_id=str(grant.pk)).first()

    def follow(self, grant: Grant, *, by: Actor) -> None:
        """After a grant is saved. The caller holds the policy's lock."""
        terms, approval = self.terms(grant), self.approval_of(grant)
        if terms and by == "operator":
            _put_in_force(grant, terms, actor=by)
            if approval:
                services.withdraw(approval.pk, by=by, why="The operator has put it in force.")
        elif approval:
            self.restate(approval, terms, by=by)
        elif terms:
            self.ask(grant.pk, terms, by=by)

    def wording(self, terms: JSON) -> tuple[str, str]:
        why = _("Letting an agent send private data after it has read outside text takes two people in security.")
        return _("Internal destination for %s") % terms["role"], why

    def shown(self, approval: Approval) -> dict[str, Any]:
        terms = approval.terms
        return {
            "terms": [
                (_("Role"), terms["role"]),
                (_("Destination"), ", ".join(terms["rules"]["internal"])),
                (_("Limits"), spelt(terms["rules"])),
            ],
            "lists": [(_("Labels no longer hold these tools, under this grant."), sorted(terms["tools"]))],
            "warnings": [_("Check that the limits allow only insiders, and that no other parameter adds a recipient.")],
        }

    def release(self, approval: Approval, approvers: Sequence[User]) -> None:
        grant, signers = Grant.objects.get(pk=approval.subject_id), [person.username for person in approvers]
        _put_in_force(grant, approval.terms, actor=approvers[-1], signers=signers, approval=str(approval.pk))


def _put_in_force(grant: Grant, terms: JSON, **event: Any) -> None:
    grant.internal_for = dict(terms["tools"].values())
    grant.save(update_fields=["internal_for"])
    events.record("grant.declared_internal", name=terms["role"], grant=grant.pk, tools=sorted(terms["tools"]), **event)


INTERNAL = Internal()
