"""What a tool needs from people, as `Tool.floor` stores it, and what is read from that."""

import msgspec
from django.db.models import F, QuerySet
from msgspec.structs import replace

from registry import danger
from registry.adapters.base import JSON, Risk
from registry.models import Tool
from registry.settings import DANGEROUS_TAGS


class Needs(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a call needs from people. Waiting approvals hold its stored form, which has no `refusals` key when empty."""

    risk: Risk
    quorum: int
    confirm: bool
    approve_writes: bool
    refusals: list[JSON] = []  # Errors that staff declare to be proof of no effect.
    labels: list[str] | None = None  # None for its adapter's own.


class Basis(msgspec.Struct, frozen=True):
    """The operation that the requirements were agreed for."""

    addresses: list[list[str]]  # A host and an address for each destination.
    imported: Risk


NOTHING = Needs(Risk.READ, quorum=1, confirm=False, approve_writes=False)


class Requirements(msgspec.Struct, frozen=True):
    needs: Needs = NOTHING  # In force.
    wanted: Needs = NOTHING  # What the settings ask for.
    basis: Basis = Basis([], Risk.READ)
    classified: bool = False
    # What the same operation looks like under another name. Unset, it stays out of the form that approvals hold.
    twin_flag: str | msgspec.UnsetType = msgspec.UNSET

    @property
    def unsigned_refusals(self) -> list[JSON]:
        return [each for each in self.wanted.refusals if each not in self.needs.refusals]


def of(tool: Tool) -> Requirements:
    """A tool that is new has the defaults until `hold` has seen it."""
    return msgspec.convert(tool.floor, Requirements)


def strictest(*needs: Needs) -> Needs:
    """The first one's labels and declared refusals are kept as they are."""
    return replace(
        needs[0],
        risk=max((each.risk for each in needs), key=list(Risk).index),
        quorum=max(each.quorum for each in needs),
        confirm=any(each.confirm for each in needs),
        approve_writes=any(each.approve_writes for each in needs),
    )


def waits(tool: Tool) -> bool:
    """Whether its settings ask for less than what is in force."""
    return of(tool).needs != of(tool).wanted


def waiting(tools: QuerySet[Tool]) -> QuerySet[Tool]:
    return tools.filter(removed=False).exclude(floor__needs=F("floor__wanted"))


def flag(tool: Tool) -> str:
    """The dangerous tag that a tool or its twin looks like, for as long as staff have not classified it."""
    if has_classification(tool):
        return ""
    tag = looks_like(tool) or of(tool).twin_flag
    if tag and not tool.connector.config.is_classified(tool.short_name, tool.path):
        return tag
    return ""


def looks_like(tool: Tool) -> str:
    return danger.looks_like(tool.short_name, tool.path, tool.imported_risk)


def held_until_classified(tools: QuerySet[Tool]) -> QuerySet[Tool]:
    """Those of these tools that are `high` only because of their `flag`."""
    return tools.filter(removed=False, risk=Risk.HIGH).exclude(floor__needs__risk=Risk.HIGH.value)


def has_classification(tool: Tool) -> bool:
    settings = tool.settings
    return bool(settings.risk or DANGEROUS_TAGS.intersection(tag.casefold() for tag in settings.tags))


def store(tool: Tool, requirements: Requirements) -> None:
    tool.floor = msgspec.to_builtins(requirements)
    tool.risk = Risk.HIGH.value if flag(tool) else requirements.needs.risk.value


def settings_in_force(tool: Tool) -> JSON:
    """Its stored settings, with what is in force in the place of each downgrade that waits."""
    required, settings = of(tool), dict(tool.stored_settings)
    if required.needs.risk != required.wanted.risk:
        settings["risk"] = str(tool.risk)
    if required.needs.quorum != required.wanted.quorum:
        settings["quorum"] = required.needs.quorum
    if required.needs.confirm != required.wanted.confirm:
        settings["confirm"] = "user"
    if required.needs.labels != required.wanted.labels:
        settings["labels"] = required.needs.labels
    return settings
