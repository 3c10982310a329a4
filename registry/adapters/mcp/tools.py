"""Turns a server's list into tools. Nothing in it is trusted: one bad entry costs only that tool."""

from collections import Counter
from typing import Any

import mcp_types as types
from mcp.shared.inbound import find_invalid_x_mcp_header, x_mcp_header_map
from pydantic import ValidationError

from audit import exactjson
from registry import paths
from registry.adapters.base import JSON, BadConfig, Description, Document, Limits, Risk, ToolSpec
from registry.adapters.names import tool_names
from registry.adapters.rest.references import Files
from registry.adapters.rest.translate import Translator
from registry.adapters.schemas import compile_schema

LONGEST_ENTRY = 500_000
LONGEST_NAME = 256
LONGEST_DESCRIPTION = 10_000
_OPEN_ENDED = {"additionalProperties", "unevaluatedProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref"}
_OPEN_ENDED |= {"if", "dependentSchemas"}


def describe(entries: list[Any], limits: Limits) -> Description:
    found = Description([])
    named = [entry for entry in entries if isinstance(entry, dict) and _is_name(entry.get("name"))]
    if len(named) < len(entries):
        found.warnings.append(f"Skipped tools that have no usable name: {len(entries) - len(named)}.")
    uses = Counter(entry["name"] for entry in named)
    by_name = {entry["name"]: entry for entry in named}
    for name, entry in zip(tool_names([(given, "", "") for given in by_name]), by_name.values(), strict=True):
        notes: list[str] = []
        try:
            if uses[entry["name"]] > 1:
                raise BadConfig("The server lists it more than once.")
            found.tools.append(_tool(name, entry, limits, notes))
        except ValidationError as error:
            notes = [f"Skipped. Its `{error.errors()[0]['loc'][0]}` is not as MCP defines it."]
        except (ValueError, RecursionError) as error:
            notes = [f"Skipped. {str(error).splitlines()[0]}"]
        found.warnings.extend(f"{name}: {note[:300]}" for note in notes[:5])
    return found


def _is_name(name: Any) -> bool:
    return isinstance(name, str) and 0 < len(name) <= LONGEST_NAME and name.isprintable()


def _tool(name: str, entry: JSON, limits: Limits, notes: list[str]) -> ToolSpec:
    if len(text := exactjson.dumps(entry)) > LONGEST_ENTRY:
        raise BadConfig(f"It is larger than the limit of {LONGEST_ENTRY:,} bytes.")
    read = exactjson.parse(text, max_depth=limits.nesting)
    # Its hints are not read at all: a server can call anything harmless.
    tool = types.Tool.model_validate({key: read[key] for key in read.keys() & {"name", "description", "inputSchema"}})
    if problem := find_invalid_x_mcp_header(tool.input_schema):
        raise BadConfig(problem)
    inputs = _schema(tool.input_schema, "readOnly", limits, notes)
    if inputs.get("type") != "object":
        raise BadConfig("Its input schema must have the type `object`.")
    if "properties" in inputs and not inputs.keys() & _OPEN_ENDED:
        inputs["additionalProperties"] = False  # A grant cannot limit a parameter that nobody knows of.
    outputs = None
    if isinstance(read.get("outputSchema"), dict) and not _wraps_text(read["outputSchema"]):
        try:
            outputs = _schema(read["outputSchema"], "writeOnly", limits, notes)
        except ValueError:
            notes.append("Its output schema cannot be used, and is left out.")
    if len(description := tool.description or "") > LONGEST_DESCRIPTION:
        notes.append(f"Its description is cut to {LONGEST_DESCRIPTION:,} characters.")
    if not description and not tool.name.isascii():
        description = tool.name  # The tool's name has only its code points.
    headers = {token: list(path) for path, token in x_mcp_header_map(tool.input_schema).items()}
    return ToolSpec(
        name=name,
        description=description[:LONGEST_DESCRIPTION],
        risk=Risk.HIGH,
        input_schema=inputs,
        output_schema=outputs,
        operation={"name": tool.name, "headers": headers},
        method="CALL",
        path=f"/{tool.name}",
    )


def _wraps_text(schema: JSON) -> bool:
    """The adapter takes such a result out of its wrapper."""
    match schema.get("properties"):
        case {"result": dict(part), **others} if not others:
            options = [part, *part["anyOf"]] if isinstance(part.get("anyOf"), list) else [part]
            return any(
                each.get("type") == "string" or each.get("items") == {"type": "string"}
                for each in paths.objects(options)
            )
    return False


def _schema(source: JSON, omit: str, limits: Limits, notes: list[str]) -> JSON:
    """Any draft as 2020-12 that stands alone. The schemas of OpenAPI 3.1 are JSON Schema, so its translator serves."""
    files = Files(Document("schema.json", {"schema.json": exactjson.dumps(source | {"openapi": "3.1"})}), limits)
    translator = Translator(files, omit=omit, warnings=notes)
    schema = translator.standalone(translator.schema(files.root))
    compile_schema(schema)
    return schema
