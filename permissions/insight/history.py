"""Who holds which tools, now or at a past moment.

The past is the present with every later event undone, so it needs only the events since then. Who granted what
comes from the earlier ones, as far as retention has left them.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from django.contrib.postgres.aggregates import ArrayAgg
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from audit import chain, exactjson
from audit.models import Checkpoint, Event
from permissions import overrides, snapshot
from permissions.models import Assignment, Grant, GrantedTool
from permissions.signing import LONGEST
from registry.adapters.base import JSON
from registry.models import Agent, Tool

_GRANT_TYPES = ("grant.created", "grant.changed", "grant.revoked", "grant.signed")
_TYPES = (
    *_GRANT_TYPES,
    *(
        "agent.changed",
        "agent.suspended",
        "agent.reinstated",
        "agent.deleted",
        "connector.imported",
        "connector.deleted",
    ),
)


class Archived(Exception):
    """Retention has dropped events that the answer needs."""


@dataclass(eq=False)
class Held:
    """A grant as it stood."""

    id: int
    role: str
    tools: list[str]
    rules: JSON
    patterns: list[str] = field(default_factory=list)
    until: datetime | None = None  # When a wildcard's signatures end.
    signers: list[str] = field(default_factory=list)
    agents: list[str] = field(default_factory=list)  # Those that a wildcard was signed for.
    by: str = ""  # Who granted it. Empty where that event is archived.
    at: datetime | None = None
    known: bool = True  # False while its signatures have yet to be found in earlier events.

    @property
    def limits(self) -> JSON:
        return {key: value for key, value in self.rules.items() if key not in ("reason", "hint")}

    def stands(self, moment: datetime) -> bool:
        if self.patterns and not (self.until and self.until > moment):
            return False
        return not overrides.has_expired(self.rules, moment)


ByTool = dict[str, tuple[Held, ...]]


@dataclass
class Holdings:
    moment: datetime
    grants: dict[int, Held]
    roles: dict[str, list[str]]  # By agent.
    suspended: set[str]
    removed: set[str]  # Tools that their connector does not offer.
    given: dict[tuple[str, str], tuple[str, datetime]] = field(default_factory=dict)  # Who gave an agent a role, when.
    incomplete: datetime | None = None  # Set where some of who granted what is archived.

    def by_agent(self, agents: set[str], tools: set[str]) -> Iterator[tuple[str, ByTool]]:
        """Those of these agents that hold any of these tools, with the grants in force for each tool."""
        in_force: dict[str, list[tuple[Held, ByTool]]] = defaultdict(list)
        tools = tools - self.removed
        for grant in self.grants.values():
            if grant.stands(self.moment):
                in_force[grant.role].append((grant, dict.fromkeys(tools.intersection(grant.tools), (grant,))))
        for agent in sorted(agents):
            held: ByTool = {}
            for role in self.roles.get(agent, ()):
                for grant, its in in_force[role]:
                    if not grant.patterns or agent in grant.agents:
                        held |= its | {name: (*held[name], grant) for name in held.keys() & its.keys()}
            if held:
                yield agent, held


def archived_until() -> datetime | None:
    """Events before this moment may be gone from the database."""
    edge = Checkpoint.objects.filter(last=chain.start().archived).values_list("line", flat=True).first()
    return datetime.fromisoformat(exactjson.loads(edge)["at"]) if edge else None


def archive_note(edge: datetime) -> str:
    return _("Events before %s are archived, and were not read.") % f"{timezone.localtime(edge):%Y-%m-%d %H:%M %Z}"


def holdings(moment: datetime | None = None, *, attributed: bool = False) -> Holdings:
    """As of `moment`, or now. `attributed` adds who gave each role. Raises `Archived`."""
    with snapshot.one_instant():
        found, edge = _present(), archived_until()
        log = Event.objects.filter(type__in=_TYPES).only("type", "at", "actor", "agent", "data")
        if moment:
            if edge and moment < edge:
                raise Archived(f"{archive_note(edge)} " + _("Access before then can be rebuilt only from the archive."))
            found.moment = moment
            for event in log.filter(at__gt=moment).order_by("-pk").iterator(200):
                _undo(found, event)
        if moment or attributed:
            found.incomplete = edge
            for event in log.filter(at__lte=found.moment).order_by("pk").iterator(200):
                _redo(found, event)
        if edge and found.moment < edge + LONGEST:
            for grant in found.grants.values():
                if grant.patterns and not grant.known:
                    text = _("They hold what the wildcard #%s was signed for at that time.") % grant.id
                    raise Archived(f"{archive_note(edge)} {text}")
        return found


def changes_to(grant_id: int) -> list[Event]:
    """The events of one grant, oldest first."""
    found = Event.objects.filter(type__in=_GRANT_TYPES, data__regex=rf'"grant":{grant_id}[,}}]').order_by("at", "pk")
    return [event for event in found if event.details.get("grant") == grant_id]


def grant_at(grant_id: int, moment: datetime, changes: list[Event]) -> Held | None:
    """One grant as it stood, from what `changes_to` returned. None before it was made, and once it was revoked."""
    found = Holdings(moment, _held(Grant.objects.filter(pk=grant_id), {}), {}, set(), set())
    for event in reversed(changes):
        if event.at > moment:
            _undo(found, event)
    for event in changes:
        if event.at <= moment:
            _redo(found, event)
    return found.grants.get(grant_id)


def _held(stored: QuerySet[Grant], agents: dict[int, tuple[str, bool]]) -> dict[int, Held]:
    granted = GrantedTool.objects.filter(grant__in=stored).values_list("grant")
    tools = dict(granted.annotate(names=ArrayAgg("tool__name")))
    rows = stored.values_list(
        "pk", "role__name", "stored_rules", "patterns", "signed_until", "signed", "granted_by", "granted_at"
    )
    grants = {}
    for pk, role, rules, patterns, until, signed, by, at in rows:
        covered = [agents[each][0] for each in signed.get("agents", ()) if each in agents]
        signers = signed.get("signers", [])
        grants[pk] = Held(pk, role, tools.get(pk, []), rules, patterns, until, signers, covered, by, at)
    return grants


def _present() -> Holdings:
    agents = {pk: (name, suspended) for pk, name, suspended in Agent.objects.values_list("pk", "name", "suspended")}
    grants = _held(Grant.objects.all(), agents)
    roles = defaultdict(list)
    for agent, role in Assignment.objects.values_list("agent__name", "role__name"):
        roles[agent].append(role)
    removed = set(Tool.objects.filter(removed=True).values_list("name", flat=True))
    return Holdings(timezone.now(), grants, dict(roles), {name for name, off in agents.values() if off}, removed)


def _is_wildcard(tools: list[str]) -> bool:
    return any("*" in name for name in tools)


def _only_narrows(before: JSON, after: JSON) -> bool:
    """Whether a change only removes tools. It grants nothing, and leaves a wildcard's signatures in force."""
    if before.keys() != {"tools"} or after.keys() != {"tools"} or _is_wildcard(before["tools"]):
        return False
    return set(after["tools"]) < set(before["tools"])


def _undo(found: Holdings, event: Event) -> None:
    details = event.details
    before, after = details.get("before") or {}, details.get("after") or {}
    grant = found.grants.get(details.get("grant", 0))
    match event.type:
        case "grant.created" if grant:
            del found.grants[grant.id]
        case "grant.changed" if grant and _only_narrows(before, after):
            grant.tools = before["tools"]
        case "grant.changed" | "grant.revoked":
            state = ({"tools": grant.patterns or grant.tools, **grant.rules} if grant else {}) | before
            tools = state.pop("tools")
            rules = {key: value for key, value in state.items() if value is not None}
            patterns = tools if _is_wildcard(tools) else []
            earlier = Held(details["grant"], details["name"], [] if patterns else tools, rules, patterns, known=False)
            found.grants[earlier.id] = earlier
        case "grant.signed" if grant:
            grant.until, grant.known = None, False
        case "agent.changed" if "roles" in before:
            found.roles[event.agent] = before["roles"]
        case "agent.suspended":
            found.suspended.discard(event.agent)
        case "agent.reinstated":
            found.suspended.add(event.agent)
        case "connector.imported":
            found.removed.update(details["tools"]["added"])
            found.removed.difference_update(details["tools"]["removed"])
        case "connector.deleted":
            found.removed = {tool for tool in found.removed if not tool.startswith(f"{details['name']}.")}


def _redo(found: Holdings, event: Event) -> None:
    """Fill in what no later event repeats: who acted, and what a wildcard was signed for."""
    details = event.details
    before, after = details.get("before") or {}, details.get("after") or {}
    grant = found.grants.get(details.get("grant", 0))
    match event.type:
        case "grant.changed" if grant and _only_narrows(before, after):
            grant.tools = after["tools"] if grant.patterns else grant.tools
        case "grant.created" | "grant.changed" if grant:
            grant.by, grant.at, grant.until, grant.signers, grant.known = event.actor, event.at, None, [], True
        case "grant.signed" if grant and grant.patterns:
            grant.tools, grant.agents, grant.signers = details["tools"], details["agents"], details["signers"]
            grant.until, grant.known = datetime.fromisoformat(details["until"]), True
        case "agent.changed" if "roles" in after:
            for role in set(after["roles"]) - set(before["roles"]):
                found.given[event.agent, role] = event.actor, event.at
        case "agent.suspended":
            found.suspended.add(event.agent)
        case "agent.reinstated" | "agent.deleted":
            found.suspended.discard(event.agent)
