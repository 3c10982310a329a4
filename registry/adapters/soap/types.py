"""Compiles XML Schema's complex types twice over: to JSON Schema, and to the small table that an operation carries.

In the table a type is a simple one, `{"ref": name}`, or by name `{"array": type}` or an object with `qname`, `fields`,
`attributes`, `text` and `kinds` (the types derived from it). A field is `{key, tag, type, many}`. One without a `tag`
is a repeated group, whose type's fields stand directly in the parent.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from registry.adapters.base import JSON, BadConfig
from registry.adapters.schemas import described, nullable
from registry.adapters.soap import simple
from registry.adapters.soap.files import ENCODING, ENCODING_12, WSDL, XML, local, qualified
from registry.adapters.soap.index import Index, Node

TYPE, TEXT = "_type", "value"
_PARTICLES = ("element", "sequence", "choice", "all", "group")
_MOST_PARTICLES = 5000


@dataclass
class Content:
    """An object's members while they are gathered."""

    properties: JSON = field(default_factory=dict)
    table: JSON = field(default_factory=dict)

    def key(self, name: str, taken: Iterable[str]) -> str:
        wanted = key = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:60]
        number, taken = 1, {TYPE, *taken}
        while key in taken:
            key = f"{wanted}_{(number := number + 1)}"
        return key


@dataclass
class Part:
    """What a particle adds to its object: fields in order, and the rule about which must be given."""

    fields: list[JSON] = field(default_factory=list)
    required: list[str] = field(default_factory=list)
    rules: list[JSON] = field(default_factory=list)

    @property
    def keys(self) -> list[str]:
        return [each["key"] for each in self.fields]

    @property
    def schema(self) -> JSON:
        return {key: value for key, value in (("required", self.required), ("allOf", self.rules)) if value}

    def extend(self, other: "Part") -> None:
        self.fields += other.fields
        self.required += other.required
        self.rules += other.rules


def _none_of(keys: Iterable[str]) -> JSON:
    given = [{"required": [key]} for key in keys]
    return {"not": {"anyOf": given}} if given else {}


def _pointer(name: str) -> JSON:
    return {"$ref": f"#/$defs/{name}"}


class Types:
    """Compiles each type when it is first needed. Raises `BadConfig`."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.table: dict[str, JSON] = {}
        self.schemas: dict[str, JSON] = {}
        self._names: dict[object, str] = {}
        self._taken: set[str] = set()
        self._nodes: dict[str, Node] = {}
        self._room = 0

    def need(self, name: str) -> None:
        if name not in self.schemas:
            self._room = _MOST_PARTICLES
            self.table[name], self.schemas[name] = self._complex(self._nodes[name])

    def element(self, node: Node) -> tuple[JSON, JSON]:
        """The type and the schema of an element's value."""
        if inner := node.child("complexType"):
            name = self._name(inner, node.get("name"))
            kind, schema = {"ref": name}, _pointer(name)
        elif inner := node.child("simpleType"):
            kind, schema = simple.declared(self.index, inner)
        elif name := node.reference("type"):
            kind, schema = self.named(name)
        elif head := node.reference("substitutionGroup"):
            kind, schema = self.element(self.index.find("element", head))
        else:
            kind, schema = simple.ANY, {}
        if "fixed" in node.xml.attrib and "ref" not in kind:
            schema = {"const": simple.read(kind, node.get("fixed"))}
        elif node.flag("nillable") and schema and not self._needs_attributes(kind):
            schema = _nullable(schema)
        return kind, described(schema, node.documentation)

    def named(self, qname: str) -> tuple[JSON, JSON]:
        if qname not in self.index.declared["complexType"] or simple.builtin(qname):
            return simple.named(self.index, qname)
        node = self.index.find("complexType", qname)
        name = self._name(node)
        branches = [_pointer(each) | {"required": [TYPE]} for each in self._kinds(qname)]
        if not branches:
            return {"ref": name}, _pointer(name)
        return {"ref": name}, {"anyOf": branches if node.flag("abstract") else [_pointer(name), *branches]}

    def _name(self, node: Node, wanted: str = "") -> str:
        if (identity := (node.xml, node.namespace)) not in self._names:
            self._names[identity] = name = Content().key(wanted or node.get("name"), self._taken)
            self._taken.add(name)
            self._nodes[name] = node
        return self._names[identity]

    def _kinds(self, qname: str) -> list[str]:
        found = list(self.index.derived.get(qname, ()))
        for each in found:
            found += [below for below in self.index.derived.get(each, ()) if below not in found]
        nodes = [self.index.find("complexType", each) for each in found]
        return [self._name(node) for node in nodes if not node.flag("abstract")]

    def _needs_attributes(self, kind: JSON) -> bool:
        """A nil element must still have them, and null has no place for any."""
        steps = self._lineage(self._nodes[kind["ref"]]) if "ref" in kind else []
        return any(use.get("use") == "required" for step in steps for use in self._attribute_uses(step))

    def _lineage(self, node: Node) -> list[Node]:
        """Where a type and each of its bases list their members, from the first base down."""
        content = node.child("complexContent", "simpleContent")
        step = (content and content.child("extension", "restriction")) or node
        base = step.reference("base")
        parent = None if simple.builtin(base) else self.index.declared["complexType"].get(base)
        return [*(self._lineage(parent) if parent else ()), step]

    def _complex(self, node: Node) -> tuple[JSON, JSON]:
        steps = self._lineage(node)
        qname = qualified(node.namespace, node.get("name")) if node.get("name") else ""
        base, content, whole, text = steps[0].reference("base"), Content(), Part(), None
        if base in (f"{ENCODING}Array", f"{ENCODING_12}Array"):
            return self._array(steps[-1], qname)
        if base and (found := simple.named(self.index, base))[0] != simple.ANY:
            text = found
        # A restriction lists all its elements again, while an extension adds to its base's.
        start = max((n for n, step in enumerate(steps) if step.kind == "restriction"), default=0)
        for particle in (each for step in steps[start:] for each in step.children(*_PARTICLES)):
            whole.extend(self._particle(particle, content, whole.keys))
        if text:
            for step in steps:
                text = simple.restricted(text, step)
            content.table["text"], content.properties[TEXT] = text
            whole.required.append(TEXT)
        whole.required += self._attributes(steps, content)
        if kinds := self._kinds(qname) if qname else []:
            content.table["kinds"] = kinds
        if qname and (kinds or len(steps) > 1):
            content.properties[TYPE] = {"const": self._name(node)}
        table, schema = _object(content, whole)
        return table | ({"qname": qname} if qname else {}), described(schema, node.documentation)

    def _array(self, step: Node, qname: str) -> tuple[JSON, JSON]:
        said = [
            each.named(text.partition("[")[0])
            for each in step.children("attribute")
            if (text := each.get(f"{WSDL}arrayType") or each.get(f"{WSDL}itemType"))
        ]
        item = (step.child("sequence") or step).child("element")
        kind, schema = self.named(said[0]) if said else self.element(item) if item else (simple.ANY, {})
        return {"array": kind, "qname": qname}, {"type": "array", "items": schema}

    def _attribute_uses(self, holder: Node) -> Iterator[Node]:
        for each in holder.children("attribute", "attributeGroup"):
            if each.kind == "attribute":
                yield each
            elif not simple.builtin(each.reference("ref")):
                yield from self._attribute_uses(self.index.find("attributeGroup", each.reference("ref")))

    def _attributes(self, steps: list[Node], content: Content) -> list[str]:
        uses = {use.reference("ref") or use.tag: use for step in steps for use in self._attribute_uses(step)}
        required = []
        for tag, use in uses.items():
            if use.get("use") == "prohibited" or simple.builtin(tag):
                continue
            node = self.index.find("attribute", tag) if use.get("ref") and not tag.startswith(XML) else use
            kind, schema = simple.within(self.index, node, "type")
            if fixed := use.get("fixed") or node.get("fixed"):
                schema = {"const": simple.read(kind, fixed)}
            key = content.key(local(tag), content.properties)
            content.properties[key] = described(schema, node.documentation)
            content.table.setdefault("attributes", []).append({"key": key, "tag": tag, "type": kind})
            required += [key] if use.get("use") == "required" else []
        return required

    def _particle(self, node: Node, content: Content, before: list[str]) -> Part:
        """`before` has the keys that can stand beside its own. Two branches of a choice may share one."""
        self._room -= 1
        if self._room < 0:
            raise BadConfig(f"a type has more than {_MOST_PARTICLES:,} members")
        least = int(node.get("minOccurs", "1"))
        most = None if node.get("maxOccurs") == "unbounded" else int(node.get("maxOccurs", "1"))
        sizes = {key: size for key, size in (("minItems", least), ("maxItems", most)) if size}
        if most == 0:
            return Part()
        if name := node.reference("ref"):
            if simple.builtin(name):  # As in .NET's data sets, which hold their own xs:schema.
                return Part()
            node = self.index.find(node.kind, name)
            node = node.child(*_PARTICLES) or node if node.kind == "group" else node
        if node.kind == "element" and not self.index.substitutes.get(name):
            part = self._field(node, content, before, None if most == 1 else sizes)
            return part if least else Part(part.fields)
        if most == 1:
            part = self._once(node, content, before)
            if least or not part.schema:
                return part
            return Part(part.fields, rules=[{"anyOf": [_none_of(part.keys), part.schema]}])
        inner = Content()
        part = self._once(node, inner, [])
        if not part.fields:
            return part
        if len(part.fields) == 1 and not part.fields[0].get("many"):  # It is only one repeated element.
            only, schema = part.fields[0], inner.properties[part.keys[0]]
        else:
            only = {"key": "items", "type": {"ref": (name := self._name(node, "items"))}}
            table, self.schemas[name] = _object(inner, part)
            self.table[name], schema = (
                table | ({} if node.kind in ("sequence", "all") else {"choice": True}),
                _pointer(name),
            )
        key = content.key(only["key"], content.properties)
        sizes = sizes if part.schema else {key: size for key, size in sizes.items() if key == "maxItems"}
        content.properties[key] = {"type": "array", "items": schema, **sizes}
        return Part([only | {"key": key, "many": True}], [key] if "minItems" in sizes else [])

    def _field(self, node: Node, content: Content, before: list[str], sizes: JSON | None) -> Part:
        kind, schema = self.element(node)
        found: JSON = {"tag": node.tag, "type": kind} | ({} if sizes is None else {"many": True})
        if sizes is not None:
            schema = {"type": "array", "items": schema, **sizes}
        key, shared = content.key(node.get("name"), before), content.table.setdefault("fields", {})
        if key in content.properties and (shared.get(key), content.properties[key]) != (found, schema):
            key = content.key(key, content.properties)
        shared[key], content.properties[key] = found, schema
        return Part([{"key": key, **found}], [key])

    def _once(self, node: Node, content: Content, before: list[str]) -> Part:
        whole = Part()
        if node.kind == "element":
            members = [node]
            for each in members:
                members += [more for more in self.index.substitutes.get(each.tag, ()) if more not in members]
            branches = [self._field(each, content, before, None) for each in members if not each.flag("abstract")]
        elif node.kind == "choice":
            branches = [self._particle(each, content, before) for each in node.children(*_PARTICLES)]
        else:
            for each in node.children(*_PARTICLES):
                whole.extend(self._particle(each, content, [*before, *whole.keys]))
            return whole
        if len(branches) == 1:
            return branches[0]
        for branch in branches:  # One order that suits every branch.
            place = len(whole.fields)
            for one in reversed(branch.fields):
                if one in whole.fields:
                    place = whole.fields.index(one)
                else:
                    whole.fields.insert(place, one)
        options = [each.schema | _none_of(key for key in whole.keys if key not in each.keys) for each in branches]
        hint = f"Give only one of: {' | '.join(', '.join(each.keys) for each in branches)}."
        whole.rules += [{"anyOf": options, "description": hint}] if options else []
        return whole


def _object(content: Content, part: Part) -> tuple[JSON, JSON]:
    schema = {"type": "object", "properties": content.properties, "additionalProperties": False}
    return content.table | {"fields": part.fields}, schema | part.schema


def _nullable(schema: JSON) -> JSON:
    if isinstance(schema.get("type"), str):
        return nullable(schema)
    return {"anyOf": [*(schema["anyOf"] if schema.keys() == {"anyOf"} else [schema]), {"type": "null"}]}
