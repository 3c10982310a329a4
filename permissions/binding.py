"""Parameters that the gateway sets from the session, so that the model cannot choose them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from audit import exactjson
from registry.adapters.base import JSON


class BindingRefused(Exception):
    pass


def bind(data: Any, steps: list[str], value: Any, *, final: bool = False) -> Any:
    """A copy of `data` with the value at the path, in every item of an array. Refuses another value there.

    Parameters that are `final` must have it already.
    """
    if isinstance(data, list) and data:  # An empty one has no place for the value, and often means "no filter".
        return [bind(item, steps, value, final=final) for item in data]
    if not isinstance(data, dict):
        raise BindingRefused
    name, *rest = steps
    # Many systems read names without regard to case, and would take `Customer_ID` for the one that we set.
    if any(key != name and key.casefold() == name.casefold() for key in data):
        raise BindingRefused
    if final and name not in data:
        raise BindingRefused
    if rest:
        return data | {name: bind(data.get(name, {}), rest, value, final=final)}
    if name in data and _text(data[name]) not in (_text(value), _text([value])):
        raise BindingRefused
    return data | {name: value}


def normal_at(normalise: Callable[[JSON], JSON], steps: list[str], value: Any) -> Any:
    """The normal form that a value has as the parameter at this path. Raises `KeyError` if it has no such path."""
    found: Any = normalise(bind({}, steps, value))
    for step in steps:
        if not isinstance(found, dict):
            raise KeyError(step)
        found = found[step]
    return found


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    return exactjson.as_text(value)


def without(schema: JSON, bound: Iterable[Sequence[str]]) -> JSON:
    """The input schema that a session sees: with no bound parameter in it."""
    for path in bound:
        schema = _remove(schema, list(path), schema.get("$defs", {}), frozenset())
    return schema


def _remove(part: Any, steps: list[str], shared: JSON, seen: frozenset[str]) -> Any:
    if not isinstance(part, dict):
        return part
    part = dict(part)
    # A shared definition may be used elsewhere too, so change a copy of it in place of the reference.
    if (target := part.get("$ref", "").removeprefix("#/$defs/")) in shared and target not in seen:
        del part["$ref"]
        copy = _remove(shared[target], steps, shared, seen | {target})
        if not part:
            return copy
        return _remove(part, steps, shared, seen) | {"allOf": [copy, *part.get("allOf", ())]}
    for keyword in ("allOf", "anyOf", "oneOf"):
        if keyword in part:
            part[keyword] = [_remove(branch, steps, shared, seen) for branch in part[keyword]]
    if "items" in part:
        part["items"] = _remove(part["items"], steps, shared, seen)
    name, *rest = steps
    if name in (properties := part.get("properties", {})):
        if rest:
            part["properties"] = properties | {name: _remove(properties[name], rest, shared, frozenset())}
        else:
            part["properties"] = {key: value for key, value in properties.items() if key != name}
    if not rest and name in part.get("required", ()):
        part["required"] = [key for key in part["required"] if key != name]
    return part
