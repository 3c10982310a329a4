"""Who may decide an approval. Being a superuser changes nothing here."""

from collections.abc import Iterable, Mapping
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Exists, Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals import subjects
from approvals.models import Approval, State
from audit import crypto
from registry import staff
from registry.staff import Human, fold, humans

NAME_CLAIMS = ("sub", "email", "preferred_username", "upn")


def identities(person: User) -> frozenset[str]:
    """Every name that this person goes by, in any of their accounts."""
    return humans()[person.pk].names


def one_each(people: Iterable[User]) -> list[User]:
    """One account for each human among these."""
    accounts, behind = list(people), humans()
    return list({behind[person.pk]: person for person in accounts}.values())


def aliases(claims: Mapping[str, Any]) -> list[str]:
    """The other names that a verified user goes by, in a form that can only be compared."""
    return [_alias(claims[claim]) for claim in NAME_CLAIMS if claims.get(claim)]


def _alias(name: object) -> str:
    return crypto.digest("approval.alias", fold(str(name)).encode())


def conflict(approval: Approval, person: User) -> str:
    """Why this person has an interest in the outcome, if they have."""
    return _conflict(approval, humans()[person.pk])


def _conflict(approval: Approval, human: Human) -> str:
    if fold(approval.user) in human.names or any(_alias(name) in approval.aliases for name in human.names):
        return _("Someone other than the requester must approve this.")
    if approval.agent and staff.named("own_agent", approval.agent).filter(pk__in=human.accounts).exists():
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
    deciders, behind = list(subjects.of(approval).deciders(approval)), humans()
    return [person for person in deciders if not _conflict(approval, behind[person.pk])]


def shortfall(approval: Approval) -> str:
    """Where too few people may approve it: that, and the fix."""
    if (count := len(one_each(eligible(approval)))) >= approval.quorum:
        return ""
    group, connector = subjects.of(approval).group, approval.connector
    if group == staff.APPROVERS and connector and staff.named("approve_connector", connector).exists():
        fix = _("Name another approver on the connector %s.") % connector.name
    else:
        fix = _("Add someone with: reach user add NAME --group %s") % group
    lack = _("Too few people may approve this: it needs %(quorum)d, and %(count)d may.")
    return f"{lack % {'quorum': approval.quorum, 'count': count}} {fix}"


def _decided_by(person: User) -> Q:
    found = Q(pk__in=[])
    for subject in subjects.SUBJECTS.values():
        found |= Q(kind=subject.kind) & subject.decided_by(person)
    return found


def decided_by(person: User) -> QuerySet[Approval]:
    """The approvals whose values this person sees."""
    return Approval.objects.filter(_decided_by(person))


def visible_to(person: User) -> QuerySet[Approval]:
    """Those that the person decides. Security and auditors also learn of the others."""
    oversees = User.objects.filter(pk=person.pk, groups__name__in=[staff.SECURITY, staff.AUDITORS])
    return Approval.objects.filter(_decided_by(person) | Exists(oversees))


def waiting_for(person: User) -> QuerySet[Approval]:
    waiting = decided_by(person).filter(state=State.OPEN, expires_at__gt=timezone.now())
    return waiting.exclude(signatures__staff__in=humans()[person.pk].accounts)
