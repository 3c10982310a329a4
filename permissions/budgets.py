"""Budgets for each user or tenant, on agents whose sessions never have one. Such a grant gives that agent nothing."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import QuerySet

from permissions.models import Grant
from registry.adapters.base import BadConfig
from registry.models import Agent


@dataclass(frozen=True)
class Ownerless:
    grant: Grant
    agent: Agent
    per: str

    def __str__(self) -> str:
        return (
            f"A budget of the role {self.grant.role} is for each {self.per}, and the agent {self.agent} has no "
            f"{self.per}, so that grant allows it nothing. Give the agent {self.per}s, or count the budget per agent."
        )


def ownerless(grants: QuerySet[Grant], agent: Agent | None = None) -> list[Ownerless]:
    """Among these grants: for this agent, or else for every agent that has them."""
    counted = grants.filter(stored_rules__budget__per__in=["user", "tenant"]).prefetch_related("role__agents")
    return among((grant, each) for grant in counted for each in grant.role.agents.all() if agent in (None, each))


def among(held: Iterable[tuple[Grant, Agent]]) -> list[Ownerless]:
    """`ownerless` with no database, for pairs of a grant and an agent that has it."""
    found = []
    for grant, agent in held:
        per = grant.stored_rules.get("budget", {}).get("per")
        if per in ("user", "tenant") and not _can_have(agent, per):
            found.append(Ownerless(grant, agent, per))
    return found


def check(grants: QuerySet[Grant], agent: Agent | None = None) -> None:
    refuse(ownerless(grants, agent))


def refuse(found: list[Ownerless]) -> None:
    if found:
        raise BadConfig("\n".join(dict.fromkeys(map(str, found))))


def _can_have(agent: Agent, per: str) -> bool:
    settings = agent.settings
    if per == "tenant":
        return bool(settings.tenants)
    return settings.user != "none" or settings.sign_in is not None
