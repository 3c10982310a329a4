"""Everything that a WSDL and its imports declare, by kind and qualified name."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from registry.adapters.base import BadConfig, Document
from registry.adapters.soap import files
from registry.adapters.soap.files import WSDL, XS, Element, local, qualified


@dataclass(frozen=True)
class Node:
    """An element of a WSDL or a schema, with what it takes from the file around it."""

    xml: Element
    root: Element
    namespace: str  # A schema that has none takes that of the one that includes it.

    @property
    def kind(self) -> str:
        return local(self.xml.tag)

    def get(self, name: str, default: str = "") -> str:
        return str(self.xml.get(name, default))

    def flag(self, name: str) -> bool:
        return self.get(name) in ("true", "1")

    def children(self, *kinds: str) -> Iterator["Node"]:
        return (replace(self, xml=each) for each in self.xml if local(each.tag) in kinds)

    def child(self, *kinds: str) -> "Node | None":
        return next(self.children(*kinds), None)

    def named(self, text: str) -> str:
        name = files.resolve(self.xml, text)
        borrows = name == local(name) and not self.root.get("targetNamespace")
        return qualified(self.namespace, name) if borrows else name

    def reference(self, attribute: str) -> str:
        return self.named(self.get(attribute)) if self.get(attribute) else ""

    @property
    def tag(self) -> str:
        """The name that a declared element or attribute has in a message."""
        form = self.get("form") or self.root.get(f"{self.kind}FormDefault")
        spaced = form == "qualified" or self.xml.getparent() is self.root
        return qualified(self.namespace if spaced else "", self.get("name"))

    @property
    def documentation(self) -> str:
        found = (self.child("annotation") or self).child("documentation")
        return " ".join("".join(found.xml.itertext()).split()) if found else ""


class Index:
    def __init__(self, document: Document) -> None:
        """Raises `BadConfig`."""
        self.declared: dict[str, dict[str, Node]] = defaultdict(dict)
        self.derived: dict[str, list[str]] = defaultdict(list)  # The complex types that extend or restrict each.
        self.substitutes: dict[str, list[Node]] = defaultdict(list)
        self.warnings: list[str] = []
        waiting, seen = [(document.entry, "")], set()
        while waiting:
            name, borrowed = place = waiting.pop(0)
            if place in seen:
                continue
            seen.add(place)
            root = files.read(document.files[name], name)
            if name == document.entry and root.tag != f"{WSDL}definitions":
                raise BadConfig(f"{name} is not a WSDL 1.1 document: its root is <{local(root.tag)}>.")
            for holder in root.iter(f"{WSDL}definitions", f"{XS}schema"):
                self._add(Node(holder, holder, holder.get("targetNamespace", borrowed)))
            for node, target in files.imports(root, name):
                if node.tag == f"{XS}redefine":
                    raise BadConfig(f"{name} has an xs:redefine, which is not supported.")
                if target in document.files:
                    own = node.getparent().get("targetNamespace", borrowed)
                    waiting.append((target, own if node.tag == f"{XS}include" else ""))
                elif not node.get("namespace", "").startswith(("http://schemas.xmlsoap.org/", "http://www.w3.org/")):
                    why = f"{target}, which is missing" if target else "a URL, which is never fetched"
                    self.warnings.append(f"{name}, line {node.sourceline}, imports {why}. Put the file in its folder.")

    def find(self, kind: str, name: str) -> Node:
        if name not in self.declared[kind]:
            raise BadConfig(f"the {kind} {name} is not in the document's files")
        return self.declared[kind][name]

    def _add(self, holder: Node) -> None:
        for xml in holder.xml:
            node = replace(holder, xml=xml)
            name = qualified(node.namespace, node.get("name"))
            if not node.get("name") or name in self.declared[node.kind]:
                continue
            self.declared[node.kind][name] = node
            if head := node.reference("substitutionGroup"):
                self.substitutes[head].append(node)
            content = node.child("complexContent", "simpleContent") if node.kind == "complexType" else None
            if content and (step := content.child("extension", "restriction")):
                self.derived[step.reference("base")].append(name)
