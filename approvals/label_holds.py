"""Two signatures to let signed-in people confirm the calls that labels hold, where the approvers have decided them."""

from collections.abc import Sequence
from typing import Any

from django.contrib.auth.models import User
from django.utils.translation import gettext as _

from approvals.changes import Change
from approvals.models import Approval
from audit import events
from registry.adapters.base import JSON
from registry.models import Agent
from registry.staff import Actor


def _terms(agent: Agent) -> JSON | None:
    sign_in = agent.settings.sign_in
    if sign_in is None or sign_in.label_holds == "user":
        return None
    return {"agent": agent.name, "groups": sign_in.groups}


class LabelHolds(Change):
    kind = "label_holds"

    def current(self, approval: Approval) -> JSON | None:
        agent = Agent.objects.filter(pk=approval.subject_id).first()
        return _terms(agent) if agent else None

    def approval_of(self, agent: Agent) -> Approval | None:
        return self.waiting().filter(subject_id=str(agent.pk)).first()

    def wording(self, terms: JSON) -> tuple[str, str]:
        why = _("Lowering what a call needs takes two people in security.")
        return _("Own confirmation for the users of %s") % terms["agent"], why

    def shown(self, approval: Approval) -> dict[str, Any]:
        terms = approval.terms
        return {
            "terms": [(_("Agent"), terms["agent"]), (_("Groups"), ", ".join(terms["groups"]))],
            "warnings": [_("Approvers now decide what labels hold. These people would confirm such calls themselves.")],
        }

    def release(self, approval: Approval, approvers: Sequence[User]) -> None:
        agent = Agent.objects.get(pk=approval.subject_id)
        before = {"sign_in": dict(agent.stored_settings["sign_in"])}
        del agent.stored_settings["sign_in"]["label_holds"]
        agent.holds_need_approvers = False
        agent.save()
        after = {"sign_in": agent.stored_settings["sign_in"]}
        about: JSON = {"name": agent.name, "agent": agent.name, "signers": [person.username for person in approvers]}
        events.changed("agent.changed", actor=approvers[-1], before=before, after=after, **about)


LABEL_HOLDS = LabelHolds()


def follow(agent: Agent, by: Actor, *, asks: bool) -> None:
    """After an agent is saved. The caller holds the policy's lock."""
    terms = _terms(agent)
    if approval := LABEL_HOLDS.approval_of(agent):
        LABEL_HOLDS.restate(approval, terms, by=by)
    elif asks and terms:
        LABEL_HOLDS.ask(agent.pk, terms, by=by)
