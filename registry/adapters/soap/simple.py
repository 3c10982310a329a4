"""XML Schema's simple types: their JSON Schemas, and their values as text and back.

In an operation a simple type is `{"is": built-in name}`, or `{"list": simple type}`.
"""

import re
from decimal import Decimal
from typing import Any

from lxml import etree

from audit import exactjson
from registry.adapters.base import JSON
from registry.adapters.schemas import compile_schema, described
from registry.adapters.soap.files import ENCODING, ENCODING_12, XS, local
from registry.adapters.soap.index import Index, Node

_BITS = {"byte": 8, "short": 16, "int": 32, "long": 64}
_INTEGERS: dict[str, JSON] = {
    "integer": {},
    "positiveInteger": {"minimum": 1},
    "nonNegativeInteger": {"minimum": 0},
    "negativeInteger": {"maximum": -1},
    "nonPositiveInteger": {"maximum": 0},
    **{name: {"minimum": -(2 ** (bits - 1)), "maximum": 2 ** (bits - 1) - 1} for name, bits in _BITS.items()},
    **{f"unsigned{name.title()}": {"minimum": 0, "maximum": 2**bits - 1} for name, bits in _BITS.items()},
}
_NUMBERS = ("decimal", "float", "double")
_TEXTS = ("string", "normalizedString", "token", "anySimpleType", "anyType")
# Text with a syntax of its own. JSON Schema's formats differ from these, as in demanding a time zone.
_EXAMPLES = {
    "dateTime": "2026-01-31T09:30:00Z",
    "date": "2026-01-31",
    "time": "09:30:00",
    "duration": "P1DT12H",
    "gYear": "2026",
    "gYearMonth": "2026-01",
    "gMonth": "--01",
    "gMonthDay": "--01-31",
    "gDay": "---31",
    "base64Binary": "aGVsbG8=",
    "hexBinary": "0FB7",
    "anyURI": "urn:example:a",
    "language": "en-GB",
    **dict.fromkeys(["Name", "NCName", "NMTOKEN", "NMTOKENS", "QName", "ID"], "name"),
}
_AS_NAMES = {"IDREF": "NCName", "IDREFS": "NMTOKENS", "ENTITY": "NCName", "base64": "base64Binary"}
_CHECKED = [*_EXAMPLES, *_INTEGERS, *_NUMBERS, "boolean"]
_ELEMENTS = "".join(f'<element name="{name}" type="{name}"/>' for name in _CHECKED)
_SYNTAX = etree.XMLSchema(etree.XML(f'<schema xmlns="{XS[1:-1]}">{_ELEMENTS}</schema>'))
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_BOUNDS = {
    "minInclusive": "minimum",
    "maxInclusive": "maximum",
    "minExclusive": "exclusiveMinimum",
    "maxExclusive": "exclusiveMaximum",
}
ANY: JSON = {"is": "anyType"}
Simple = tuple[JSON, JSON]  # The type for the operation, and its JSON Schema.


class Unfit(Exception):
    def __init__(self, problem: str, expected: str) -> None:
        self.problem, self.expected = problem, expected


def builtin(name: str) -> Simple | None:
    if not name.startswith((XS, ENCODING, ENCODING_12)):
        return None
    name = _AS_NAMES.get(local(name), local(name))
    if name in _INTEGERS:
        return {"is": name}, {"type": "integer", **_INTEGERS[name]}
    if name in (*_NUMBERS, "boolean"):
        return {"is": name}, {"type": "boolean" if name == "boolean" else "number"}
    if name in _EXAMPLES:
        return {"is": name}, {"type": "string", "description": f"An XML Schema {name}.", "examples": [_EXAMPLES[name]]}
    return ({"is": name}, {"type": "string"}) if name in _TEXTS[:3] else (ANY, {})


def named(index: Index, name: str) -> Simple:
    return builtin(name) or declared(index, index.find("simpleType", name))


def within(index: Index, node: Node, attribute: str) -> Simple:
    """The type that a node names in this attribute, or holds."""
    if name := node.reference(attribute):
        return named(index, name)
    inner = node.child("simpleType")
    return declared(index, inner) if inner else ({"is": "string"}, {"type": "string"})


def declared(index: Index, node: Node) -> Simple:
    if step := node.child("restriction"):
        kind, schema = restricted(within(index, step, "base"), step)
    elif step := node.child("list"):
        item, each = within(index, step, "itemType")
        kind, schema = {"list": item}, {"type": "array", "items": each}
    else:
        step = node.child("union") or node
        members = [named(index, step.named(name)) for name in step.get("memberTypes").split()]
        members += [declared(index, inner) for inner in step.children("simpleType")]
        branches = [each if "is" in member else {"type": "string"} for member, each in members]
        typed = [member for member, each in members if each.get("type") in ("integer", "number", "boolean")]
        kind, schema = {"is": "anySimpleType", "union": typed}, {"anyOf": branches or [{"type": "string"}]}
    return kind, described(schema, node.documentation)


def restricted(base: Simple, step: Node) -> Simple:
    kind, schema = dict(base[0]), dict(base[1])
    numeric = schema.get("type") in ("integer", "number")
    if listed := [read(kind, each.get("value")) for each in step.children("enumeration")]:
        schema = {key: schema[key] for key in ("type", "description") if key in schema} | {"enum": listed}
    for facet in step.children(*_BOUNDS) if numeric else ():
        if not isinstance(bound := read(kind, facet.get("value")), str):
            schema[_BOUNDS[facet.kind]] = bound
    for facet in step.children("totalDigits", "fractionDigits"):
        kind[facet.kind] = int(facet.get("value"))
    for facet in step.children("length", "minLength", "maxLength") if "Binary" not in kind.get("is", "") else ():
        for side in ("min", "max") if facet.kind == "length" else (facet.kind[:3],):
            schema[side + ("Items" if "list" in kind else "Length")] = int(facet.get("value"))
    patterns = [each.get("value") for each in step.children("pattern")]
    if patterns and schema.get("type") == "string" and (pattern := _anchored("|".join(patterns))):
        schema |= {"allOf": [*schema.get("allOf", ()), {"pattern": schema["pattern"]}]} if "pattern" in schema else {}
        schema["pattern"] = pattern
    return kind, schema


def _anchored(pattern: str) -> str:
    """Empty where only XML Schema has the syntax. The system then checks it."""
    if re.search(r"\\[iIcCwW]|-\[", pattern):
        return ""
    tokens = re.findall(r"\\.|\[(?:\\.|[^\]\\])*\]|.", pattern, re.DOTALL)
    found = f"^(?:{''.join(re.escape(each) if each in '^$' else each for each in tokens)})$"
    try:
        compile_schema({"pattern": found})
    except ValueError:
        return ""
    return found


def spell(kind: JSON, value: Any) -> str:
    """A value as XML text. Raises `Unfit`."""
    if "list" in kind and isinstance(value, list):
        items = [spell(kind["list"], item) for item in value]
        if any(item.split() != [item] for item in items):
            raise Unfit("has an item that is empty or holds a space", "items without spaces")
        return " ".join(items)
    name = kind.get("is")
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | Decimal):
        text = format(Decimal(value), "f")
        whole, _, fraction = text.lstrip("-").partition(".")
        places = len(fraction.rstrip("0"))
        if places > kind.get("fractionDigits", places):
            raise Unfit("has too many decimal places", f"at most {kind['fractionDigits']}")
        if (digits := len(whole.lstrip("0")) + places) > kind.get("totalDigits", digits):
            raise Unfit("has too many digits", f"at most {kind['totalDigits']}")
        return str(int(value)) if name in _INTEGERS and not places else text
    if not isinstance(value, str):
        raise Unfit("is not a single value", "text, a number or a boolean")
    if _NOT_XML.search(value):
        raise Unfit("holds a control character that XML cannot carry", "text without control characters")
    if name in _CHECKED:
        (element := etree.Element(name)).text = value
        if not _SYNTAX.validate(element):
            raise Unfit(f"is not a valid {name}", f"a value such as {_EXAMPLES.get(name, '1')}")
    return value


def read(kind: JSON, text: str) -> Any:
    """Text that does not fit its type stays text."""
    if "list" in kind:
        return [read(kind["list"], item) for item in text.split()]
    name, bare = kind["is"], text.strip()
    if name in _TEXTS:
        # In a union, "007" may be a code. Only what spells back the same is a number.
        values = (read({"is": member["is"]}, text) for member in kind.get("union", ()))
        return next((each for each in values if isinstance(each, int | Decimal) and spell(ANY, each) == bare), text)
    if name == "boolean":
        return {"true": True, "1": True, "false": False, "0": False, "": None}.get(bare, text)
    if name not in _INTEGERS and name not in _NUMBERS:
        return bare
    try:
        number = exactjson.number(bare) if _NUMBER.fullmatch(bare) else None
    except exactjson.BadJSON:
        return bare
    if number is None:
        return bare or None
    return int(number) if name in _INTEGERS and number == int(number) else number
