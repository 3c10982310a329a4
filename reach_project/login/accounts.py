"""Accounts. Each change is recorded in its own transaction, or raises `BadConfig`. None makes a superuser."""

import secrets
from collections.abc import Collection

from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import AnonymousUser, Group, User
from django.contrib.auth.password_validation import validate_password
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db import transaction

from audit import events
from reach_project.login import attempts
from reach_project.signin import access, connections
from registry.adapters.base import JSON, BadConfig
from registry.services import lock_policy
from registry.staff import GROUPS, Actor, fold


def generate_password() -> str:
    """About 80 bits, in characters that are hard to misread and safe in a shell."""
    return "-".join("".join(secrets.choice("abcdefghjkmnpqrstuvwxyz23456789") for _ in range(4)) for _ in range(4))


def lookup(name: str) -> User | None:
    """Names that look alike count as one name, as they do in the check of who may approve."""
    exact = User.objects.filter(username=name).first()
    return exact or next((person for person in User.objects.all() if fold(person.username) == fold(name)), None)


def find(name: str) -> User:
    if person := lookup(name):
        return person
    raise BadConfig(f"There is no user '{name}'. `reach user list` shows the users, and `reach user add` adds one.")


def is_from_provider(person: User | AnonymousUser) -> bool:
    return bool(SocialAccount.objects.filter(user_id=person.pk).exists())


def state(person: User) -> JSON:
    found = {"email": person.email, "groups": sorted(g.name for g in person.groups.all()), "active": person.is_active}
    if not is_from_provider(person) and (member_of := access.groups_of(person)):
        found["member_of"] = member_of
    return found


@transaction.atomic
def add(
    name: str,
    password: str,
    *,
    groups: Collection[str] = (),
    member_of: Collection[str] = (),
    email: str = "",
    by: Actor,
) -> User:
    """`groups` are the staff's, and `member_of` those that `sign_in` names. With only the latter, they are no staff."""
    lock_policy()
    if other := lookup(name):
        raise BadConfig(f"There is already a user '{other.username}'. Change it with `reach user set`.")
    person = User(username=name, email=email, is_staff=bool(groups or not member_of))
    _set_password(person, password)
    _save(person, groups, member_of, by)
    events.changed("user.created", actor=by, name=person.username, before=None, after=state(person))
    return person


@transaction.atomic
def change(
    name: str,
    *,
    groups: Collection[str] | None = None,
    member_of: Collection[str] | None = None,
    email: str | None = None,
    enable: bool = False,
    by: Actor,
) -> User:
    """`groups` and `member_of` each replace the person's own. What is None stays."""
    lock_policy()
    person = find(name)
    if (groups, member_of, email) != (None, None, None) and is_from_provider(person):
        raise BadConfig(f"The identity provider sets the groups and email of '{person.username}'. Change them there.")
    before = state(person)
    if email is not None:
        person.email = email
    person.is_active |= enable
    person.is_staff |= bool(groups)
    _save(person, groups, member_of, by)
    events.changed("user.changed", actor=by, name=person.username, before=before, after=state(person))
    return person


@transaction.atomic
def disable(name: str, *, by: Actor) -> User:
    lock_policy()
    person = find(name)
    if User.objects.filter(pk=person.pk, is_active=True).update(is_active=False):
        events.record("user.disabled", actor=by, name=person.username)
    _remove_factors(person, by)
    log_out(person, by=by)
    return person


@transaction.atomic
def reset(name: str, password: str, *, by: Actor) -> User:
    """A new password, no second factor, no login and no throttle. A disabled account stays disabled."""
    lock_policy()
    person = find(name)
    if is_from_provider(person):
        raise BadConfig(
            f"'{person.username}' logs in at the identity provider, and has no password here. "
            "To end their logins, use `reach user disable`."
        )
    _set_password(person, password)
    person.save(update_fields=["password"])
    log_out(person, by=by)
    attempts.forgive(person)
    events.record("user.password_reset", actor=by, name=person.username)
    _remove_factors(person, by)
    return person


def _set_password(person: User, password: str) -> None:
    try:
        validate_password(password, person)
    except ValidationError as error:
        raise BadConfig(" ".join(error.messages)) from None
    person.set_password(password)


def _save(person: User, groups: Collection[str] | None, member_of: Collection[str] | None, by: Actor) -> None:
    for group in member_of or ():
        if not (group.strip() and group.isprintable()):
            raise BadConfig("A group's name cannot be empty, or hold a control character.")
    for group in groups or ():
        if group not in GROUPS:
            raise BadConfig(
                f"There is no group '{group}'. The groups are: {', '.join(GROUPS)}. "
                "For a group that an agent's `sign_in` names, use --member-of."
            )
    try:
        person.full_clean()
    except ValidationError as error:
        raise BadConfig(" ".join(error.messages)) from None
    person.save()
    if groups is not None:
        person.groups.set([Group.objects.get_or_create(name=group)[0] for group in groups])
    if member_of is not None:
        connections.set_groups(person, member_of, by=by)


def _remove_factors(person: User, by: Actor) -> None:
    for factor in Authenticator.objects.filter(user=person).order_by("pk"):
        factor.delete()
        events.record("user.factor_removed", actor=by, name=person.username, factor=factor.type)


def log_out(person: User, *, by: Actor) -> None:
    """Ends their logins and their clients' connections, so that none comes back when the account is enabled again."""
    connections.disconnect(person.connections.all(), by=by, why="Its user was logged out.")
    theirs = [row.pk for row in Session.objects.all() if row.get_decoded().get(SESSION_KEY) == str(person.pk)]
    Session.objects.filter(pk__in=theirs).delete()
