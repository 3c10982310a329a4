"""Stored tools get the risk that an import now gives them. No version changes, so approvals and keys stay valid."""

from typing import Any

from django.db import migrations

from registry import adapters, danger

DANGEROUS_TAGS = {"funds", "export", "permissions"}


def raise_risks(apps: Any, schema_editor: Any) -> None:
    tools = apps.get_model("registry", "Tool").objects.using(schema_editor.connection.alias)
    for tool in tools.exclude(imported_risk="high").select_related("connector"):
        name, before = tool.name.partition(".")[2], (tool.risk, tool.imported_risk)
        tags = {tag.casefold() for tag in tool.stored_settings.get("tags", ())}
        classified = bool(tool.stored_settings.get("risk") or tags & DANGEROUS_TAGS)
        reads = tool.imported_risk == "read" and tool.method in danger.READ_METHODS
        if reads and danger.changes_something(name, tool.path):
            _make_a_write(tool, classified)
        flagged = not classified and danger.looks_like(name, tool.path, tool.imported_risk)
        if flagged and not _connector_classifies(tool.connector, name, tool.path):
            tool.risk = "high"
        if before != (tool.risk, tool.imported_risk):
            tool.save(update_fields=["risk", "imported_risk", "floor"])


def _make_a_write(tool: Any, classified: bool) -> None:
    tool.imported_risk = tool.floor["basis"]["imported"] = "write"
    if classified:
        return
    for side in (tool.floor["needs"], tool.floor["wanted"]):
        if side["risk"] == "read":
            side["risk"] = "write"
    tool.risk = tool.floor["needs"]["risk"]


def _connector_classifies(connector: Any, name: str, path: str) -> bool:
    if adapters.problem(connector.type):
        return False
    return adapters.load(connector.type).config_class.model_validate(connector.stored_config).is_classified(name, path)


class Migration(migrations.Migration):
    dependencies = [("registry", "0001_initial")]
    operations = [migrations.RunPython(raise_risks, migrations.RunPython.noop)]
