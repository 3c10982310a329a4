"""Turns one port of a WSDL 1.1 into tools. An operation that cannot be used is left out, with a warning.

An operation is `{version, action, input, output, headers, types}`. A message is a field (see `types`), or, where its
parts stand directly in the body, just a `type`. `types` has only those that the operation can reach.
"""

from collections.abc import Iterable
from contextlib import suppress

from audit import exactjson
from registry.adapters.base import JSON, BadConfig, Description, Document, Limits, Risk, ToolSpec
from registry.adapters.http.addresses import check_url
from registry.adapters.http.messages import CONTROL
from registry.adapters.names import tool_names
from registry.adapters.schemas import compile_schema, references, standalone
from registry.adapters.soap import writing
from registry.adapters.soap.config import SoapConfig
from registry.adapters.soap.files import local, qualified
from registry.adapters.soap.index import Index, Node
from registry.adapters.soap.types import Content, Types

_VERSIONS = {
    "{http://schemas.xmlsoap.org/wsdl/soap/}binding": "1.1",
    "{http://schemas.xmlsoap.org/wsdl/soap12/}binding": "1.2",
}
_GROWTH = 5  # Each tool has its own copy of the types that it needs.


def describe(config: SoapConfig, document: Document | None, limits: Limits) -> Description:
    if document is None:
        raise BadConfig("A SOAP connector needs its `wsdl`.")
    index = Index(document)
    try:
        binding, address, warnings = _port(index, config.port)
        port_type = index.find("portType", binding.reference("type"))
    except BadConfig as exc:
        raise BadConfig(" ".join([f"{document.entry}: {exc}.", *index.warnings])) from None
    importer, tools, room = _Importer(index, binding, config), [], _GROWTH * limits.document_bytes
    bound = list(binding.children("operation"))
    names = tool_names([(each.get("name"), "SOAP", "") for each in bound])
    abstract = {each.get("name"): each for each in port_type.children("operation")}
    for name, operation in zip(names, bound, strict=True):
        try:
            if names.count(name) > 1 or operation.get("name") not in abstract:
                raise BadConfig("its port type has no operation of that name, or several")
            tools.append(importer.tool(name, operation, abstract[operation.get("name")]))
        except BadConfig as exc:
            warnings.append(f"{operation.get('name')} is left out: {exc}.")
        except (RecursionError, ValueError):
            warnings.append(f"{operation.get('name')} is left out: one of its types is not valid XML Schema.")
        else:
            if (room := room - len(exactjson.dumps(tools[-1]))) < 0:
                raise BadConfig(f"{document.entry}: its tools would be over {_GROWTH} times the document limit.")
    warnings = [*index.warnings, *dict.fromkeys(warnings)]
    if not tools:
        raise BadConfig(" ".join([f"{document.entry} has no operation that can be used.", *warnings[:5]]))
    _check_headers(config, tools)
    defaults = {}
    with suppress(ValueError):
        defaults["base_url"] = check_url(address)
    return Description(tools, defaults, warnings)


def _version(binding: Node) -> str:
    return next((_VERSIONS[each.tag] for each in binding.xml if each.tag in _VERSIONS), "")


def _port(index: Index, wanted: str) -> tuple[Node, str, list[str]]:
    ports = {
        port.get("name"): (index.find("binding", port.reference("binding")), port.child("address") or port)
        for service in index.declared["service"].values()
        for port in service.children("port")
    } or {each.get("name"): (each, each) for each in index.declared["binding"].values()}
    ports = {name: port for name, port in ports.items() if _version(port[0])}
    if not ports or (wanted and wanted not in ports):
        raise BadConfig(f"there is no SOAP port '{wanted}'. It has: {', '.join(ports)}" if ports else "no port is SOAP")
    binding, address = ports[wanted or next(iter(ports))]
    others = [name for name, (each, _) in ports.items() if each.reference("type") != binding.reference("type")]
    hint = f"These ports have other operations, and each needs a connector with its `port`: {', '.join(others)}."
    return binding, address.get("location"), [hint] if others and not wanted else []


def _check_headers(config: SoapConfig, tools: list[ToolSpec]) -> None:
    known = {header["key"]: (header, tool) for tool in tools for header in tool.operation["headers"]}
    for name, value in config.soap_headers.items():
        if name not in known:
            raise BadConfig(
                f"soap_headers.{name}: the WSDL has no such header or element. "
                f"Its headers are: {', '.join(known) or 'none'}. For another, write '{{NAMESPACE}}{local(name)}'."
            )
        header, tool = known[name]
        for found in writing.problems(tool.operation["types"], header["type"], value, (name,), secrets=True):
            raise BadConfig(f"soap_headers.{found.param}: it {found.problem}. Expected {found.expected}.")


def _loose(schema: JSON) -> JSON:
    """A reply is passed on even where it lacks a field or has another."""
    return {key: value for key, value in schema.items() if key not in ("required", "allOf", "additionalProperties")}


class _Importer:
    def __init__(self, index: Index, binding: Node, config: SoapConfig) -> None:
        self.index, self.config, self.types, self.version = index, config, Types(index), _version(binding)
        self.style = (binding.child("binding") or binding).get("style", "document")
        self.elements = {local(name): node for name, node in index.declared["element"].items()}
        self.declared = {
            header["key"]
            for operation in binding.children("operation")
            for side in operation.children("input")
            for header in self._headers(side)
        }

    def tool(self, name: str, bound: Node, abstract: Node) -> ToolSpec:
        own, side = bound.child("operation") or bound, bound.child("input")
        if side is None or side.child("multipartRelated"):
            raise BadConfig("it takes no request, or takes MIME attachments")
        if CONTROL.search(action := own.get("soapAction")) or '"' in action:
            raise BadConfig("its soapAction cannot be a header")
        rpc = own.get("style", self.style) == "rpc"
        request, takes = self._message(bound, abstract, "input", rpc)
        response, gives = self._message(bound, abstract, "output", rpc) if bound.child("output") else (None, None)
        headers = [*self._headers(side), *self._undeclared()]
        operation = {
            "version": self.version,
            "action": action,
            "input": request,
            "output": response,
            "headers": headers,
        }
        operation["types"] = self._table(operation)
        compile_schema(takes := standalone(takes, self.types.schemas))
        if gives:
            gives = _loose(standalone(gives, self.types.schemas))
            gives |= {"$defs": {key: _loose(each) for key, each in gives["$defs"].items()}} if "$defs" in gives else {}
        description = abstract.documentation or bound.documentation
        return ToolSpec(name, description, Risk.WRITE, takes, operation, gives, "SOAP", f"/{name}")

    def _message(self, bound: Node, abstract: Node, direction: str, rpc: bool) -> tuple[JSON, JSON]:
        side, declared = bound.child(direction), abstract.child(direction)
        if side is None or declared is None:
            raise BadConfig(f"its port type gives it no {direction}")
        body, message = side.child("body") or side, declared.reference("message")
        elsewhere = [each.get("part") for each in side.children("header") if each.reference("message") == message]
        parts = list(self.index.find("message", message).children("part"))
        listed = body.xml.get("parts", " ".join(each.get("name") for each in parts)).split()
        parts = [each for each in parts if each.get("name") in listed and each.get("name") not in elsewhere]
        encoded = body.get("use") == "encoded"
        fields: list[JSON] = []
        properties: JSON = {}
        for part in parts:
            found, schema = self._part(part)
            # The usual document style: one element wraps the parameters, and agents need not know of it.
            if len(parts) == 1 and not rpc and "$ref" in (schema := _not_null(schema)):
                self.types.need(name := found["type"]["ref"])
                if "fields" in self.types.table[name]:
                    return {"tag": found["tag"], "type": found["type"], "encoded": encoded}, self.types.schemas[name]
            properties[key := Content().key(part.get("name"), properties)] = schema
            fields.append(found | {"key": key})
        request: JSON = {"type": {"fields": fields}, "encoded": encoded}
        if rpc:
            request |= {"tag": qualified(body.get("namespace") or bound.namespace, bound.get("name")), "rpc": True}
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        return request, schema | {"required": list(properties)}

    def _part(self, part: Node) -> tuple[JSON, JSON]:
        if name := part.reference("element"):
            kind, schema = self.types.element(self.index.find("element", name))
        else:
            kind, schema = self.types.named(part.reference("type"))
        return {"tag": name or part.get("name"), "type": kind}, schema

    def _headers(self, side: Node) -> Iterable[JSON]:
        for header in side.children("header"):
            with suppress(BadConfig):  # A header that cannot be read cannot be configured, and that says so.
                for part in self.index.find("message", header.reference("message")).children("part"):
                    if part.get("name") == header.get("part"):
                        found = self._part(part)[0]
                        yield {"key": local(found["tag"]), **found}

    def _undeclared(self) -> Iterable[JSON]:
        """Configured headers that no operation lists. They go with every request."""
        for name in sorted(self.config.soap_headers.keys() - self.declared):
            if node := self.index.declared["element"].get(name) or self.elements.get(name):
                yield {"key": name, "tag": node.tag, "type": self.types.element(node)[0]}
            elif name.startswith("{"):
                yield {"key": name, **writing.untyped(name, self.config.soap_headers[name])}

    def _table(self, operation: JSON) -> JSON:
        found: JSON = {}
        waiting = references(operation, "ref")
        while waiting:
            self.types.need(name := min(waiting))
            found[name] = self.types.table[name]
            waiting = (waiting | references(found[name], "ref") | set(found[name].get("kinds", ()))) - found.keys()
        return found


def _not_null(schema: JSON) -> JSON:
    options = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    return options[0] if len(options) == 1 else schema
