"""Budgets for each user or tenant, on agents whose sessions never have one. Such a grant gives that agent nothing."""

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
    found = []
    for grant in grants.filter(stored_rules__budget__per__in=["user", "tenant"]).prefetch_related("role__agents"):
        per = grant.stored_rules["budget"]["per"]
        holders = [each for each in grant.role.agents.all() if agent in (None, each)]
        found += [Ownerless(grant, holder, per) for holder in holders if not _can_have(holder, per)]
    return found


def check(grants: QuerySet[Grant], agent: Agent | None = None) -> None:
    if found := ownerless(grants, agent):
        raise BadConfig("\n".join(dict.fromkeys(map(str, found))))


def _can_have(agent: Agent, per: str) -> bool:
    settings = agent.settings
    if per == "tenant":
        return bool(settings.tenants)
    return settings.user != "none" or settings.sign_in is not None
