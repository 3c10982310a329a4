"""Who the staff are: four groups, and the people named on one connector or agent."""

from collections.abc import Iterable
from typing import Literal

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from guardian.shortcuts import assign_perm, get_users_with_perms, remove_perm

from audit import events
from registry.adapters.base import BadConfig
from registry.models import Agent, Connector

SECURITY, APPROVERS, AUDITORS, REVEALERS = GROUPS = ("security", "approvers", "auditors", "revealers")

Actor = User | str
Duty = Literal["own_connector", "approve_connector", "own_agent"]


def members(group: str) -> QuerySet[User]:
    """Active members of a group. Being a superuser makes nobody a member."""
    return User.objects.filter(is_active=True, groups__name=group)


def named(duty: Duty, on: Connector | Agent) -> QuerySet[User]:
    """The people named for a duty, disabled accounts included."""
    people: QuerySet[User] = get_users_with_perms(on, only_with_perms_in=[duty], with_group_users=False)
    return people


@transaction.atomic
def name(duty: Duty, on: Connector | Agent, people: Iterable[User], *, by: Actor) -> None:
    """Give a duty to exactly these people. Raises `BadConfig` if that would raise the rights of `by`."""
    before, after = set(named(duty, on)), set(people)
    if by in after - before:
        raise BadConfig("You cannot name yourself. Ask someone else in security.")
    if duty == "own_agent" and by in before - after:
        raise BadConfig("You cannot leave an agent's owners yourself, since you could then approve its calls.")
    if duty == "approve_connector" and before and not after and by not in before and by in members(APPROVERS):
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
