"""Dotted paths such as `body.lines.amount`. A path passes through arrays, so it can name many values."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any


def values(data: Any, path: str | Sequence[str]) -> list[Any]:
    """Every value that the path names."""
    found = [data]
    for step in path.split(".") if isinstance(path, str) else path:
        found = [item[step] for each in found for item in objects(each) if step in item]
    return found


def dotted(path: Iterable[str | int]) -> str:
    """A place in the parameters, for a message."""
    return ".".join(str(step)[:100] for step in path) or "params"


def objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from objects(item)


def all_objects(value: Any) -> Iterator[dict[str, Any]]:
    """Every object in a JSON value, at any depth."""
    for item in objects(value):
        yield item
        for below in item.values():
            yield from all_objects(below)


def deeper_than(value: Any, depth: int) -> bool:
    """Whether a JSON value has more than so many levels of objects and arrays."""
    level = [value] if type(value) in (dict, list) else []
    for _ in range(depth):
        inside = (item.values() if type(item) is dict else item for item in level)
        level = [child for children in inside for child in children if type(child) in (dict, list)]
    return bool(level)


def properties(schema: dict[str, Any]) -> dict[str, Any]:
    found = schema.get("properties")
    return found if isinstance(found, dict) else {}


def all_names(schema: Any) -> set[str]:
    """The name of every field that a schema declares, at any depth."""
    return {name for part in all_objects(schema) for name in properties(part)}


def names_at(root: dict[str, Any], path: Sequence[str]) -> set[str]:
    """The declared fields of what a path names."""
    return {name for part in schemas(root, path) or () for name in properties(part)}


def strings(value: Any) -> Iterator[str]:
    """Every string in a JSON value, at any depth, without the keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from strings(part)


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
            return None if is_open(parts) else []
    return [part for each in found for part in alternatives(root, each)]


def alternatives(root: dict[str, Any], schema: Any) -> list[dict[str, Any]]:
    """A schema with all that it refers to, combines or holds as items."""
    return _reachable(root, schema, through_items=True)


def branches(root: dict[str, Any], schema: Any) -> list[dict[str, Any]]:
    """A schema with all that it refers to or combines."""
    return _reachable(root, schema, through_items=False)


def referred(root: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any] | None:
    """The target of a schema's `$ref`, if it has one."""
    target = root.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/"))
    return target if isinstance(target, dict) else None


def _reachable(root: dict[str, Any], schema: Any, *, through_items: bool) -> list[dict[str, Any]]:
    found: dict[int, dict[str, Any]] = {}
    waiting = [schema]
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict) and id(part) not in found:
            found[id(part)] = part
            waiting.append(referred(root, part))
            if through_items:
                waiting.append(part.get("items"))
            waiting += [branch for keyword in ("allOf", "anyOf", "oneOf") for branch in part.get(keyword, ())]
    return list(found.values())


def is_open(parts: Sequence[dict[str, Any]]) -> bool:
    """Whether a value with these `alternatives` may have fields that they do not list.

    Few documents say `additionalProperties: false`, so a list of fields counts as complete unless it says otherwise.
    """
    if any(other is not False for part in parts for other in other_fields(part)):
        return True
    if any(part.get("properties") or part.get("additionalProperties") is False for part in parts):
        return False
    kinds = types(parts)
    return "object" in kinds or not kinds.intersection(_SCALARS)


def other_fields(part: dict[str, Any]) -> list[Any]:
    """The schemas of the fields that an object has besides those that it names."""
    found = list(part.get("patternProperties", {}).values())
    if "additionalProperties" in part:
        found.append(part["additionalProperties"])
    return found


def types(parts: Sequence[dict[str, Any]]) -> set[str]:
    found: set[str] = set()
    for part in parts:
        kind = part.get("type", [])
        found.update(kind if isinstance(kind, list) else [kind])
    return found


_SCALARS = ("string", "number", "integer", "boolean")
