"""Stored tools get the risk that an import now gives them. No version changes, so approvals and keys stay valid."""

from typing import Any

from django.db import migrations

from registry import adapters, danger

DANGEROUS_TAGS = {"funds", "export", "permissions"}


def raise_risks(apps: Any, schema_editor: Any) -> None:
    tools = apps.get_model("registry", "Tool").objects.using(schema_editor.connection.alias)
    writes, flags = _guesses(tools)
    for tool in tools.exclude(imported_risk="high").select_related("connector"):
        name, before = tool.name.partition(".")[2], (tool.risk, tool.imported_risk)
        tags = {tag.casefold() for tag in tool.stored_settings.get("tags", ())}
        classified = bool(tool.stored_settings.get("risk") or tags & DANGEROUS_TAGS)
        if _is_read(tool) and danger.changes_something(name, tool.path):
            _make_a_write(tool, classified)
        elif tool.risk == "read" and not classified and writes.intersection(_addresses(tool)):
            tool.risk = tool.floor["needs"]["risk"] = "write"
        flag = danger.looks_like(name, tool.path, tool.imported_risk)
        if not flag:
            flag = next((flags[address] for address in _addresses(tool) if address in flags), "")
            if flag:
                tool.floor["twin_flag"] = flag
        if flag and not classified and not _connector_classifies(tool.connector, name, tool.path):
            tool.risk = "high"
        if flag or before != (tool.risk, tool.imported_risk):
            tool.save(update_fields=["risk", "imported_risk", "floor"])


def _addresses(tool: Any) -> list[str]:
    return [address for _host, address in tool.floor.get("basis", {}).get("addresses", ())]


def _guesses(tools: Any) -> tuple[set[str], dict[str, str]]:
    """The addresses of the reads that write, and each flag by address: a tool's twins share both."""
    writes: set[str] = set()
    flags: dict[str, str] = {}
    for tool in tools.filter(removed=False):
        name, risk = tool.name.partition(".")[2], tool.imported_risk
        if _is_read(tool) and danger.changes_something(name, tool.path):
            writes.update(_addresses(tool))
            risk = "write"
        if flag := danger.looks_like(name, tool.path, risk):
            flags |= dict.fromkeys(_addresses(tool), flag)
    return writes, flags


def _is_read(tool: Any) -> bool:
    return bool(tool.imported_risk == "read" and tool.method in danger.READ_METHODS)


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
