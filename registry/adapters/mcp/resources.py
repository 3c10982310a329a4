"""A server's resources as read tools, so that grants, audit and `hide` apply to them as to any call."""

import re
from collections.abc import Collection
from urllib.parse import unquote

from registry.adapters.base import JSON, OutcomeUnknown, Problem, Result, Risk, ToolSpec

READ = "resources/read"
# Each method that lists, with the key of its entries.
LISTS = {"resources/list": "resources", "resources/templates/list": "resourceTemplates"}

_CURSOR = {"cursor": {"type": "string", "description": "From `next` in the answer before."}}
_URI = {"uri": {"type": "string", "minLength": 1, "description": "A listed URI, or a template filled in."}}
_TOOLS: dict[str, tuple[str, JSON]] = {
    "resources/list": ("List the server's resources, with the URI of each.", {"properties": _CURSOR}),
    "resources/templates/list": ("List the patterns of the URIs of further resources.", {"properties": _CURSOR}),
    READ: ("Read one of the server's resources.", {"properties": _URI, "required": ["uri"]}),
}


def tools(methods: Collection[str], taken: Collection[str]) -> list[ToolSpec]:
    """A tool for each method. The server's own tools keep their names, which grants may already use."""
    found = []
    for method in methods:
        description, schema = _TOOLS[method]
        name = method.replace("/", "_")
        while name in taken:
            name = f"mcp_{name}"
        found.append(
            ToolSpec(
                name=name,
                description=description,
                risk=Risk.READ,
                input_schema={"type": "object", **schema, "additionalProperties": False},
                operation={"method": method},
                method="READ",
                path=f"/{method}",
            )
        )
    return found


def vet(params: JSON) -> list[Problem]:
    """A grant that allows the URIs under a prefix must not be left by `..`, in any spelling that a server resolves."""
    path = re.sub(r"[\x00-\x20]", "", unquote(unquote(params["uri"])))
    if {".", ".."}.intersection(re.split(r"[/\\?#]", path)):
        return [Problem("uri", "has a `.` or `..` segment", "a URI as the server lists it")]
    return []


def page(method: str, result: JSON) -> Result:
    key, cursor = LISTS[method], result.get("nextCursor")
    if not isinstance(result.get(key), list):
        raise OutcomeUnknown("The reply holds no list.")
    return Result({key: result[key]}, next=None if cursor is None else {"cursor": cursor})


def as_tool_result(result: JSON) -> JSON:
    """What was read, as a tool that embeds those resources would give it."""
    if not isinstance(result.get("contents"), list):
        raise OutcomeUnknown("The reply holds no resource.")
    return {"content": [{"type": "resource", "resource": each} for each in result["contents"]]}
