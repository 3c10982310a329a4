"""Who may decide an approval. Being a superuser changes nothing here."""

import unicodedata

from django.contrib.auth.models import User
from django.utils.translation import gettext as _

from approvals import subjects
from approvals.models import Approval
from registry import staff


def fold(name: str) -> str:
    """A name without what the eye cannot tell apart: case, width, spaces around it and invisible characters."""
    visible = "".join(char for char in unicodedata.normalize("NFKC", name) if unicodedata.category(char) != "Cf")
    return visible.casefold().strip()


def identities(person: User) -> set[str]:
    return {fold(name) for name in (person.username, person.email) if name}


def conflict(approval: Approval, person: User) -> str:
    """Why this person has an interest in the outcome, if they have."""
    if approval.user and fold(approval.user) in identities(person):
        return _("Someone other than the requester must approve this.")
    if approval.agent and staff.named("own_agent", approval.agent).filter(pk=person.pk).exists():
        return _("You own this agent, so someone else must approve this.")
    return ""


def decides(approval: Approval, person: User) -> bool:
    return subjects.of(approval).deciders(approval).filter(pk=person.pk).exists()


def obstacle(approval: Approval, person: User) -> str:
    """Why this person may not approve, or nothing."""
    if not decides(approval, person):
        return _("You are not one of those who decide this.")
    return conflict(approval, person)


def eligible(approval: Approval) -> list[User]:
    return [person for person in subjects.of(approval).deciders(approval) if not conflict(approval, person)]
