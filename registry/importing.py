"""Turns a connector's description of itself into tools and immutable schema versions."""

import asyncio
import hashlib
import io
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from django.conf import settings
from django.db import connection
from django.db.models import Max

from audit import exactjson
from registry import floors
from registry.adapters.base import Description, Document, Limits, Risk, ToolSpec
from registry.models import Connector, SchemaVersion, StoredDocument, Tool
from registry.secrets import ConnectorSecrets, digest_of
from registry.staff import Actor

DERIVED = ["version", "removed", "risk", "imported_risk", "description", "method", "path", "tags", "operation", "floor"]

_LOOKS = {
    "funds": "pay|payment|payout|refund|transfer|withdraw|withdrawal|charge|capture|remit|disburse|reimbursement|wire",
    "export": "export|download|dump|backup",
    "permissions": "permission|role|grant|acl|privilege|member|password|token|credential|secret|admin|impersonate",
}


@dataclass
class Report:
    """What an import did, by tool name."""

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    notable: dict[str, str] = field(default_factory=dict)  # New tools that look like `funds`, `export`, `permissions`.
    warnings: list[str] = field(default_factory=list)


def limits() -> Limits:
    database = {key: connection.settings_dict[key.upper()] for key in ("host", "port", "user")}
    return Limits(
        settings.REACH_MAX_REPLY_BYTES,
        settings.REACH_MAX_DOCUMENT_BYTES,
        settings.REACH_MAX_NESTING,
        tuple(map(Path, settings.REACH_FILE_ROOTS)),
        settings.REACH_HOME,
        database | {"dbname": connection.settings_dict["NAME"]},
    )


def looks_like(tool: Tool) -> str:
    """The dangerous tag that a tool's name and path suggest, if it is not yet held. A hint for staff, never a rule."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+", " ", f"{tool.short_name} {tool.path}").lower()
    for tag, pattern in _LOOKS.items():
        matters = tool.risk == Risk.WRITE or (tool.risk == Risk.READ and tag == "export")
        if matters and re.search(rf"\b({pattern})s?\b", words):
            return tag
    return ""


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


def describe(connector: Connector, document: Document | None) -> Description:
    secrets = ConnectorSecrets(connector, list(connector.secrets.all()) if connector.pk else [])

    async def ask() -> Description:
        adapter = connector.adapter_class(connector.config, secrets, limits())
        try:
            return await adapter.describe(document)
        finally:
            await adapter.aclose()

    with ThreadPoolExecutor(1) as thread:  # The caller's own may have a loop already.
        return thread.submit(asyncio.run, ask()).result()


def derive(tool: Tool, spec: ToolSpec, *, by: Actor = "system") -> None:
    """Fill in what follows from the tool's version and settings. A lower risk waits for signatures."""
    fill(tool, spec)
    floors.hold([tool], by=by)


def fill(tool: Tool, spec: ToolSpec) -> None:
    """`derive` for many tools: fill each, then pass them all to `floors.hold`."""
    tool.imported_risk, tool.method, tool.path = spec.risk, spec.method, spec.path
    tool.operation = floors.operation_of(spec)
    tool.description = tool.settings.description or spec.description
    tool.tags = list(dict.fromkeys([*spec.tags, *tool.settings.tags]))


def import_tools(connector: Connector, description: Description, *, by: Actor = "system") -> Report:
    """Give each new or changed tool a new version. A tool that has gone keeps its grants, and cannot be called."""
    report = Report(warnings=description.warnings)
    tools = connector.tools.annotate(digest=Max("version__digest"), newest=Max("versions__number"))
    known = {tool.name: tool for tool in tools}
    versions, same = [], []
    for spec in description.tools:
        name, digest = f"{connector.name}.{spec.name}", digest_of(spec)
        old = known.pop(name, None)
        if old and old.digest == digest and not old.removed:
            same.append(old)
            continue
        tool = old or Tool(connector=connector, name=name)
        fill(tool, spec)
        (report.changed if old else report.added).append(name)
        number = old.newest + 1 if old else 1
        versions.append(SchemaVersion(tool=tool, number=number, spec=exactjson.dumps(spec).decode(), digest=digest))

    # The connector's own settings and destination bear on the tools that did not change, too.
    touched = [version.tool for version in versions]
    moved = floors.hold([*touched, *same], by=by)
    new = [tool for tool in touched if not tool.pk]
    report.notable = {tool.name: tag for tool in new if (tag := looks_like(tool))}
    Tool.objects.bulk_create(new)
    for version in SchemaVersion.objects.bulk_create(versions, batch_size=100):
        version.tool.version, version.tool.removed = version, False
    floors.save(list({*touched, *moved}), DERIVED)
    report.removed = [name for name, tool in known.items() if not tool.removed]
    if report.removed:
        connector.tools.filter(name__in=report.removed).update(removed=True)
    return report
