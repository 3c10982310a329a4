"""Dotted paths such as `body.lines.amount`. A path passes through arrays, so it can name many values."""

from collections.abc import Iterator, Sequence
from typing import Any


def values(data: Any, path: str) -> list[Any]:
    """Every value that the path names."""
    found = [data]
    for step in path.split("."):
        found = [item[step] for each in found for item in objects(each) if step in item]
    return found


def objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from objects(item)


def schemas(root: dict[str, Any], path: str | Sequence[str], *, star: bool = False) -> list[dict[str, Any]] | None:
    """The schemas of what a path names: none where it cannot exist, `None` where the schema does not say."""
    found = [root]
    for step in path.split(".") if isinstance(path, str) else path:
        parts = [part for each in found for part in alternatives(root, each)]
        if star and step == "*":  # Any one field.
            found = [field for part in parts for field in part.get("properties", {}).values()]
        else:
            found = [part["properties"][step] for part in parts if step in part.get("properties", {})]
        if not found:
            described = any("properties" in part or part.get("type") in _SCALARS for part in parts)
            return [] if described and not any(part.get("additionalProperties") for part in parts) else None
    return [part for each in found for part in alternatives(root, each)]


def alternatives(root: dict[str, Any], schema: Any) -> list[dict[str, Any]]:
    """A schema with all that it refers to, combines or holds as items."""
    found: dict[int, dict[str, Any]] = {}
    waiting = [schema]
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict) and id(part) not in found:
            found[id(part)] = part
            waiting += [root.get("$defs", {}).get(part.get("$ref", "").removeprefix("#/$defs/")), part.get("items")]
            waiting += [branch for keyword in ("allOf", "anyOf", "oneOf") for branch in part.get(keyword, ())]
    return list(found.values())


_SCALARS = ("string", "number", "integer", "boolean")
