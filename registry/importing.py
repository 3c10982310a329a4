"""Turns a connector's description of itself into tools and immutable schema versions."""

import hashlib
import io
import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from uuid import UUID

from django.conf import settings
from django.db import connection
from django.db.models import Max, prefetch_related_objects

from audit import exactjson
from registry import approval_requirements, danger, differences
from registry.adapters import names
from registry.adapters.base import Description, Document, Limits, Risk, ToolSpec
from registry.models import Connector, Patrol, SchemaVersion, StoredDocument, Tool
from registry.secrets import digest_of
from registry.staff import Actor

DERIVED = ["version", "removed", "risk", "imported_risk", "description", "method", "path", "tags", "operation", "floor"]
DERIVED += ["offered", "next_version", "leaving", "switch_at", "notice", "lost", "earliest", "drift"]


@dataclass
class Report:
    """What an import did, by tool name."""

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)  # Newly, for staff to accept a version or a removal.
    withdrawn: list[str] = field(default_factory=list)  # What waited is no longer offered.
    changes: dict[str, list[differences.Change]] = field(default_factory=dict)  # Of the changed, removed and waiting.
    notable: dict[str, str] = field(default_factory=dict)  # New tools held until classified, with their flags.
    warnings: list[str] = field(default_factory=list)
    cancelled: list[UUID] = field(default_factory=list)  # Held calls that could no longer run.
    kept: bool = False  # The system could not be asked, so its tools stay as they were.

    def by_outcome(self) -> dict[str, list[str]]:
        return {key: getattr(self, key) for key in ("added", "changed", "removed", "waiting", "withdrawn")}


def limits() -> Limits:
    database = {key: connection.settings_dict[key.upper()] for key in ("host", "port", "user")}
    return Limits(
        settings.REACH_MAX_REPLY_BYTES,
        settings.REACH_MAX_DOCUMENT_BYTES,
        settings.REACH_MAX_NESTING,
        tuple(map(Path, settings.REACH_FILE_ROOTS)),
        settings.REACH_HOME,
        database | {"dbname": connection.settings_dict["NAME"]},
        own_broker=settings.REACH_BROKER_URL,
    )


def spec_of(text: str) -> ToolSpec:
    fields = exactjson.loads(text)
    return ToolSpec(**fields | {"risk": Risk(fields["risk"]), "tags": tuple(fields["tags"])})


def document_digest(document: Document) -> str:
    return digest_of(
        [document.entry, {name: hashlib.sha256(data).hexdigest() for name, data in document.files.items()}]
    )


def stored_document(connector: Connector) -> Document | None:
    row = StoredDocument.objects.filter(connector_id=connector.pk).first()
    if row is None:
        return None
    with zipfile.ZipFile(io.BytesIO(row.archive)) as archive:
        return Document(row.entry, {name: archive.read(name) for name in archive.namelist()})


def store_document(connector: Connector, document: Document) -> None:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in document.files.items():
            archive.writestr(name, data)
    fields = {"entry": document.entry, "archive": buffer.getvalue(), "digest": document_digest(document)}
    StoredDocument.objects.update_or_create(connector=connector, defaults=fields)


def fill(tool: Tool, spec: ToolSpec) -> None:
    """Fill in what follows from the tool's version and settings. Then pass it to `approval_requirements.hold`."""
    tool.imported_risk, tool.method, tool.path = spec.risk, spec.method, spec.path
    # Not in the spec, whose digest approvals cover: a better guess must not make a new version of the tool.
    if spec.risk == Risk.READ and spec.method in danger.READ_METHODS and danger.changes_something(spec.name, spec.path):
        tool.imported_risk = Risk.WRITE
    tool.operation = approval_requirements.operation_of(spec)
    tool.description = tool.settings.description or spec.description
    tool.tags = list(dict.fromkeys([*spec.tags, *tool.settings.tags]))


def await_nothing(tool: Tool) -> None:
    tool.next_version, tool.leaving, tool.switch_at, tool.notice = None, False, None, ""


def switch(tool: Tool, version: SchemaVersion | None) -> None:
    """Make a version current, or with None remove the tool. Then `hold` it, and save `DERIVED`."""
    await_nothing(tool)
    if tool.drift:  # This version may not be the one that mends it, so the drift check should not wait for its hour.
        Patrol.objects.filter(pk=tool.connector_id).update(checked_at=None)
    tool.removed, tool.drift = version is None, ""
    if version:
        spec, old = spec_of(version.spec), spec_of(tool.version.spec) if tool.version else None
        if old and old.output_schema != spec.output_schema:
            tool.lost = sorted({*tool.lost, *differences.result_fields(old)} - differences.result_fields(spec))
        tool.version = version
        fill(tool, spec)


def specs_by_name(connector: Connector, description: Description) -> dict[str, ToolSpec]:
    """A stored tool with blanks in its name keeps that name, and with it its grants and settings."""
    specs = {f"{connector.name}.{spec.name}": spec for spec in description.tools}
    stored = list(connector.tools.filter(removed=False).only("name", "operation", "connector"))
    new = specs.keys() - {tool.name for tool in stored}
    for tool in (tool for tool in stored if tool.name not in specs):
        for name in [name for name in new if names.is_blanked(tool.short_name, specs[name].name)]:
            if approval_requirements.operation_of(specs[name]) == tool.operation:
                specs[tool.name] = replace(specs.pop(name), name=tool.short_name)
                new.remove(name)
                break
    return specs


def import_tools(
    connector: Connector,
    description: Description | None,
    *,
    accept_breaking: bool = False,
    edited: bool = False,
    by: Actor = "system",
) -> Report:
    """Give each new or changed tool a new version. One that could break a caller waits for staff, as a removal does.

    `edited` says that staff have just changed the settings from which the tools are made. That holds at once: they may
    have hidden a column. A tool that has gone keeps its grants, and cannot be called. With no `description`, the
    connector offers what it last did.
    """
    report = Report(warnings=description.warnings if description else [])
    specs = specs_by_name(connector, description) if description else {}
    known = {tool.name: tool for tool in connector.tools.annotate(newest=Max("versions__number"))}
    digests = {name: digest_of(specs[name]) if name in specs else "" for name in (*specs, *known)}
    differing = [tool for name, tool in known.items() if description and tool.offered != digests[name]]
    prefetch_related_objects(differing, "version")
    added = [Tool(connector=connector, name=name) for name in specs if name not in known]
    for tool in added:
        fill(tool, specs[tool.name])
    Tool.objects.bulk_create(added)

    versions = {
        tool: SchemaVersion(
            tool=tool,
            number=getattr(tool, "newest", 0) + 1,
            spec=exactjson.dumps(specs[tool.name]).decode(),
            digest=digests[tool.name],
        )
        for tool in (*added, *differing)
        if digests[tool.name] not in ("", tool.version and tool.version.digest)
    }
    SchemaVersion.objects.bulk_create(versions.values(), batch_size=100)
    for tool in added:
        tool.offered, tool.version = digests[tool.name], versions[tool]
        report.added.append(tool.name)
    for tool in differing:
        tool.offered = digests[tool.name]
        _offer(tool, versions.get(tool, tool.version) if tool.offered else None, report, edited=edited)
    accepted = [tool for tool in known.values() if tool.pending] if accept_breaking else []
    for tool in accepted:
        _apply(tool, tool.next_version, report)
    report.waiting = [name for name in report.waiting if known[name].pending]

    # The connector's own settings and destination bear on the tools that did not change, too.
    moved = approval_requirements.hold([tool for tool in (*added, *known.values()) if not tool.removed], by=by)
    approval_requirements.save(list({*added, *differing, *accepted, *moved}), DERIVED)
    report.notable = {tool.name: tag for tool in added if (tag := approval_requirements.flag(tool))}
    return report


def _offer(tool: Tool, version: SchemaVersion | None, report: Report, *, edited: bool) -> None:
    """What its connector now says of a known tool takes the place of whatever waited."""
    waited = tool.pending
    await_nothing(tool)
    if version == (None if tool.removed else tool.version):
        report.withdrawn += [tool.name] * waited
        return
    changes = report.changes[tool.name] = changes_to(tool, version)
    # Such a system's own words go straight to a model, so a person reads every change to them.
    reviewed = tool.connector.adapter_class.unclassified and version not in (None, tool.version)
    if reviewed or (differences.breaking(changes) and not edited):
        tool.next_version, tool.leaving = version, version is None
        report.waiting.append(tool.name)
    else:
        _apply(tool, version, report)
        if edited and version:
            tool.earliest = version.number


def changes_to(tool: Tool, version: SchemaVersion | None) -> list[differences.Change]:
    """From its current version to this one, or to its removal."""
    assert tool.version is not None
    return differences.between(spec_of(tool.version.spec), spec_of(version.spec) if version else None)


def _apply(tool: Tool, version: SchemaVersion | None, report: Report) -> None:
    if tool.name not in report.changes:
        report.changes[tool.name] = changes_to(tool, version)
    (report.changed if version else report.removed).append(tool.name)
    switch(tool, version)
