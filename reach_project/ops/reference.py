"""The configuration reference, as Markdown, from the same declarations that the gateway reads its settings with."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from permissions.rules import Exemption, Rules
from reach_project.conf.variables import VARIABLES
from reach_project.configuration.selecting import Selector
from registry import adapters
from registry.adapters.base import JSON
from registry.settings import AgentSettings, ConnectorSettings, ToolSettings

INTRODUCTION = """\
# Reference

`reach reference` prints this page from the code.
[Configuration](operators/configuration.md) shows how the keys fit together.

## Environment

A variable that may hold a secret can instead be given as `NAME_FILE`, the path of a file that holds the value.
"""
SECTIONS: list[tuple[str, str, type[BaseModel]]] = [
    ("Every connector", "`connectors.NAME`, beside `type`, `tools`, `owners` and `approvers`.", ConnectorSettings),
    ("A tool", "`connectors.NAME.tools.TOOL`.", ToolSettings),
    ("A grant", "`roles.NAME.grants`, beside `tools` or `select`.", Rules),
    ("A selection of tools", "`select` in a grant.", Selector),
    ("An exemption", "`roles.NAME.exempt`.", Exemption),
    ("An agent", "`agents.NAME`, beside `roles` and `owners`.", AgentSettings),
]


def markdown() -> str:
    rows = [(f"`{name}`", str(variable.shown), variable.meaning) for name, variable in VARIABLES.items()]
    parts = [INTRODUCTION, _table("Variable", rows)]
    for title, place, model in SECTIONS:
        parts += [f"## {title}\n\nUnder {place}\n", _table("Key", list(_keys(model)))]

    shown: dict[tuple[tuple[str, str, str], ...], str] = {}
    for name in adapters.types():
        if problem := adapters.problem(name):
            parts.append(f"## `type: {name}`\n\n{problem}\n")
            continue
        adapter = adapters.load(name)
        groups: dict[str, list[tuple[str, str, str]]] = {}
        for row in _keys(adapter.config_class):
            groups.setdefault(row[0].strip("`").partition(".")[0], []).append(row)
        rows = [(f"`{key}`", "", "The system's own description, as a file.") for key in [adapter.document_key] if key]
        for key, group in groups.items():
            first = shown.setdefault(tuple(group), name)
            rows += group if first == name or len(group) == 1 else [(f"`{key}`", "", f"As for `type: {first}`.")]
        parts += [f"## `type: {name}`\n", _table("Key", rows)]
    return "\n".join(parts)


def _table(first: str, rows: list[tuple[str, str, str]]) -> str:
    lines = [(first, "Default", "Meaning"), ("---",) * 3, *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def _keys(model: type[BaseModel]) -> Iterator[tuple[str, str, str]]:
    root = model.model_json_schema()
    yield from dict.fromkeys(_rows(root, root, "", ()))


def _rows(root: JSON, schema: JSON, prefix: str, above: tuple[str, ...]) -> Iterator[tuple[str, str, str]]:
    for key, field in schema.get("properties", {}).items():
        forms = list(_forms(root, field, f"{prefix}{key}"))
        choices = [value for _, form in forms for value in form.get("enum", [form["const"]] if "const" in form else [])]
        meaning = f"{field.get('description', '')} {' | '.join(f'`{value}`' for value in choices)}".strip()
        nested = [(path, form) for path, form in forms if "properties" in form and form["title"] not in above]
        default = "" if nested else _shown(field.get("default"))
        if key in schema.get("required", ()):
            default = "required"
        if not meaning and key == "secret":
            meaning = "The secret's name, never its value."
        if meaning or not nested:
            yield f"`{prefix}{key}`", default, meaning
        for path, form in nested:
            yield from _rows(root, form, f"{path}.", (*above, form["title"]))


def _forms(root: JSON, schema: Any, path: str) -> Iterator[tuple[str, JSON]]:
    """What a key can hold, with the path to it."""
    if isinstance(schema, dict):
        if "$ref" in schema:
            schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
        yield path, schema
        for branch in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
            yield from _forms(root, branch, path)
        yield from _forms(root, schema.get("items"), f"{path}[]")
        for values in (schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()):
            yield from _forms(root, values, f"{path}.NAME")


def _shown(default: Any) -> str:
    if default in (None, "", [], {}):
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"
