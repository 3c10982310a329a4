"""Connectors and tools as one snapshot sees them: immutable, and compiled when first used."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from audit.masking import Masker
from registry import approval_requirements, importing, labels
from registry.adapters.base import JSON, Ambiguous, Config, Fault, Risk, ToolSpec, Traits
from registry.adapters.http.config import PersonalAuth, personal_auth
from registry.adapters.mapping.renames import renames
from registry.checker import CheckedTool, Fields, check_settings
from registry.models import AdapterClass, Connector, ConnectorSecret, SchemaVersion, Tool
from registry.refusals import DeclaredRefusal, cover
from registry.secrets import ConnectorSecrets, destination_of, digest_of
from registry.settings import PRODUCTION, ConnectorSettings, ToolSettings
from registry.validation import Validator


class LiveConnector:
    def __init__(self, row: Connector, secrets: list[ConnectorSecret]) -> None:
        self.id, self.name, self.enabled = row.pk, row.name, row.enabled
        self.environment = row.environment
        # Each environment is a system of its own, with its own pool, limits, breaker and health.
        self.key = row.name if row.environment == PRODUCTION else f"{row.name}@{row.environment}"
        self._row, self._secrets = row, secrets

    @cached_property
    def environments(self) -> Mapping[str, "LiveConnector"]:
        views = self._row.everywhere().items()
        return {name: self if view is self._row else LiveConnector(view, self._secrets) for name, view in views}

    @cached_property
    def adapter_class(self) -> AdapterClass:
        return self._row.adapter_class

    @cached_property
    def config(self) -> Config:
        return self._row.config

    @cached_property
    def settings(self) -> ConnectorSettings:
        return self._row.settings

    @cached_property
    def secrets(self) -> ConnectorSecrets:
        return ConnectorSecrets(self._row, self._secrets)

    @cached_property
    def destination(self) -> str:
        return destination_of(self._row)

    @cached_property
    def personal_auth(self) -> PersonalAuth | None:
        return personal_auth(self.config)

    @cached_property
    def route(self) -> str:
        return digest_of([self._row.type, self.environment, self.config.route()])


@dataclass(frozen=True, eq=False)
class LiveVersion:
    """Versions never change, so what is compiled here passes from one snapshot to the next."""

    number: int
    digest: str
    text: str

    @cached_property
    def spec(self) -> ToolSpec:
        return importing.spec_of(self.text)

    @cached_property
    def fields(self) -> Fields:
        return Fields(self.spec)

    @cached_property
    def result_words(self) -> frozenset[str]:
        """The field names and enum values that its result's schema declares."""
        return frozenset([*self.fields.result.names, *_enum_texts(self.spec.output_schema)])

    @cached_property
    def validators(self) -> dict[frozenset[str], Validator]:
        """By the fields that a grant hides."""
        return {frozenset(): Validator(self.spec.input_schema)}


def _enum_texts(schema: object) -> Iterator[str]:
    if isinstance(schema, list):
        for part in schema:
            yield from _enum_texts(part)
    elif isinstance(schema, dict):
        listed = schema.get("enum")
        values = [*listed] if isinstance(listed, list) else [schema.get("const")]
        yield from (value for value in values if isinstance(value, str))
        yield from _enum_texts(list(schema.values()))


@dataclass(frozen=True, eq=False)
class LiveTool:
    id: int
    name: str
    risk: Risk
    description: str
    stored_settings: JSON
    connector: LiveConnector
    version: LiveVersion
    closed_at: datetime | None = None
    drifted: bool = False
    approve_writes: bool = False  # Even if its connector's settings no longer say so.
    notice: str = ""  # Of an accepted change that is not in force yet.
    lost: frozenset[str] = frozenset()  # Result fields that only its earlier versions had.
    refusals: tuple[DeclaredRefusal, ...] = ()  # Those in force.
    given_labels: list[str] | None = None  # Those in force, or None where it has its adapter's own.

    @cached_property
    def environments(self) -> Mapping[str, "LiveTool"]:
        views = self.connector.environments.items()
        return {name: self if view is self.connector else replace(self, connector=view) for name, view in views}

    @cached_property
    def settings(self) -> ToolSettings:
        return ToolSettings.model_validate(self.stored_settings)

    def schema_without(self, hidden: frozenset[str]) -> JSON:
        spec = self.version.spec
        return (
            self.connector.adapter_class.without(spec.operation, spec.input_schema, hidden)
            if hidden
            else spec.input_schema
        )

    def validator(self, hidden: frozenset[str] = frozenset()) -> Validator:
        known = self.version.validators
        if hidden not in known:
            schema = self.schema_without(hidden)
            known[hidden] = known[frozenset()] if schema is self.version.spec.input_schema else Validator(schema)
        return known[hidden]

    @cached_property
    def checked(self) -> CheckedTool:
        adapter = self.connector.adapter_class
        return CheckedTool(self.name, self.version.fields, adapter, self.settings, self.risk, self.lost)

    def normalise(self, params: JSON) -> JSON:
        return self.connector.adapter_class.normalise(self.version.spec.operation, params)

    def is_refusal(self, fault: Fault) -> bool:
        return isinstance(fault, Ambiguous) and cover(self.refusals, fault.body)

    def bound_at(self, name: str) -> list[list[str]]:
        return self.connector.adapter_class.bound_at(self.version.spec.operation, name)

    def danger(self, params: JSON) -> str:
        return self.connector.adapter_class.danger(self.version.spec.operation, params)

    @cached_property
    def needs(self) -> Collection[str]:
        return self.connector.adapter_class.needs(self.version.spec.operation)

    @cached_property
    def mask(self) -> list[str]:
        """Every parameter, where one that was masked has gone: it may only have been renamed."""
        if self.traits.get("kind") == "workflow":  # Each step's events show what it got, under that tool's rules.
            passed_on = self.version.spec.input_schema["properties"]
            return [*self.settings.mask, *(name for name in passed_on if name not in self.settings.unmask)]
        gone = any(problem.key == "mask" for problem in check_settings(self.settings, self.version.fields))
        return ["*"] if gone else self.settings.mask

    @cached_property
    def masker(self) -> Masker:
        rules = self.settings
        spec = self.version.spec
        return Masker(
            spec.input_schema,
            mask=self.mask,
            unmask=rules.unmask,
            subjects=rules.subjects,
            renames=renames(spec.operation),
        )

    @cached_property
    def writes(self) -> bool:
        return self.risk != Risk.READ

    @cached_property
    def labels(self) -> frozenset[str]:
        if self.given_labels is not None:
            return frozenset(self.given_labels)
        spec = self.version.spec
        return frozenset(self.connector.adapter_class.own_labels(spec.operation, spec.input_schema, writes=self.writes))

    @cached_property
    def watched_labels(self) -> frozenset[str]:
        of_connector = labels.of_tool(None, self.connector.settings.watch_labels, writes=self.writes)
        return frozenset([*self.settings.watch_labels, *(of_connector or ())])

    @cached_property
    def timeout(self) -> float:
        return self.settings.timeout or float(self.traits.get("timeout", 0)) or self.connector.settings.timeout

    @cached_property
    def traits(self) -> Traits:
        return self.version.spec.traits

    @cached_property
    def key_fields(self) -> list[str]:
        return self.settings.idempotency.fields or self.traits.get("key_fields", [])


@dataclass(frozen=True, eq=False)
class Catalogue:
    connectors: Mapping[str, LiveConnector]
    tools: Mapping[str, LiveTool]
    aliases: Mapping[str, list[LiveTool]]  # By `<connector>.<alias>` and by the bare alias.
    versions: Mapping[int, LiveVersion]

    @cached_property
    def by_id(self) -> Mapping[int, LiveTool]:
        return {tool.id: tool for tool in self.tools.values()}

    @cached_property
    def masker(self) -> Masker:
        """For a call whose tool is unknown: it may have meant any of them, so every parameter is masked."""
        return Masker(mask=["*"])


def load(earlier: Catalogue | None = None) -> Catalogue:
    """Read it in the caller's transaction. Tools that nobody is granted count too: their rules mask refusals."""
    secrets = defaultdict(list)
    for secret in ConnectorSecret.objects.all():
        secrets[secret.connector_id].append(secret)
    connectors = {row.pk: LiveConnector(row, secrets[row.pk]) for row in Connector.objects.all()}

    rows = list(Tool.objects.filter(removed=False).only(*_COLUMNS))
    wanted = {row.version_id for row in rows if row.version_id}
    versions = {pk: version for pk, version in (earlier.versions if earlier else {}).items() if pk in wanted}
    fresh = SchemaVersion.objects.filter(pk__in=wanted - set(versions)).values_list("pk", "number", "digest", "spec")
    versions.update((pk, LiveVersion(number, digest, spec)) for pk, number, digest, spec in fresh)
    return assemble(connectors, rows, versions)


def assemble(
    connectors: Mapping[int, LiveConnector], rows: list[Tool], versions: Mapping[int, LiveVersion]
) -> Catalogue:
    """`connectors` and `versions` are by id. It needs no database."""
    tools, aliases = {}, defaultdict(list)
    for row in rows:
        assert row.version_id is not None
        connector, version = connectors[row.connector_id], versions[row.version_id]
        needs = approval_requirements.of(row).needs
        tool = LiveTool(
            row.pk,
            row.name,
            max(Risk(row.risk), needs.risk, key=list(Risk).index),
            f"{row.notice} {row.description}" if row.notice else row.description,
            approval_requirements.settings_in_force(row),
            connector,
            version,
            row.closed_at,
            bool(row.drift),
            needs.approve_writes,
            notice=row.notice,
            lost=frozenset(row.lost),
            refusals=tuple(DeclaredRefusal.model_construct(**each) for each in needs.refusals),
            given_labels=needs.labels,
        )
        tools[row.name] = tool
        for alias in row.stored_settings.get("aliases", ()):
            aliases[alias].append(tool)
            aliases[f"{connector.name}.{alias}"].append(tool)
    return Catalogue({each.name: each for each in connectors.values()}, tools, dict(aliases), versions)


_COLUMNS = (
    *("name", "risk", "description", "stored_settings", "connector", "version"),
    *("closed_at", "drift", "floor", "notice", "lost"),
)
