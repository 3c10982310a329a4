"""Changes to connectors, tools and agents. Each is checked and recorded in one transaction, or raises `BadConfig`."""

from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from typing import Any

from django.conf import settings as django_settings
from django.core.exceptions import ValidationError
from django.db import connection, models, transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.module_loading import import_string

from audit import events
from audit.masking import DEFAULT
from registry import adapters, approval_requirements, describing, importing, secrets
from registry.adapters.base import JSON, BadConfig, Document, Fault
from registry.checker import Fields, check_settings, check_tags, refuse
from registry.models import Agent, ClientSecret, Connector, ConnectorSecret, StoredDocument, Tool
from registry.refusals import DeclaredRefusal
from registry.settings import PRODUCTION, AgentSettings, ConnectorSettings, ToolSettings, plain, read
from registry.staff import Actor

STAYS_IN_SHADOW = "It stays in shadow mode."
LACKS_AUTH = "Its document declares authentication, but it has no `auth`, so the system may refuse every call."


def lock_policy() -> None:
    """Wait for every other change to policy, so that what is checked next still holds at commit."""
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO registry_epoch AS e VALUES (1, 0) ON CONFLICT (id) DO UPDATE SET value = e.value")


def check_name(row: models.Model, place: str) -> None:
    try:
        row.clean_fields(exclude=[field.name for field in row._meta.fields if field.name != "name"])
    except ValidationError as exc:
        raise BadConfig(" ".join(exc.messages), place) from None


def require_new(model: type[models.Model], name: str) -> None:
    """For a caller that means to add: saving under a name that is taken would replace what has it."""
    lock_policy()
    if model._default_manager.filter(name=name).exists():
        raise BadConfig(f"The {model._meta.verbose_name} '{name}' already exists.")


def connector_state(connector: Connector) -> JSON:
    return {"type": connector.type, **connector.stored_config, **connector.stored_settings}


def describe_connector(
    name: str,
    connector_type: str,
    config: Mapping[str, Any],
    settings: Mapping[str, Any],
    *,
    document: Document | None,
    confirm: bool = False,
) -> describing.Described:
    """The slow part of `save_connector`, which changes nothing and takes no lock. `document` is the one to use."""
    connector = Connector.objects.filter(name=name).first() or Connector(name=name, type=connector_type)
    before = _made_from(connector)
    fill_connector(connector, connector_type, config, settings)
    stored = describing.stored_secrets(connector)
    if confirm:
        slots, connector.confirmed_destinations = secrets.slots(connector), destinations(connector)
        for secret in stored:
            secret.destination = slots.get(secret.name, secret.destination)
    # A system that is down must not hold up a revocation, or the very limit that would spare it.
    unchanged = before == (connector.stored_config, document and importing.document_digest(document))
    return describing.describe(connector, document, stored, unchanged=unchanged)


def _made_from(connector: Connector) -> tuple[JSON, str | None] | None:
    """The keys and the document from which its tools were imported, if it has any."""
    if not (connector.pk and connector.tools.exists()):
        return None
    digests = StoredDocument.objects.filter(pk=connector.pk).values_list("digest", flat=True)
    return connector.stored_config, digests.first()


def fill_connector(connector: Connector, kind: str, config: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    """Check these keys and put them into the row, without saving it."""
    place = f"connectors.{connector.name}"
    if connector.type != kind:
        raise BadConfig("a connector cannot change its type. Remove it, or use another name.", f"{place}.type")
    connector.stored_settings = plain(read(ConnectorSettings, settings, place))
    connector.stored_config = plain(read(adapters.load(kind).config_class, config, place))
    approval_requirements.declared_refusals(connector)  # Refuses a catch-all, though no tool is imported yet.
    _check_environments(connector, place)


def _import_inputs(connector: Connector) -> JSON:
    """The settings that its tools are made from, where no document says what they are."""
    if not connector.pk or connector.adapter_class.document_key:
        return {}
    return connector.config.model_dump(mode="json", exclude=set(connector.config.destination()))


@transaction.atomic
def save_connector(
    name: str,
    connector_type: str,
    config: Mapping[str, Any],
    settings: Mapping[str, Any],
    *,
    document: Document | None = None,
    confirm: bool = False,
    accept_breaking: bool | None = None,
    described: describing.Described | None = None,
    by: Actor,
) -> tuple[Connector, importing.Report]:
    """Create or change a connector, and import its tools. Without `document`, the last one stays.

    `confirm` is for the operator alone, who vouches for the connector as it now is: its secrets may go to its
    destination and, unless `accept_breaking` says otherwise, no version waits. A caller that will hold the policy lock
    first passes `described`, from `describe_connector`.
    """
    if described is None:
        known = Connector.objects.filter(name=name).first()
        using = document or (importing.stored_document(known) if known else None)
        described = describe_connector(name, connector_type, config, settings, document=using, confirm=confirm)
    lock_policy()
    place = f"connectors.{name}"
    connector = Connector.objects.filter(name=name).first()
    if connector is None:
        connector = new_connector(name, connector_type, Connector.objects.values_list("name", flat=True))
    before, inputs = connector_state(connector) if connector.pk else None, _import_inputs(connector)
    stored_config = connector.stored_config
    fill_connector(connector, connector_type, config, settings)
    config_class, edited = connector.adapter_class.config_class, inputs != _import_inputs(connector)
    if confirm:
        _vouch_for_destinations(connector, by)

    using = document or importing.stored_document(connector)
    described = describing.describe(connector, using, describing.stored_secrets(connector), described)
    if described.problem and stored_config != connector.stored_config:  # Someone has changed it meanwhile.
        raise BadConfig(described.problem)
    description = described.description
    # What a document suggests counts at the first import only, so a changed document cannot move the destination.
    suggested = {
        key: before.get(key) if before else value
        for key, value in (description.defaults if description else {}).items()
    }
    if missing := {key: value for key, value in suggested.items() if value and not config.get(key)}:
        connector.stored_config = plain(read(config_class, {**config, **missing}, place))
        if confirm:
            _vouch_for_destinations(connector, by)

    stored = Connector.objects.filter(pk=connector.pk).values_list("confirmed_destinations", flat=True).first()
    if before != connector_state(connector) or stored != connector.confirmed_destinations:
        connector.save()
    kind = "connector.changed" if before else "connector.created"
    events.changed(kind, actor=by, name=name, connector=name, before=before, after=connector_state(connector))
    if document and not StoredDocument.objects.filter(pk=connector.pk, digest=importing.document_digest(document)):
        importing.store_document(connector, document)
    accept = confirm if accept_breaking is None else accept_breaking
    report = importing.import_tools(connector, description, accept_breaking=accept, edited=edited, by=by)
    tools = {tool.short_name for tool in connector.tools.only("name", "connector")}
    check_refusals(connector, tools, (before or {}).get("refusals", []))
    if described.problem:
        report.kept = True
        report.warnings.append(f"Its tools stay as they are, since it could not be described. {described.problem}")
    elif description is None:
        report.warnings.append("Its tools will be imported once it has its secret.")
    elif description.lacks_auth:
        report.warnings.append(LACKS_AUTH)
    if any(report.by_outcome().values()):
        events.record("connector.imported", actor=by, connector=name, tools=report.by_outcome())
    return connector, report


def go_live(connector: Connector, *, by: Actor) -> None:
    """End shadow mode if calls can then work, and change nothing else. It asks the system, so hold no lock."""
    if problems := _why_not_live(connector):
        raise BadConfig(" ".join([STAYS_IN_SHADOW, *problems]))
    checked = connector_state(connector)
    with transaction.atomic():
        lock_policy()
        connector = Connector.objects.get(pk=connector.pk)
        before, name = connector_state(connector), connector.name
        if before != checked:
            raise BadConfig("The connector was changed while it was checked, so nothing was done.")
        if connector.stored_settings.pop("mode", None):
            connector.save()
            after = connector_state(connector)
            events.changed("connector.changed", actor=by, name=name, connector=name, before=before, after=after)


def _why_not_live(connector: Connector) -> list[str]:
    if problems := secrets.problems(connector):
        return list(problems.values())
    if document := importing.stored_document(connector):
        description = describing.describe(connector, document, describing.stored_secrets(connector)).description
        if description and description.lacks_auth:
            return [LACKS_AUTH, "If the system needs none from the gateway, edit the connector's mode instead."]
    try:
        problem = describing.ask(connector, describing.check_health)
    except Fault as fault:  # Its adapter could not be made.
        problem = str(fault)
    return ["Its health check fails.", problem] if problem else []


@transaction.atomic
def declare_refusal(connector: Connector, refusal: DeclaredRefusal, *, by: Actor) -> None:
    """Add one, and change nothing else. Unless the operator adds it, it waits for two signatures."""
    lock_policy()
    connector = Connector.objects.get(pk=connector.pk)
    if refusal in connector.settings.refusals:
        return
    before, name = connector_state(connector), connector.name
    settings = connector.stored_settings | {"refusals": [*before.get("refusals", ()), plain(refusal)]}
    connector.stored_settings = plain(read(ConnectorSettings, settings, f"connectors.{name}"))
    connector.save()
    after = connector_state(connector)
    events.changed("connector.changed", actor=by, name=name, connector=name, before=before, after=after)
    approval_requirements.save(approval_requirements.hold(list(connector.tools.filter(removed=False)), by=by))


def check_refusals(connector: Connector, tools: Collection[str], earlier: Collection[JSON] = ()) -> None:
    """A new refusal with a misspelt tool would match nothing, in silence. `tools` are the connector's short names."""
    for refusal in connector.settings.refusals:
        if tools and refusal.tool and refusal.tool not in tools and plain(refusal) not in earlier:
            raise BadConfig(f"the connector has no tool '{refusal.tool}'.", f"connectors.{connector.name}.refusals")


def new_connector(name: str, connector_type: str, others: Iterable[str]) -> Connector:
    """An unsaved row, if its name can stand beside those of the `others`."""
    connector, place = Connector(name=name, type=connector_type), f"connectors.{name}"
    check_name(connector, place)
    for other in others:
        if secrets.variable(other, "") == secrets.variable(name, ""):
            raise BadConfig(f"the name is too close to '{other}'; they would share secrets.", place)
    return connector


def _check_environments(connector: Connector, place: str) -> None:
    if PRODUCTION in connector.settings.environments:
        raise BadConfig("the connector's own keys are those of production.", f"{place}.environments")
    for environment, view in list(connector.everywhere().items())[1:]:
        here = f"{place}.environments.{environment}"
        destination = read(connector.adapter_class.config_class, view.stored_config, here).destination()
        if destination and not destination.keys() & connector.settings.environments[environment].keys():
            raise BadConfig(f"give it a destination of its own, with {', '.join(destination)}.", here)


def destinations(connector: Connector) -> list[str]:
    return [secrets.destination_of(view) for view in connector.everywhere().values()]


def _vouch_for_destinations(connector: Connector, by: Actor) -> None:
    connector.confirmed_destinations = destinations(connector)
    for slot, destination in secrets.slots(connector).items():
        moved = ConnectorSecret.objects.filter(connector_id=connector.pk, name=slot).exclude(destination=destination)
        if moved.exists():
            moved.update(destination=destination)
            events.record("connector.destination_confirmed", actor=by, connector=connector.name, name=slot)


@transaction.atomic
def set_connector_secret(connector: Connector, name: str, value: str, *, by: Actor) -> None:
    """Store a secret, encrypted, for the destination of `connector` as the caller saw it."""
    if name not in (slots := secrets.slots(connector)):
        raise BadConfig(f"The connector {connector.name} uses no secret named '{name}'.")
    for view in connector.everywhere().values():
        for own_name in view.config.secret_names():
            if view.slot(own_name) == name and (flaw := view.config.secret_flaw(own_name, value)):
                raise BadConfig(f"The secret '{name}' {flaw}.")
    fields = {
        "encrypted": secrets.encrypt(connector.name, name, value),
        "destination": slots[name],
    }
    described = None
    if not connector.tools.exists():
        stored = [*describing.stored_secrets(connector), ConnectorSecret(name=name, **fields)]
        if not any(secrets.ConnectorSecrets(view, stored).problems() for view in connector.everywhere().values()):
            described = describing.describe(connector, importing.stored_document(connector), stored)
    lock_policy()
    ConnectorSecret.objects.update_or_create(connector=connector, name=name, defaults=fields)
    events.record("connector.secret_entered", actor=by, connector=connector.name, name=name)
    if not connector.tools.exists() and not secrets.problems(now := Connector.objects.get(pk=connector.pk)):
        save_connector(now.name, now.type, now.stored_config, now.stored_settings, described=described, by=by)


def configure_tool(tool: Tool, settings: Mapping[str, Any], *, by: Actor) -> Tool:
    """Replace a tool's settings."""
    return configure_tools({tool.pk: settings}, by=by)[0]


@transaction.atomic
def configure_tools(settings: Mapping[int, Mapping[str, Any]], *, by: Actor) -> list[Tool]:
    """Replace the settings of tools, by id. What they lower waits for signatures, in one approval."""
    lock_policy()
    tools = list(Tool.objects.filter(pk__in=settings).select_related("version").prefetch_related("connector"))
    befores = {}
    for tool in tools:
        before = {**tool.stored_settings, "effective_risk": tool.risk}
        if fill_tool(tool, settings[tool.pk], tool.connector.tools.only("name", "connector", "stored_settings")):
            befores[tool] = before
    if befores:
        approval_requirements.hold(list(befores), by=by)
        approval_requirements.save(list(befores), [*importing.DERIVED, "stored_settings", "closed_at"])
        events.append([_tool_changed(tool, before, by) for tool, before in befores.items()])
    return tools


def fill_tool(tool: Tool, settings: Mapping[str, Any], siblings: Iterable[Tool]) -> bool:
    """Check these settings and put them into the row, without saving it. Returns whether they differ from its own."""
    place = f"connectors.{tool.connector.name}.tools.{tool.short_name}"
    before, tool.stored_settings = tool.stored_settings, plain(read(ToolSettings, settings, place))
    refuse(check_tags(tool.settings.tags), place)  # Even if unchanged, since such a tag stops the tool.
    if before == tool.stored_settings:
        return False
    for alias in set(tool.settings.aliases).difference(before.get("aliases", ())):
        for other in siblings:
            if other != tool and alias in (other.short_name, *other.stored_settings.get("aliases", ())):
                raise BadConfig(f"'{alias}' already means {other.name}.", f"{place}.aliases")
    assert tool.version is not None
    tool.closed_at = (tool.closed_at or timezone.now()) if tool.settings.lifecycle == "closing" else None
    spec = importing.spec_of(tool.version.spec)
    # A path that a new version has left behind must not stand in the way of a change to another key.
    edited = {key for key, value in tool.stored_settings.items() if before.get(key) != value}
    refuse((each for each in check_settings(tool.settings, Fields(spec)) if each.key in edited), place)
    importing.fill(tool, spec)
    return True


def _tool_changed(tool: Tool, before: JSON, by: Actor) -> events.Row:
    after = {**tool.stored_settings, "effective_risk": tool.risk}
    keys = [key for key in before | after if before.get(key) != after.get(key)]
    was, now = (DEFAULT.without_secrets({key: side.get(key) for key in keys}) for side in (before, after))
    about: JSON = {"name": tool.name, "connector": tool.connector.name, "tool": tool.name}
    return events.build("tool.changed", actor=events.actor_of(by), before=was, after=now, **about)


@transaction.atomic
def save_agent(name: str, settings: Mapping[str, Any], *, by: Actor) -> Agent:
    """Create an agent, or replace its settings. A suspension stays, and so do its approvers until two people sign."""
    lock_policy()
    agent = Agent.objects.filter(name=name).first() or Agent(name=name)
    check_name(agent, f"agents.{name}")
    before = {"name": name, **agent.stored_settings} if agent.pk else None
    wanted, needed_approvers = read(AgentSettings, settings, f"agents.{name}"), agent.holds_need_approvers
    agent.stored_settings = plain(wanted)
    label_holds = wanted.sign_in.label_holds if wanted.sign_in else None
    agent.holds_need_approvers = label_holds == "approvers" or (needed_approvers and by != "operator")
    loosens = agent.holds_need_approvers and label_holds == "user"
    if loosens:
        agent.stored_settings["sign_in"]["label_holds"] = "approvers"
    after = {"name": name, **agent.stored_settings}
    if before != after or needed_approvers != agent.holds_need_approvers:
        agent.save()
        kind = "agent.changed" if before else "agent.created"
        events.changed(kind, actor=by, name=name, agent=name, before=before, after=after)
    if needed_approvers:
        import_string(django_settings.ASK_FOR_LABEL_HOLDS)(agent, by, asks=loosens)
    return agent


@transaction.atomic
def issue_client_secret(agent: Agent, *, overlap: timedelta = timedelta(0), by: Actor) -> str:
    """Return a new secret, which cannot be read again. Earlier ones stop working after `overlap`."""
    lock_policy()
    ends = timezone.now() + overlap
    agent.secrets.filter(Q(expires_at=None) | Q(expires_at__gt=ends)).update(expires_at=ends)
    secret = secrets.generate("reach_cs")
    ClientSecret.objects.create(agent=agent, hash=secrets.hash_of(secret))
    events.record("agent.secret_issued", actor=by, agent=agent.name, overlap_seconds=int(overlap.total_seconds()))
    return secret


def authenticate_client(name: str, secret: str) -> Agent | None:
    current = Q(expires_at=None) | Q(expires_at__gt=timezone.now())
    found = ClientSecret.objects.filter(current, hash=secrets.hash_of(secret)).select_related("agent").first()
    return found.agent if found and found.agent.name == name and not found.agent.suspended else None
