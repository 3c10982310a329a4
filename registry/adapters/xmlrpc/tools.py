"""Makes tools of declared methods, and of what a server says about its own."""

from typing import Any

from audit import exactjson
from registry.adapters.base import JSON, BadConfig, Risk, ToolSpec
from registry.adapters.names import tool_names
from registry.adapters.schemas import closed_object, described
from registry.adapters.xmlrpc import values
from registry.adapters.xmlrpc.config import Kind, Method, Parameter, Value

_SCHEMAS: dict[Kind, JSON] = {
    "string": {"type": "string"},
    "int": {"type": "integer"},
    "double": {"type": "number"},
    "boolean": {"type": "boolean"},
    "datetime": {"type": "string", "pattern": "^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}$"},
    "base64": {"type": "string", "contentEncoding": "base64"},
    "array": {"type": "array"},
    "struct": {"type": "object"},
    "any": {},
}
_SPELLINGS: dict[str, Kind] = {kind: kind for kind in _SCHEMAS}
_SPELLINGS |= {"i4": "int", "i8": "int", "dateTime.iso8601": "datetime"}
_UNTYPED = {"args": {"type": "array", "description": "The method's arguments, in order."}}


def listed(pattern: Method, signatures: Any, help_text: Any) -> tuple[Method, bool]:
    """A method as its server tells of it, and whether that gives its parameters."""
    params, typed = pattern.params, True
    match signatures:
        case _ if params:
            pass
        case [[_result, *kinds]]:
            params = tuple(
                Parameter(name=f"arg{at}", type=_SPELLINGS.get(str(kind), "any")) for at, kind in enumerate(kinds, 1)
            )
        case _:
            typed = False
    description = pattern.description or (help_text[:2000] if isinstance(help_text, str) else "")
    return Method(description=description, risk=pattern.risk or Risk.HIGH, params=params), typed


def specs(methods: dict[str, tuple[Method, bool]]) -> list[ToolSpec]:
    keys = sorted(methods)
    names = tool_names([(key, "", "") for key in keys])
    return [_spec(name, key, *methods[key]) for name, key in zip(names, keys, strict=True)]


def _spec(name: str, key: str, method: Method, typed: bool) -> ToolSpec:
    target, risk = method.method or key, method.risk or Risk.WRITE
    if target == "system.multicall":
        raise BadConfig(f"methods.{key}: system.multicall would reach every other method without a grant.")
    params = exactjson.loads(exactjson.dumps([each.model_dump(exclude_defaults=True) for each in method.params]))
    for at, each in enumerate(params):
        try:
            values.encode(each.get("value"), each, "")
        except values.Unsendable as unsendable:
            raise BadConfig(f"methods.{key}.params.{at}: its value {unsendable.problem.problem}.") from None
    schema = _struct({each.name: each for each in method.params if each.name})
    return ToolSpec(
        name=name,
        description=method.description,
        risk=risk,
        input_schema=schema if typed else schema | {"properties": _UNTYPED},
        operation={"method": target, "params": params if typed else None},
        method="CALL",
        path=f"/{target}",
    )


def _struct(fields: dict[str, Any]) -> JSON:
    required = sorted(name for name, value in fields.items() if value.required)
    return closed_object({name: _schema(value) for name, value in fields.items()}, required)


def _schema(value: Value) -> JSON:
    schema = _SCHEMAS[value.type] if value.fields is None else _struct(value.fields)
    items = {"items": _schema(value.items)} if value.items else {}
    return described(schema | items, value.description)
