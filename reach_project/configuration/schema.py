"""The JSON Schema of `reach.yaml`, made from the types that check it.

It serves editors, so it accepts all that apply accepts. Whether a rule fits its tool is for `reach test` to say.
"""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from permissions.rules import Exemption, Rules
from reach_project.configuration import variables
from reach_project.configuration.reading import AGENT_DUTIES, CONNECTOR_DUTIES, VERSION
from reach_project.configuration.selecting import Selector
from registry import adapters
from registry.adapters.base import JSON
from registry.settings import AgentSettings, ConnectorSettings, ToolSettings
from registry.units import UNITS, seconds

DIALECT = "http://json-schema.org/draft-07/schema#"  # The latest that every editor reads.
_REF = "#/definitions/{model}"
_VARIABLE = {"$ref": _REF.format(model="Variable")}


class _AsTyped(GenerateJsonSchema):
    """Describes what staff may type, where pydantic describes the value that it becomes."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: Any) -> JSON:
        takes_numbers = schema.get("coerce_numbers_to_str", self._config.coerce_numbers_to_str)
        return super().str_schema(schema) | ({"type": ["string", "number"]} if takes_numbers else {})

    def datetime_schema(self, schema: Any) -> JSON:
        return {"type": "string", "pattern": r"^\d{4}-\d\d-\d\d"}

    def tuple_schema(self, schema: Any) -> JSON:
        found = super().tuple_schema(schema)
        if "prefixItems" in found:  # The name that later drafts gave it.
            found["items"] = found.pop("prefixItems")
        return found

    def function_before_schema(self, schema: Any) -> JSON:
        """Such a function takes a short form, such as one name for a list or for a mapping."""
        if schema["function"]["function"] is seconds:
            return {"type": ["string", "number"], "pattern": rf"^\d+(\.\d+)? ?({'|'.join(UNITS)})?$"}
        found = super().function_before_schema(schema)
        if found.get("type") == "array":
            return {"anyOf": [found, found.get("items", {})]}
        return {"anyOf": [found, {"not": {"type": "object"}}]}


def of_model(model: type[BaseModel], title: str) -> JSON:
    found = model.model_json_schema(ref_template=_REF, schema_generator=_AsTyped)
    found["definitions"] = found.pop("$defs")
    return {"$schema": DIALECT, **found, "title": title}


def of_configuration() -> JSON:
    types = {name: adapters.load(name) for name in adapters.types() if not adapters.problem(name)}
    rules: list[type[BaseModel]] = [Rules, Selector, Exemption, ToolSettings]
    settings: list[type[BaseModel]] = [
        ConnectorSettings,
        AgentSettings,
        *(each.config_class for each in types.values()),
    ]
    refs, top = models_json_schema(
        [(model, "validation") for model in rules + settings], ref_template=_REF, schema_generator=_AsTyped
    )
    definitions: JSON = top["$defs"]
    own = {model: definitions.pop(_name(ref)) for (model, _mode), ref in refs.items()}
    for name in _reached([own[model] for model in settings], definitions) - _reached(
        [own[model] for model in rules], definitions
    ):
        definitions[name] = _with_variables(definitions[name])

    shared = _keys(own[ConnectorSettings], "connectors") | {key: _names("Staff, by name.") for key in CONNECTOR_DUTIES}
    shared["tools"] = _map(own[ToolSettings], "Adjustments to imported tools, by name.")
    definitions |= {f"connector.{key}": value for key, value in shared.items()}
    by_type = []
    for name, adapter in types.items():
        keys = {"type": {}, **{key: {"$ref": _REF.format(model=f"connector.{key}")} for key in shared}}
        keys |= _keys(own[adapter.config_class], "connectors")
        if adapter.document_key:
            keys[adapter.document_key] = {"type": "string", "description": "Its document, relative to this file."}
        is_this = {"properties": {"type": {"const": name}}, "required": [] if name == "rest" else ["type"]}
        by_type.append(
            {"if": is_this, "then": _object(keys) | {"required": own[adapter.config_class].get("required", [])}}
        )
    connector = {
        "type": "object",
        "properties": {"type": {"enum": adapters.types(), "default": "rest"}},
        "allOf": by_type,
    }

    grant = _object(
        {
            "tools": _names("Full names, such as erp.refund. A pattern needs two signatures."),
            "select": own[Selector] | {"description": "Tools by connector, risk and tag. Apply expands it to names."},
            **own[Rules]["properties"],
        }
    )
    grant["anyOf"] = [{"required": ["tools"]}, {"required": ["select"]}]
    role = {
        "description": {"type": ["string", "null"]},
        "exempt": own[Exemption],
        "grants": {"type": ["array", "null"], "items": grant},
    }
    agent = {"roles": _names("Its roles."), **{key: _names("Staff, by name.") for key in AGENT_DUTIES}}
    sections = {
        "version": {"enum": [VERSION, str(VERSION)]},
        "connectors": _map(connector, "The systems, by name."),
        "roles": _map(_object(role), "Sets of grants, by name."),
        "agents": _map(_object(agent | _keys(own[AgentSettings], "agents")), "The agents, by name."),
        "documents": _map({"type": "object"}, "Documents that `reach export` has embedded, by connector."),
    }
    definitions["Variable"] = {"type": "string", "pattern": rf"\$\{{{variables.NAME}\}}"}
    return {"$schema": DIALECT, "title": "Agent-Reach configuration", **_object(sections), "definitions": definitions}


def _object(properties: JSON) -> JSON:
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}


def _map(each: JSON, description: str) -> JSON:
    each = each | {"type": ["object", "null"]}
    return {"type": ["object", "null"], "description": description, "additionalProperties": each}


def _names(description: str) -> JSON:
    return {"type": ["array", "null"], "items": {"type": "string"}, "description": description}


def _name(ref: JSON) -> str:
    return str(ref["$ref"].rpartition("/")[2])


def _reached(value: Any, definitions: JSON) -> set[str]:
    """The names of the definitions that a schema uses, at any depth."""
    found: set[str] = set()
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, list):
            waiting += item
        elif isinstance(item, dict):
            waiting += item.values()
            if "$ref" in item and _name(item) not in found:
                found.add(_name(item))
                waiting.append(definitions[_name(item)])
    return found


def _keys(model: JSON, section: str) -> JSON:
    keys = model["properties"].items()
    return {key: each if key in variables.RULES[section] else _with_variables(each) for key, each in keys}


def _with_variables(schema: Any) -> Any:
    """The schema in which each single value may also be a variable."""
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") in ("integer", "number", "boolean") or schema.keys() & {"enum", "pattern"}:
        notes = {key: schema[key] for key in ("description", "default") if key in schema}
        return notes | {"anyOf": [{key: value for key, value in schema.items() if key not in notes}, _VARIABLE]}
    found = dict(schema)
    for key in found.keys() & {"items", "additionalProperties"}:
        found[key] = _with_variables(found[key])
    for key in found.keys() & {"properties", "patternProperties"}:
        found[key] = {name: _with_variables(each) for name, each in found[key].items()}
    if "anyOf" in found:
        found["anyOf"] = [_with_variables(each) for each in found["anyOf"]]
    return found
