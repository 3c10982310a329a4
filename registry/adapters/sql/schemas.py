"""What a table's tools take and return, as JSON Schema."""

import copy
from collections.abc import Collection

from registry.adapters.base import JSON
from registry.adapters.schemas import nullable
from registry.adapters.sql import generated, values

FUNCTIONS = ["count", "count_distinct", "sum", "avg", "min", "max"]
OPAQUE = ("json", "array")  # Only whether these are null can be asked.
_WHERE = (
    "Filters by column, all of which must hold. A bare value must be exactly equal. "
    "Operators compare as the database does, which may ignore case."
)


def is_hidden(name: str, hidden: Collection[str]) -> bool:
    """Whether a grant's `hide` names this column, as the pipeline reads it: in any case, alone or under `rows`."""
    return any(path.casefold() in (name.casefold(), f"rows.{name.casefold()}") for path in hidden)


def also_hidden(operation: JSON, hidden: Collection[str]) -> set[str]:
    """The columns that the database computes from hidden ones."""
    if "statement" in operation:
        return generated.hidden_with(hidden, operation.get("generated", {}))
    return generated.hidden_with(hidden, generated.of_columns(operation["columns"]))


def closed(properties: JSON, required: Collection[str] = (), **more: object) -> JSON:
    needed = {"required": list(required)} if required else {}
    return {"type": "object", "properties": properties, "additionalProperties": False, **needed, **more}


def takes(operation: JSON, comments: dict[str, str]) -> JSON:
    action, columns = operation["action"], operation["columns"]
    notes = {name: {"description": comments[name]} if comments.get(name) else {} for name in columns}
    written = {name: _stored(column) | notes[name] for name, column in columns.items() if not column.get("fixed")}
    if action == "insert":
        required = [name for name in written if columns[name].get("required")]
        return closed({"values": closed(written, required, description="The new row.")}, ["values"])

    shared: JSON = {}
    filters = {name: _filter(column, shared) | notes[name] for name, column in columns.items()}
    if action == "select":
        return closed({"where": closed(filters, description=_WHERE), **_reading(operation)}) | {"$defs": shared}
    properties = {"where": closed(filters, minProperties=1, description=_WHERE)}
    if action == "update":
        properties["set"] = closed(written, minProperties=1, description="The new values.")
    return closed(properties, properties) | {"$defs": shared}


def gives(operation: JSON) -> JSON:
    if operation["action"] != "select":
        return {"type": "object", "properties": {"count": {"type": "integer"}, "key": {"type": "object"}}}
    row = {"type": "object", "properties": {name: {} for name in operation["columns"]}}
    return {"type": "object", "properties": {"rows": {"type": "array", "items": row}, "truncated": {"type": "boolean"}}}


def without(operation: JSON, schema: JSON, hidden: Collection[str]) -> JSON:
    """The schema with no trace of these columns."""
    gone = {name for name in operation["columns"] if is_hidden(name, hidden)} | also_hidden(operation, hidden)
    if not gone:
        return schema
    schema = copy.deepcopy(schema)
    properties = schema["properties"]
    for part in (properties[key] for key in ("where", "set", "values") if key in properties):
        part["properties"] = {name: each for name, each in part["properties"].items() if name not in gone}
        if "required" in part:
            part["required"] = [name for name in part["required"] if name not in gone]
    if operation["action"] == "select":
        kept = {name: column for name, column in operation["columns"].items() if name not in gone}
        properties.update(_reading(operation | {"columns": kept}))
    if "where" in properties:
        used = {each.get("$ref") for each in properties["where"]["properties"].values()}
        schema["$defs"] = {name: part for name, part in schema["$defs"].items() if f"#/$defs/{name}" in used}
    return schema


def _reading(operation: JSON) -> JSON:
    names = list(operation["columns"])
    plain = [name for name in names if operation["columns"][name]["kind"] not in OPAQUE]
    aggregate = {
        "fn": {"enum": FUNCTIONS},
        "column": {"enum": plain, "description": "Leave it out to count rows."},
        "order": {"enum": ["asc", "desc"], "description": "Sorts the groups by this figure, ahead of `order_by`."},
    }
    figures = "Figures over the matching rows, or over each group. They come back as `count` or as `sum_COLUMN`."
    return {
        "columns": _some(names, "The columns to return. By default, all.") | {"minItems": 1},
        "order_by": _some([*plain, *(f"-{name}" for name in plain)], "Columns to sort by. `-` in front is descending."),
        "limit": {"type": "integer", "minimum": 1, "description": f"At most {operation['max_rows']} rows come back."},
        "offset": {
            "type": "integer",
            "minimum": 0,
            "maximum": 2**53,
            "description": "Rows to skip, for the next page.",
        },
        "group_by": _some(plain, "Returns one row for each combination of these columns."),
        "aggregates": {"type": "array", "items": closed(aggregate, ["fn"]), "maxItems": 20, "description": figures},
    }


def _some(names: list[str], description: str) -> JSON:
    items = {"type": "string", "enum": list(dict.fromkeys(names))}
    return {"type": "array", "items": items, "uniqueItems": True, "description": description}


def _stored(column: JSON) -> JSON:
    schema = values.schema(column) | ({"maxLength": column["length"]} if "length" in column else {})
    return nullable(schema) if column.get("nullable") else schema


def _filter(column: JSON, shared: JSON) -> JSON:
    """Columns of one kind share a definition, which keeps a wide table's schema short."""
    operators: JSON = {"is_null": {"type": "boolean"}}
    if column["kind"] in OPAQUE:
        return closed(operators, minProperties=1)
    value = values.schema(column)
    operators |= dict.fromkeys(["eq", "ne"], nullable(value)) | dict.fromkeys(["lt", "lte", "gt", "gte"], value)
    operators["in"] = {"type": "array", "items": nullable(value)}
    if column["kind"] == "text":
        operators["like"] = {"type": "string", "description": "% is any text, _ is one character, and \\ escapes."}
    either = {"anyOf": [nullable(value), closed(operators, minProperties=1)]}
    if "choices" in column:
        return either
    name = "zoned_datetime" if column.get("zoned") else column["kind"]
    shared[name] = either
    return {"$ref": f"#/$defs/{name}"}
