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

# Entra ID gives a person another `sub` in each application, and the same `oid` in all.
NAME_CLAIMS = ("sub", "oid", "email", "preferred_username", "upn", "unique_name")

# Among an approval's aliases, these say what the user's JWT held.
VERIFIED, HAS_ADDRESS, HAS_OID = "verified", "has address", "has oid"


def one_each(people: Iterable[User]) -> list[User]:
    """One account for each human among these."""
    accounts, behind = list(people), humans()
    return list({behind[person.pk]: person for person in accounts}.values())


def aliases(claims: Mapping[str, Any]) -> list[str]:
    """Keyed digests of a verified user's other names, with markers for the kinds of name that the token had."""
    if not claims:
        return []
    names = [str(claims[claim]) for claim in NAME_CLAIMS if claims.get(claim)]
    found = [VERIFIED, *map(_alias, names)]
    if any("@" in name for name in names):
        found.append(HAS_ADDRESS)
    if claims.get("oid"):
        found.append(HAS_OID)
    return found


def _alias(name: object) -> str:
    return crypto.digest("approval.alias", fold(str(name)).encode())


def _conflict(approval: Approval, human: Human) -> str:
    """Why this human has an interest in the outcome, if they have."""
    if fold(approval.user) in human.names or any(_alias(name) in approval.aliases for name in human.names):
        return _("Someone other than the requester must approve this.")
    if approval.agent and staff.named("own_agent", approval.agent).filter(pk__in=human.accounts).exists():
        return _("You own this agent, so someone else must approve this.")
    return _doubt(approval, human)


def _doubt(approval: Approval, human: Human) -> str:
    """Why this human may be the requester though no name matches: only names of one kind can be compared."""
    provider = approval.agent.settings.identity_provider if approval.agent else None
    if not approval.aliases or (provider and provider.same_names):
        return ""
    if HAS_OID in approval.aliases and _has_oid(human):
        return ""
    if not _user_has_address(approval):
        return _(
            "The gateway cannot tell whether you are the requester, whose token has no email address and no oid that "
            "it can compare with yours. Have the identity provider add one. If its users are never staff, or have the "
            "same names here, security can set same_names for the agent's identity provider."
        )
    if not any("@" in name for name in human.names):
        return _(
            "The gateway cannot tell whether you are the requester, since your account has no email address. "
            "The identity provider can send one, or the operator can run: reach user set NAME --email ADDRESS"
        )
    return ""


def _has_oid(human: Human) -> bool:
    return User.objects.filter(pk__in=human.accounts, socialaccount__extra_data__has_oid=True).exists()


def _user_has_address(approval: Approval) -> bool:
    if HAS_ADDRESS in approval.aliases or "@" in approval.user:
        return True
    # Version 0.1.0 stored no kinds: only the subject, and the email address and login names if there were any.
    return VERIFIED not in approval.aliases and len(set(approval.aliases)) > 1


def decides(approval: Approval, person: User) -> bool:
    return subjects.of(approval).deciders(approval).filter(pk=person.pk).exists()


def obstacle(approval: Approval, person: User) -> str:
    """Why this person may not approve, or nothing."""
    if not decides(approval, person):
        return _("You are not one of those who decide this.")
    return _conflict(approval, humans()[person.pk])


def eligible(approval: Approval) -> list[User]:
    deciders, behind = list(subjects.of(approval).deciders(approval)), humans()
    return [person for person in deciders if not _conflict(approval, behind[person.pk])]


def shortfall(approval: Approval) -> str:
    """If too few people may approve it, a message that says so and how to fix that."""
    if (count := len(one_each(eligible(approval)))) >= approval.quorum:
        return ""
    group, connector = subjects.of(approval).group, approval.connector
    if group == staff.APPROVERS and connector and staff.named("approve_connector", connector).exists():
        fix = _("Name another approver on the connector %s.") % connector.name
    else:
        fix = _("Add someone with: reach user add NAME --group %s") % group
    behind, deciders = humans(), subjects.of(approval).deciders(approval)
    if any(_doubt(approval, behind[person.pk]) for person in deciders):
        fix = _(
            "Some cannot be told apart from the requester: their accounts and the user's token both need an email "
            "address, or an oid."
        )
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
