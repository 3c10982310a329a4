"""Writes the configuration in the form that `reach apply` reads. The database holds secrets elsewhere."""

import base64
import re
from pathlib import Path
from typing import Any

import yaml
from django.db import transaction
from django.utils import timezone

from permissions import overrides
from permissions.models import Grant
from reach_project.configuration import state, variables
from reach_project.configuration.differences import summarise
from reach_project.configuration.reading import SECTIONS, VERSION
from reach_project.models import Applied
from registry import importing, lifecycle
from registry.adapters.base import JSON, BadConfig, Document
from registry.models import Connector, Tool
from registry.services import lock_policy

# We read YAML 1.2, where more is a number than PyYAML knows of.
_NUMBER_LIKE = re.compile(r"[-+.]|[\d_.+-]+([eE][-+]?\d+)?$|0[box]|(nan|inf|infinity|null|true|false)$", re.IGNORECASE)


@transaction.atomic
def export(*, embed: bool = False) -> tuple[str, list[str]]:
    """The YAML, and warnings. A document is named by its absolute path while that file is unchanged, else embedded."""
    lock_policy()
    top: JSON = {"version": VERSION} | {section: {} for section in SECTIONS}
    for (section, name), fields in state.current().items():
        top[section][name] = variables.escape(fields)
    warnings = _drop_removed_tools(top) + _drop_expired_grants(top)
    if narrowed := sorted(set(Grant.objects.exclude(narrowed={}).values_list("role__name", flat=True))):
        warnings.append(f"An empty home would ask for the whole of the narrowed wildcards of: {summarise(narrowed)}.")
    if waiting := list(lifecycle.pending(Tool.objects.all()).values_list("name", flat=True)):
        warnings.append(f"An empty home would get the versions that still wait here: {summarise(waiting)}.")
    for connector in Connector.objects.all():
        if (key := connector.adapter_class.document_key) and (document := importing.stored_document(connector)):
            path = "" if embed else _source(connector, document)
            top["connectors"][connector.name][key] = path or document.entry
            if not path:
                files = {name: _content(data) for name, data in document.files.items()}
                top.setdefault("documents", {})[connector.name] = files
    return yaml.dump(top, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120), warnings


def _source(connector: Connector, document: Document) -> str:
    row = Applied.objects.filter(section="connectors", name=connector.name).exclude(document_path="").first()
    try:
        if row and connector.adapter_class.collect(Path(row.document_path), importing.limits()) == document:
            return row.document_path
    except BadConfig:
        pass
    return ""


def _content(data: bytes) -> str | JSON:
    text = data.decode(errors="replace")
    return text if text.encode() == data and "\0" not in text else {"base64": base64.b64encode(data).decode()}


def _drop_removed_tools(top: JSON) -> list[str]:
    """No document could bring them back, so a file that named them would not apply in an empty home."""
    removed, dropped = set(Tool.objects.filter(removed=True).values_list("name", flat=True)), set()
    for name in removed:
        connector, _, tool = name.partition(".")
        if top["connectors"][connector].get("tools", {}).pop(tool, None):
            dropped.add(name)
    for role in top["roles"].values():
        for grant in list(role.get("grants", [])):
            dropped |= removed.intersection(grant["tools"])
            grant["tools"] = [name for name in grant["tools"] if name not in removed]
            if not grant["tools"]:
                role["grants"].remove(grant)
    return [f"Left out, since they are no longer offered: {summarise(sorted(dropped))}."] if dropped else []


def _drop_expired_grants(top: JSON) -> list[str]:
    """They allow nothing, and an empty home would refuse them."""
    now, roles = timezone.now(), []
    for name, role in top["roles"].items():
        grants = role.get("grants", [])
        current = [grant for grant in grants if not overrides.has_expired(grant, now)]
        if current != grants:
            role["grants"] = current
            roles.append(name)
    return [f"Left out, since they have expired: grants of {summarise(roles)}."] if roles else []


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def text(self, value: str) -> yaml.Node:
        style = "|" if "\n" in value.strip() else '"' if _NUMBER_LIKE.match(value) else None
        # PyYAML takes these for line breaks, and YAML 1.2 does not.
        return self.represent_scalar(
            "tag:yaml.org,2002:str", value, '"' if re.search("[\x85\u2028\u2029]", value) else style
        )

    def items(self, value: list[Any]) -> yaml.Node:
        short = all(isinstance(item, str) for item in value) and len(str(value)) < 80
        return self.represent_sequence("tag:yaml.org,2002:seq", value, flow_style=short)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(list, _Dumper.items)
