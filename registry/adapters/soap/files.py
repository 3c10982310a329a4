"""Parses XML with entities and the network off, and follows imports within the document's own folder."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from lxml import etree

from registry.adapters import folders
from registry.adapters.base import BadConfig, Document, Limits

Element = Any  # lxml ships no types.

WSDL = "{http://schemas.xmlsoap.org/wsdl/}"
XS = "{http://www.w3.org/2001/XMLSchema}"
XSI = "{http://www.w3.org/2001/XMLSchema-instance}"
XML = "{http://www.w3.org/XML/1998/namespace}"
ENCODING = "{http://schemas.xmlsoap.org/soap/encoding/}"
ENCODING_12 = "{http://www.w3.org/2003/05/soap-encoding}"
ENVELOPES = {"1.1": "{http://schemas.xmlsoap.org/soap/envelope/}", "1.2": "{http://www.w3.org/2003/05/soap-envelope}"}
_CAUSES = {
    etree.ErrorTypes.ERR_INVALID_ENCODING: "is not in the encoding that it declares, or else UTF-8",
    etree.ErrorTypes.ERR_UNSUPPORTED_ENCODING: "is in an unknown encoding",
    etree.ErrorTypes.ERR_RESERVED_XML_NAME: "has a blank line or other text before its XML declaration",
}


def parse(data: bytes, encoding: str | None = None) -> Element:
    """The root element. Raises a `ValueError` that completes "It ..." and quotes nothing."""
    options = {"resolve_entities": False, "no_network": True, "remove_comments": True, "remove_pis": True}
    try:
        root = etree.fromstring(data, etree.XMLParser(encoding=encoding, load_dtd=False, **options))
    except etree.XMLSyntaxError as exc:
        cause = _CAUSES.get(exc.code, "is not well-formed XML, or is past the parser's limits")
        raise ValueError(f"{cause}, at line {exc.lineno}") from None
    except LookupError:
        raise ValueError("is in an unknown encoding") from None
    if root.getroottree().docinfo.doctype:
        raise ValueError("has a DOCTYPE, which SOAP does not allow")
    return root


def read(data: bytes, name: str) -> Element:
    try:
        return parse(data)
    except ValueError as exc:
        raise BadConfig(f"{name} {exc}.") from None


def local(name: str) -> str:
    return name.rpartition("}")[2]


def qualified(namespace: str | None, name: str) -> str:
    return f"{{{namespace}}}{name}" if namespace else name


def resolve(node: Element, name: str) -> str:
    """`prefix:name` as `{namespace}name`."""
    prefix, _, rest = name.strip().rpartition(":")
    return XML + rest if prefix == "xml" else qualified(node.nsmap.get(prefix or None), rest)


def imports(root: Element, file: str) -> Iterator[tuple[Element, str]]:
    """Each import or include, with the file that it means. A URL means no file, and is never fetched."""
    for node in root.iter(f"{WSDL}import", f"{XS}import", f"{XS}include", f"{XS}redefine"):
        location = unquote(node.get("location") or node.get("schemaLocation") or "")
        if re.match(r"[A-Za-z][\w+.-]*:", location):
            yield node, ""
        elif location:
            name = posixpath.normpath(posixpath.join(posixpath.dirname(file), location))
            if re.search(r"[\\\x00]", name) or name.split("/")[0] in ("", ".."):
                raise folders.LeavesFolder(f"{file}: the import of {location} leaves the document's folder.")
            yield node, name


def collect(path: Path, limits: Limits) -> Document:
    def refers_to(name: str, data: bytes) -> set[str]:
        return {target for _, target in imports(read(data, name), name) if target}

    return folders.collect(path, limits, refers_to, (".wsdl", ".xsd", ".xml"))
