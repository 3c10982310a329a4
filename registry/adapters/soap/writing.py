"""Builds a request's envelope. zeep renders it, from types that are rebuilt from the operation's table."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from lxml import etree
from zeep import xsd
from zeep.wsse.username import UsernameToken

from registry.adapters.base import JSON, BadConfig, Problem
from registry.adapters.http.messages import Outgoing
from registry.adapters.soap import simple
from registry.adapters.soap.config import SoapConfig, is_secret
from registry.adapters.soap.files import ENCODING, ENCODING_12, ENVELOPES, XS, XSI, Element, local
from registry.adapters.soap.types import TEXT, TYPE

_SCALARS = {bool: "boolean", int: "integer", Decimal: "decimal", str: "string"}


def actual(types: JSON, kind: JSON, value: Any = None) -> JSON:
    """The type behind a reference, or the derived one that the value names."""
    if "ref" not in kind:
        return kind
    found: JSON = types[kind["ref"]]
    named: Any = value.get(TYPE) if isinstance(value, dict) else None
    return types[named] if named in found.get("kinds", ()) else found


def problems(
    types: JSON, kind: JSON, value: Any, path: tuple[str, ...] = (), *, secrets: bool = False
) -> Iterator[Problem]:
    """What a JSON Schema cannot rule out, such as a date that does not exist. Pure."""
    kind = actual(types, kind, value)
    if value is None or (secrets and is_secret(value) and "is" in kind):
        return
    if "fields" in kind or "array" in kind:
        if not isinstance(value, dict if "fields" in kind else list) or (secrets and is_secret(value)):
            yield Problem(".".join(path), "has the wrong shape", "an object" if "fields" in kind else "an array")
            return
        members = {each["key"]: each for each in (*kind.get("fields", ()), *kind.get("attributes", ()))}
        members |= {TEXT: {"type": kind["text"]}} if "text" in kind else {}
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            member = {"type": kind["array"]} if "array" in kind else members.get(key)
            if member is None and key != TYPE:
                yield Problem(".".join((*path, str(key))), "is not a known name", f"one of: {', '.join(members)}")
            elif member:
                inner = {"array": member["type"]} if member.get("many") else member["type"]
                yield from problems(types, inner, item, (*path, str(key)), secrets=secrets)
        return
    try:
        simple.spell(kind, value)
    except simple.Unfit as unfit:
        yield Problem(".".join(path), unfit.problem, unfit.expected)


def untyped(tag: str, value: Any) -> JSON:
    """A field for a header that no schema describes. What is inside it shares its namespace."""
    try:
        etree.QName(tag)
    except ValueError:
        raise BadConfig(f"soap_headers has '{local(tag)}', which cannot be an element's name") from None
    if not isinstance(value, dict) or is_secret(value):
        return {"tag": tag, "type": {"is": "string"}}
    namespace = tag.removesuffix(local(tag))
    return {"tag": tag, "type": {"fields": [{"key": key, **untyped(namespace + key, value[key])} for key in value]}}


def request(operation: JSON, params: JSON, config: SoapConfig, secrets: Mapping[str, str]) -> Outgoing:
    """Raises `simple.Unfit` or `ValueError` for a value that XML cannot carry."""
    version, action, message = operation["version"], operation["action"], operation["input"]
    soap, encoding = ENVELOPES[version], ENCODING if version == "1.1" else ENCODING_12
    envelope = etree.Element(f"{soap}Envelope", nsmap={"soap": soap[1:-1], "xsi": XSI[1:-1]})
    if headers := [each for each in operation["headers"] if each["key"] in config.soap_headers]:
        values = {each["key"]: _filled(config.soap_headers[each["key"]], secrets) for each in headers}
        _Type(operation["types"], {"fields": headers}, "").render(etree.SubElement(envelope, f"{soap}Header"), values)
    holder = body = etree.SubElement(envelope, f"{soap}Body")
    if "tag" in message:
        holder = etree.SubElement(body, message["tag"])
    _Type(operation["types"], message["type"], encoding if message["encoded"] else "").render(holder, params)
    for child in body if message["encoded"] else ():
        child.set(f"{soap}encodingStyle", encoding[1:-1])
    if token := config.wsse:
        signer: Any = UsernameToken
        signer(token.username, secrets[token.secret], use_digest=token.digest, zulu_timestamp=True).apply(envelope, {})

    if version == "1.1":
        http = {"Content-Type": "text/xml; charset=utf-8", "SOAPAction": f'"{action}"'}
    else:
        http = {"Content-Type": "application/soap+xml; charset=utf-8" + (f'; action="{action}"' if action else "")}
    return Outgoing("POST", headers=http, body=etree.tostring(envelope, xml_declaration=True, encoding="utf-8"))


def _filled(value: Any, secrets: Mapping[str, str]) -> Any:
    if is_secret(value):
        return secrets[value["secret"]]
    if isinstance(value, dict):
        return {key: _filled(item, secrets) for key, item in value.items()}
    return [_filled(item, secrets) for item in value] if isinstance(value, list) else value


class _Type(xsd.Type):
    """One of the table's types for zeep. Its members are built when a value needs them, since types can recur."""

    def __init__(self, types: JSON, kind: JSON, encoding: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.types, self.kind, self.encoding = types, kind, encoding
        self._sequences: dict[int, Any] = {}

    def render(self, node: Element, value: Any, xsd_type: Any = None, render_path: Any = None) -> None:
        kind = actual(self.types, self.kind, value)
        if kind == simple.ANY and type(value) in _SCALARS:
            node.set(f"{XSI}type", etree.QName(XS + _SCALARS[type(value)]))
        elif (self.encoding or kind is not actual(self.types, self.kind)) and (name := self._qname(kind)):
            node.set(f"{XSI}type", etree.QName(name))
        if "array" in kind:
            self._count(node, kind["array"], len(value))
            kind = {"fields": [{"key": "item", "tag": "item", "type": kind["array"], "many": True}]}
            self._sequence(kind).render(node, self._members(kind, {"item": value}), [])
        elif "fields" in kind:
            for each in kind.get("attributes", ()):
                if each["key"] in value:
                    node.set(each["tag"], simple.spell(each["type"], value[each["key"]]))
            if "text" in kind:
                node.text = simple.spell(kind["text"], value.get(TEXT, ""))
            if id(kind) not in self._sequences:
                self._sequences[id(kind)] = self._sequence(kind)
            self._sequences[id(kind)].render(node, self._members(kind, value), [])
        else:
            node.text = simple.spell(kind, value)

    def _qname(self, kind: JSON) -> str:
        return XS + kind["is"] if "is" in kind else str(kind.get("qname", ""))

    def _count(self, node: Element, item: JSON, count: int) -> None:
        name = etree.QName(self._qname(actual(self.types, item)) or f"{XS}anyType")
        if self.encoding == ENCODING_12:
            node.set(f"{ENCODING_12}itemType", name)
            node.set(f"{ENCODING_12}arraySize", str(count))
        elif self.encoding:
            node.set(attribute := f"{ENCODING}arrayType", name)  # Declares a prefix for it.
            node.set(attribute, f"{node.get(attribute)}[{count}]")

    def _sequence(self, kind: JSON, most: int | str = 1) -> Any:
        """Every member is optional here: the tool's schema has already said which must be given."""
        zeep: Any = xsd
        members = [
            zeep.Element(
                each["tag"],
                _Type(self.types, each["type"], self.encoding),
                min_occurs=0,
                max_occurs="unbounded" if each.get("many") else 1,
                attr_name=f"field{number}",
            )
            if "tag" in each
            else self._sequence(actual(self.types, each["type"]), "unbounded")
            for number, each in enumerate(kind["fields"])
        ]
        return zeep.Sequence(members, min_occurs=0, max_occurs=most)

    def _members(self, kind: JSON, value: JSON) -> JSON:
        """By zeep's names. It takes None for absent, and numbers the repeated groups."""
        found: JSON = {}
        groups = 0
        for number, each in enumerate(kind["fields"]):
            item = value.get(each["key"], xsd.SkipValue)
            if "tag" not in each:
                inner, groups = actual(self.types, each["type"]), groups + 1
                found[f"_value_{groups}"] = [self._members(inner, one) for one in value.get(each["key"], ())]
            elif each.get("many") and isinstance(item, list):
                found[f"field{number}"] = [xsd.Nil if one is None else one for one in item]
            else:
                found[f"field{number}"] = xsd.Nil if item is None else item
        return found
