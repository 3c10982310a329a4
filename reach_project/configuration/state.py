"""The configuration in the database, in the shape of `reach.yaml`."""

from permissions.internal import INTERNAL
from permissions.models import Grant, KeptOverride, Role
from permissions.services import grant_state
from reach_project.configuration.reading import AGENT_DUTIES, CONNECTOR_DUTIES
from registry import approval_requirements, staff
from registry.adapters.base import JSON
from registry.models import Agent, Connector, StoredDocument
from registry.services import connector_state

Key = tuple[str, str]  # A section and a name.
# A document stands as its name and the start of its digest.
State = dict[Key, JSON]


def current() -> State:
    state: State = {("connectors", connector.name): _connector(connector) for connector in Connector.objects.all()}
    marked = set(KeptOverride.objects.values_list("wide", flat=True))
    for role in Role.objects.prefetch_related("grants__tools"):
        grants = [_grant(grant) | _filled({"overrides": grant.pk in marked}) for grant in role.grants.all()]
        state["roles", role.name] = _filled(
            {"description": role.description, "exempt": role.exemption, "grants": grants}
        )
    for agent in Agent.objects.prefetch_related("roles"):
        roles = sorted(role.name for role in agent.roles.all())
        state["agents", agent.name] = _filled({"roles": roles}) | agent.stored_settings | _people(agent, AGENT_DUTIES)
    return state


def _grant(grant: Grant) -> JSON:
    state = grant_state(grant)
    if "internal" in state and INTERNAL.terms(grant):  # Only what is in force, as for a connector.
        del state["internal"]
    return state


def _connector(connector: Connector) -> JSON:
    state: JSON = {"type": connector.type}
    document = StoredDocument.objects.filter(connector=connector).defer("archive").first()
    if document and (key := connector.adapter_class.document_key):
        state[key] = f"{document.entry} ({document.digest[:12]})"
    # What is in force, or an export that is applied would make the operator vouch for what nobody has signed.
    rows = connector.tools.only("name", "connector", "stored_settings", "floor", "removed")
    tools = _filled(
        {"tools": _filled({tool.short_name: approval_requirements.settings_in_force(tool) for tool in rows})}
    )
    held = any(approval_requirements.of(tool).needs.approve_writes for tool in rows if not tool.removed)
    state |= connector_state(connector) | _filled({"approve_writes": held})
    state = approval_requirements.without_unsigned_refusals(state, connector, rows)
    return state | _people(connector, CONNECTOR_DUTIES) | tools


def _people(on: Connector | Agent, duties: dict[str, staff.Duty]) -> JSON:
    return _filled({key: sorted(person.username for person in staff.named(duty, on)) for key, duty in duties.items()})


def _filled(fields: JSON) -> JSON:
    return {key: value for key, value in fields.items() if value}
