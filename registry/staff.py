"""Who the staff are: four groups, and the people named on one connector or agent."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, cast

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import CharField, QuerySet
from django.db.models.functions import Cast
from guardian.shortcuts import assign_perm, get_objects_for_user, get_users_with_perms, remove_perm
from guardian.utils import get_user_obj_perms_model

from audit import events
from registry.adapters.base import BadConfig
from registry.models import Agent, Connector

SECURITY, APPROVERS, AUDITORS, REVEALERS = GROUPS = ("security", "approvers", "auditors", "revealers")

Actor = User | str
Duty = Literal["own_connector", "approve_connector", "own_agent"]


def fold(name: str) -> str:
    """A name without what the eye cannot tell apart: case, width, spaces around it and invisible characters."""
    visible = "".join(char for char in unicodedata.normalize("NFKC", name) if unicodedata.category(char) != "Cf")
    return visible.casefold().strip()


@dataclass(frozen=True)
class Human:
    accounts: frozenset[int]
    names: frozenset[str]


def humans() -> dict[int, Human]:
    """Who is behind each account. Accounts that share any name, directly or through a third, are one human.

    A name is a username or an email address, or the subject or any name that the identity provider has given.
    """
    by_account: dict[int, Human] = {}
    by_name: dict[str, Human] = {}
    for pk, *own, given in User.objects.values_list("pk", "username", "email", "socialaccount__extra_data__names"):
        names = {fold(name) for name in (*own, *(given or ()))} - {""}
        same = {by_name[name] for name in names if name in by_name}
        accounts = frozenset({pk}.union(*(other.accounts for other in same)))
        human = Human(accounts, frozenset(names.union(*(other.names for other in same))))
        by_account |= dict.fromkeys(human.accounts, human)
        by_name |= dict.fromkeys(human.names, human)
    return by_account


def members(group: str) -> QuerySet[User]:
    """Active members of a group. Being a superuser makes nobody a member."""
    return User.objects.filter(is_active=True, groups__name=group)


def named(duty: Duty, on: Connector | Agent) -> QuerySet[User]:
    """The people named for a duty, disabled accounts included."""
    return cast(QuerySet[User], get_users_with_perms(on, only_with_perms_in=[duty], with_group_users=False))


def responsible_for(connector_name: str) -> list[User]:
    """The connector's owners, or security where it has none or is gone."""
    connector = Connector.objects.filter(name=connector_name).first()
    owners = list(named("own_connector", connector).filter(is_active=True)) if connector else []
    return owners or list(members(SECURITY))


def named_on(duty: Duty, person: User) -> QuerySet[Any]:
    """The connectors or agents on which a person is named. Neither a group nor being a superuser names anyone."""
    model = Agent if duty == "own_agent" else Connector
    return get_objects_for_user(person, duty, model, use_groups=False, with_superuser=False, accept_global_perms=False)


def connectors_with_approvers() -> QuerySet[Connector]:
    """Guardian's shortcuts answer for one person or one row, so this reads its table in one subquery instead."""
    named = get_user_obj_perms_model()._default_manager.filter(permission__codename="approve_connector")
    return Connector.objects.alias(key=Cast("pk", CharField())).filter(key__in=named.values("object_pk"))


@transaction.atomic
def name(duty: Duty, on: Connector | Agent, people: Iterable[User], *, by: Actor) -> None:
    """Give a duty to exactly these people. Raises `BadConfig` if that would raise the rights of `by`."""
    before, after = set(named(duty, on)), set(people)
    own = set(User.objects.filter(pk__in=humans()[by.pk].accounts)) if isinstance(by, User) else set()
    if own & (after - before):
        raise BadConfig("You cannot name yourself. Ask someone else in security.")
    if duty == "own_agent" and own & (before - after):
        raise BadConfig("You cannot leave an agent's owners yourself, since you could then approve its calls.")
    if duty == "approve_connector" and before and not after and not own & before and own & set(members(APPROVERS)):
        raise BadConfig("You cannot remove the last approver, since your group would then decide these calls.")
    for person in before - after:
        remove_perm(duty, person, on)
    for person in after - before:
        assign_perm(duty, person, on)
    events.changed(
        f"{on._meta.model_name}.changed",
        actor=by,
        name=on.name,
        before={duty: sorted(person.username for person in before)},
        after={duty: sorted(person.username for person in after)},
    )
