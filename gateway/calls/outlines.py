"""Describes a value that is too large to show, by the paths that a model can then ask for."""

from collections import deque
from itertools import islice
from typing import Any

from registry.adapters.base import JSON

SAMPLE = 50  # The items of an array, and the fields of an object, that are looked at.
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


def outline(value: Any, room: int) -> JSON:
    """Its type and length, and in about `room` bytes its fields, outermost first."""
    found: JSON = {"type": _type(value)}
    if isinstance(value, dict | list | str):
        found["length"] = len(value)
    if isinstance(value, str):
        found["lines"] = value.count("\n") + (not value.endswith("\n"))
    fields: dict[str, str] = {}
    waiting = deque([("", [value])])
    while waiting:
        prefix, values = waiting.popleft()
        for name, below in _fields(values).items():
            path, described = prefix + name, _describe(below)
            room -= len(path.encode()) + len(described) + len('"":"",')
            if room < 0:
                return found | {"fields": fields, "more_fields": True}
            fields[path] = described
            waiting.append((f"{path}.", below))
    return found | {"fields": fields} if fields else found


def _type(value: Any) -> str:
    return _TYPES.get(type(value), "number")


def _fields(values: list[Any]) -> dict[str, list[Any]]:
    """The values that each field has in these objects, or in the items of these arrays."""
    found: dict[str, list[Any]] = {}
    for value in values[:SAMPLE]:
        items = value[:SAMPLE] if isinstance(value, list) else [value]
        for item in items:
            if isinstance(item, dict):
                for name, below in islice(item.items(), SAMPLE):
                    found.setdefault(name, []).append(below)
    return found


def _describe(values: list[Any]) -> str:
    value: Any = next((each for each in values if each is not None), None)
    is_long = isinstance(value, list) or (isinstance(value, str) and len(value) > 200)
    if is_long and len(values) == 1:
        return f"{_type(value)} of {len(value)}"
    return _type(value)
