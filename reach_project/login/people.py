"""Accounts of people who log in at the identity provider. They are found by issuer and subject, never by name."""

import re
import unicodedata
from collections.abc import Mapping
from itertools import chain, count
from typing import Any, cast

from allauth.socialaccount.models import SocialAccount
from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction
from django.utils import timezone

from approvals.eligibility import NAME_CLAIMS
from audit import events
from permissions.claims import omitted
from reach_project.login import accounts
from reach_project.login.config import Oidc
from reach_project.signin import access, connections
from registry.services import lock_policy

ACTOR = "identity-provider"
DISABLED, NO_GROUP, GROUPS_OMITTED = "disabled", "no group", "groups omitted (_claim_names)"


class NotAdmitted(Exception):
    def __init__(self, why: str, name: str) -> None:
        self.why, self.name = why, name


def admit(provider: Oidc, claims: Mapping[str, Any]) -> SocialAccount:
    """Make the account match the claims, or raise `NotAdmitted`. Groups that were taken away are gone either way."""
    member_of = groups_in(claims, provider.group_claim)
    groups = provider.grants(member_of)
    with transaction.atomic():
        lock_policy()
        welcome = bool(groups or access.agents_of_groups(member_of))
        link = SocialAccount.objects.filter(provider=provider.issuer, uid=claims["sub"]).select_related("user").first()
        if link and not link.user.is_active:
            raise NotAdmitted(DISABLED, link.user.username)
        if provider.group_claim in omitted(claims):  # Their groups are unknown, so the account stays as it is.
            raise NotAdmitted(GROUPS_OMITTED, link.user.username if link else "")
        if link is None and not welcome:
            raise NotAdmitted(NO_GROUP, "")
        before = accounts.state(link.user) if link else None
        link = link or _create(provider, claims)
        person = link.user
        _follow(link, claims, groups)
        connections.set_groups(person, member_of, checked_at=timezone.now(), by=ACTOR)
        kind = "user.changed" if before else "user.created"
        events.changed(
            kind, actor=ACTOR, name=person.username, before=before, after=accounts.state(person), subject=link.uid
        )
        if welcome:
            return link
        accounts.log_out(person, by=ACTOR)
    raise NotAdmitted(NO_GROUP, person.username)


def find_or_add(provider: Oidc, claims: Mapping[str, Any]) -> User:
    """For an assertion, which may say less than a login does. So it makes nobody staff, and changes no account."""
    link = SocialAccount.objects.filter(provider=provider.issuer, uid=claims["sub"]).first()
    if link is None:
        link = _create(provider, claims)
        _follow(link, claims, set())
        after = accounts.state(link.user)
        events.changed("user.created", actor=ACTOR, name=link.user.username, before=None, after=after, subject=link.uid)
    return cast(User, link.user)


def is_subject(value: object) -> bool:
    return isinstance(value, str) and value.isprintable() and 0 < len(value) <= 191


def groups_in(claims: Mapping[str, Any], claim: str) -> list[str]:
    """The claim's name may hold dots itself, as a URL does, or be a path such as `realm_access.roles`."""
    found: Any = claims
    for step in [claim] if claim in claims else claim.split("."):
        found = found.get(step) if isinstance(found, Mapping) else None
    listed = found if isinstance(found, list) else [found]
    return [group for group in listed if isinstance(group, str) and "\0" not in group]


def _text(claims: Mapping[str, Any], claim: str) -> str:
    value = claims.get(claim)
    return value.replace("\0", "") if isinstance(value, str) else ""


def _create(provider: Oidc, claims: Mapping[str, Any]) -> SocialAccount:
    """Events name people by username, so one that is taken gets a suffix, and none changes later."""
    wanted = _text(claims, "preferred_username") or _mailbox(claims) or claims["sub"]
    wanted = re.sub(r"[^\w.@+-]", "_", unicodedata.normalize("NFKC", wanted))[:120]
    numbered = (f"{wanted}+sso{number}" for number in count(2))
    names = chain([wanted, f"{wanted}+sso"], numbered)
    person = User.objects.create_user(next(name for name in names if not accounts.lookup(name)))
    return SocialAccount(user=person, provider=provider.issuer, uid=claims["sub"])


def _follow(link: SocialAccount, claims: Mapping[str, Any], groups: set[str]) -> None:
    # Earlier names stay, or renaming oneself at the provider would be a way to approve one's own call.
    names = {*link.extra_data.get("names", ()), *(_text(claims, claim) for claim in NAME_CLAIMS)}
    link.extra_data = {"names": sorted(names - {""}), "has_oid": bool(_text(claims, "oid"))}
    link.save()
    link.user.email, link.user.is_staff = _mailbox(claims), bool(groups)
    link.user.save(update_fields=["email", "is_staff"])
    link.user.groups.set(Group.objects.filter(name__in=groups))


def _mailbox(claims: Mapping[str, Any]) -> str:
    """It gets notifications and may name the account, so it is none that the provider says it has not checked."""
    email = _text(claims, "email")
    try:
        validate_email(email)
    except ValidationError:
        return ""
    return "" if len(email) > 254 or claims.get("email_verified") in (False, "false") else email
