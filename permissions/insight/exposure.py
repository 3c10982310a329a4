"""Which agents could be fooled into carrying data out, by which tools, and what stands in the way. Pure."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _

from permissions.live import LiveAgent, LiveGrant, Policy
from registry import label_suggestions
from registry.adapters.base import Risk
from registry.catalogue import LiveTool
from registry.labels import SENDING, Label


class Guard(TextChoices):
    """What stands between outside text and a tool that sends, weakest first."""

    NONE = "none", _("Nothing holds it, unless it carries a credential.")
    SOME_SOURCES = "some sources", _("The labels hold it, but not after outside text from a tool with no label.")
    AFTER_PRIVATE = "after private", _("The labels hold it only after a private read, which publishing does not need.")
    INTERNAL = "internal", _("It is not held: a grant pins its destination, and declares that internal.")
    LABELS_USER = "labels, user", _("The labels hold it for the signed-in person, or else for the approvers.")
    LABELS = "labels", _("The labels hold it for the approvers.")
    CONFIRMATION = "confirmation", _("The user confirms every call.")
    APPROVAL = "approval", _("A person approves every call.")


GAPS = (Guard.NONE, Guard.SOME_SOURCES, Guard.AFTER_PRIVATE)


@dataclass(frozen=True)
class Granted:
    tool: LiveTool
    grants: list[LiveGrant]
    likely: frozenset[str]  # Labels that hold nothing yet: those that staff only watch, and those that import suggests.

    def has(self, *labels: str) -> bool:
        return not (self.tool.labels | self.likely).isdisjoint(labels)


@dataclass(frozen=True)
class Exposure:
    """One agent's tools, by their part in a leak. Roles add up, so all its grants count, whatever their conditions."""

    untrusted: list[Granted]
    private: list[Granted]
    sending: list[Granted]
    paths: list[tuple[Granted, Guard]]  # The tools by which data could leave, weakest guard first.

    @property
    def has_gap(self) -> bool:
        return bool(self.paths) and self.paths[0][1] in GAPS

    def is_opened_by(self, grant_id: int) -> bool:
        """Whether the grant gives a way out, or the only way to one of the two reads that the paths need."""

        def holders(tools: list[Granted]) -> set[int]:
            return {grant.id for each in tools for grant in each.grants}

        if not self.paths:
            return False
        ways_out = [each for each, _guard in self.paths]
        if grant_id in holders(ways_out) or holders(self.untrusted) == {grant_id}:
            return True
        return holders(self.private) == {grant_id} and any(each.has(Label.OUTBOUND) for each in ways_out)


class Exposures:
    """Agents share tools, so what is worked out about a tool is kept."""

    def __init__(self, policy: Policy, now: datetime) -> None:
        self._policy, self._now = policy, now
        self._likely: dict[int, frozenset[str]] = {}

    def of(self, agent_id: int) -> Exposure:
        agent = self._policy.agents[agent_id]
        granted = self._granted(agent_id, agent)
        untrusted = [each for each in granted if each.has(Label.UNTRUSTED)]
        private = [each for each in granted if not each.has(Label.PUBLIC)]
        sending = [each for each in granted if each.has(*SENDING)]
        paths = [
            (each, self._guard(agent, each, untrusted))
            for each in sending
            if untrusted and (each.has(Label.PUBLISHES) or _has_private_for(each.tool, private))
        ]
        order = list(Guard)
        return Exposure(untrusted, private, sending, sorted(paths, key=lambda path: order.index(path[1])))

    def _granted(self, agent_id: int, agent: LiveAgent) -> list[Granted]:
        by_tool: dict[int, list[LiveGrant]] = defaultdict(list)
        for role in agent.roles:
            for tool_id, grants in role.items():
                by_tool[tool_id] += [grant for grant in grants if self._is_in_force(grant, agent_id, tool_id)]
        tools = self._policy.catalogue.by_id
        found = [
            Granted(tools[tool_id], grants, self._likely_labels(tools[tool_id]))
            for tool_id, grants in by_tool.items()
            if grants and tool_id in tools
        ]
        return sorted(found, key=lambda each: each.tool.name)

    def _is_in_force(self, grant: LiveGrant, agent_id: int, tool_id: int) -> bool:
        if grant.rules is None or (grant.rules.expires and grant.rules.expires <= self._now):
            return False
        signed = grant.wildcard
        if signed is None:
            return True
        return bool(signed.until and self._now < signed.until and agent_id in signed.agents and tool_id in signed.tools)

    def _likely_labels(self, tool: LiveTool) -> frozenset[str]:
        if tool.id not in self._likely:
            suggested = label_suggestions.lacking(
                tool.version.spec.name,
                tool.version.spec.path,
                tool.labels,
                writes=tool.writes,
                own_word=tool.settings.labels is not None,
                any_word=tool.given_labels is not None,
            )
            self._likely[tool.id] = tool.watched_labels.union(suggested) - tool.labels
        return self._likely[tool.id]

    def _guard(self, agent: LiveAgent, sender: Granted, sources: list[Granted]) -> Guard:
        tool = sender.tool
        labelled = [Label.UNTRUSTED in each.tool.labels for each in sources]
        exempt = any(grant.exemption and tool.id in grant.exemption.tools for grant in sender.grants)
        if tool.writes and (tool.approve_writes or tool.connector.settings.approve_writes):
            return Guard.APPROVAL
        if tool.risk == Risk.HIGH and not exempt:
            return Guard.APPROVAL
        if tool.settings.confirm:
            return Guard.CONFIRMATION
        if tool.risk == Risk.HIGH and all(labelled):  # Its exemption ends with the first untrusted data.
            return Guard.LABELS
        if any(grant.is_internal(tool) for grant in sender.grants):
            return Guard.INTERNAL
        if tool.labels.isdisjoint(SENDING) or not any(labelled):
            return Guard.NONE
        if Label.PUBLISHES in sender.likely:
            return Guard.AFTER_PRIVATE
        if not all(labelled):
            return Guard.SOME_SOURCES
        sign_in = agent.settings.sign_in
        return Guard.LABELS_USER if sign_in and sign_in.label_holds == "user" else Guard.LABELS


def _has_private_for(sender: LiveTool, private: list[Granted]) -> bool:
    """A peer's own replies are not private towards that peer."""
    if "delegates_to" in sender.traits:
        return any(each.tool.connector.id != sender.connector.id for each in private)
    return bool(private)
