"""Which agents a person may sign in to."""

from collections.abc import Collection

from django.contrib.auth.models import User
from django.db.models import QuerySet

from reach_project.signin.models import Member
from registry.models import Agent


def _with_sign_in() -> QuerySet[Agent]:
    return Agent.objects.filter(stored_settings__has_key="sign_in")


def is_on() -> bool:
    return _with_sign_in().exists()


def groups_of(person: User) -> list[str]:
    return Member.objects.filter(user=person).values_list("groups", flat=True).first() or []


def admits(agent: Agent, groups: Collection[str]) -> bool:
    sign_in = agent.settings.sign_in
    return sign_in is not None and sign_in.admits(groups)


def agents_of_groups(groups: Collection[str]) -> list[Agent]:
    return [agent for agent in _with_sign_in().filter(suspended=False).order_by("name") if admits(agent, groups)]


def agents_for(person: User) -> list[Agent]:
    return agents_of_groups(groups_of(person)) if person.is_active else []
