"""A tool's input schema as agents are offered it, for every adapter, door and dialect.

A model provider refuses a whole request over one schema that it dislikes. Only the offer changes here: rules, events
and the system see the real names, and calls are checked against the real schema.
"""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from registry import paths
from registry.adapters import names
from registry.adapters.base import JSON

# Gemini has the strictest rule for a parameter's name, and Anthropic the only one for the fields inside it.
_PARAMETER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_FIELD = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_NOT_AT_THE_TOP = {"allOf", "anyOf", "oneOf", "not", "enum"}
_BESIDE_REF = {"$ref", "$defs", "description", "default"}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_LARGEST_EXACT = 2**53

# The keywords that hold a schema, a list of schemas, and schemas by name.
_ONE = {"items", "additionalProperties", "unevaluatedProperties", "unevaluatedItems", "propertyNames", "contains"}
_ONE |= {"not", "if", "then", "else"}
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs")


def aliases(schema: JSON) -> dict[str, str]:
    """An alias for each name that some provider refuses, by real name. No alias is a real name, in any case."""
    declared: set[str] = set()

    def collect(part: JSON) -> JSON:
        declared.update(names_in(part))
        return part

    _rewrite(schema, collect)
    top = {name for part in same_value(schema, schema) for name in names_in(part)}
    refused = {name for name in top if not _PARAMETER.fullmatch(name)}
    refused |= {name for name in declared if not _FIELD.fullmatch(name)}
    return names.aliases(sorted(refused), taken=declared)


def names_in(part: JSON) -> list[str]:
    """The fields that one schema names. A document may require a field that it does not describe."""
    return [*part.get("properties", ()), *part.get("required", ())]


def same_value(root: JSON, schema: Any) -> list[JSON]:
    """A schema with all the others that speak of the same value: its branches, and its conditional parts."""
    found: dict[int, JSON] = {}
    waiting = [schema]
    while waiting:
        for part in paths.branches(root, waiting.pop()):
            if id(part) not in found:
                found[id(part)] = part
                waiting += [part[keyword] for keyword in ("if", "then", "else") if keyword in part]
                waiting += part.get("dependentSchemas", {}).values()
    return list(found.values())


def offered(schema: JSON, alias_of: Mapping[str, str]) -> JSON:
    """A schema with the same meaning, under the aliases, that spells out what some clients will not assume."""
    found: JSON = _rewrite(schema, lambda part: _renamed(_spelt_out(part), alias_of))
    return found | {"type": "object", "properties": found.get("properties", {})}


def for_providers(schema: JSON) -> JSON:
    """An `offered` schema without the constraints that a provider refuses. The gateway still enforces them."""
    found: JSON = _rewrite(_flat(schema), _without_refused)
    return found


def _rewrite(schema: Any, change: Callable[[JSON], JSON]) -> Any:
    """A copy with `change` applied to each schema in it. Values such as a `default` are not schemas."""
    if not isinstance(schema, dict):
        return schema
    found = {}
    for keyword, value in schema.items():
        if keyword in _ONE:
            value = _rewrite(value, change)
        elif keyword in _LISTS:
            value = [_rewrite(part, change) for part in value]
        elif keyword in _MAPS:
            value = {name: _rewrite(part, change) for name, part in value.items()}
        found[keyword] = value
    return change(found)


def _as_object(schema: Any) -> JSON:
    """MCP clients of earlier revisions refuse the whole list over a schema that is `true` or `false`."""
    if isinstance(schema, dict):
        return schema
    return {} if schema else {"not": {}}


def _spelt_out(part: JSON) -> JSON:
    # It would make MCP clients copy the argument into a header, which proxies log.
    part.pop("x-mcp-header", None)
    if "array" in paths.types([part]):  # OpenAI, Gemini and VS Code refuse an array that does not say what it holds.
        part["items"] = _as_object(part.get("items", True))
    if fields := names_in(part):  # Gemini refuses a required name that is not among the properties beside it.
        described = part.get("properties", {})
        other = part.get("additionalProperties", True)
        if "patternProperties" in part:
            other = True
        part["properties"] = {name: _as_object(described.get(name, other)) for name in fields}
    return part


def _renamed(part: JSON, alias_of: Mapping[str, str]) -> JSON:
    if not alias_of:
        return part

    def alias(name: str) -> str:
        return alias_of.get(name, name)

    for name, field in part.get("properties", {}).items():
        if name in alias_of:  # Errors and the system's own words use the real name.
            description = f"Stands for `{name}`. {field.get('description', '')}".strip()
            part["properties"][name] = field | {"description": description}
    if "dependentRequired" in part:
        part["dependentRequired"] = {name: list(map(alias, more)) for name, more in part["dependentRequired"].items()}
    for keyword in ("properties", "dependentSchemas", "dependentRequired"):
        if keyword in part:
            part[keyword] = {alias(name): value for name, value in part[keyword].items()}
    if "required" in part:
        part["required"] = list(map(alias, part["required"]))
    return part


def _flat(schema: JSON) -> JSON:
    """Merge top-level `anyOf` and the like into one object, since providers refuse a tool that has them."""
    if not schema.keys() & {*_NOT_AT_THE_TOP, "$ref"}:
        return schema
    options: dict[str, list[JSON]] = {}
    for part in paths.branches(schema, schema):
        for name, field in part.get("properties", {}).items():
            if field not in options.setdefault(name, []):
                options[name].append(field)
    properties = {name: _any_of(fields) for name, fields in options.items()}
    properties |= {name: field for name, field in schema["properties"].items() if not _says_nothing(field)}
    always = [schema, *paths.objects([paths.referred(schema, schema), schema.get("allOf")])]
    hints = " ".join(part["description"] for part in always if "description" in part)
    kept = {key: value for key, value in schema.items() if key not in (*_NOT_AT_THE_TOP, "$ref")}
    required = sorted({name for part in always for name in part.get("required", ())})
    return kept | {"properties": properties, "required": required} | ({"description": hints} if hints else {})


def _says_nothing(field: JSON) -> bool:
    return field.keys() <= {"description"}


def _any_of(fields: list[JSON]) -> JSON:
    telling = [field for field in fields if not _says_nothing(field)] or fields[:1]
    return telling[0] if len(telling) == 1 else {"anyOf": telling}


def _without_refused(part: JSON) -> JSON:
    for keyword in _BOUNDS:  # A JavaScript client rounds such a bound up, and past 64 bits providers refuse it.
        if isinstance(part.get(keyword), int | Decimal) and abs(part[keyword]) > _LARGEST_EXACT:
            del part[keyword]
    if re.search(r"\\[pP]", part.get("pattern", "")):  # OpenAI takes no Unicode class, such as \p{L}.
        del part["pattern"]
    if "$ref" in part and not part.keys() <= _BESIDE_REF:  # Gemini allows nothing else beside a reference.
        part["allOf"] = [{"$ref": part.pop("$ref")}, *part.get("allOf", ())]
    return part
