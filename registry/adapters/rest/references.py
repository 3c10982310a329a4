"""Follows `$ref` within a document's own files. A reference never leaves their folder or touches the network."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from registry.adapters import documents, folders
from registry.adapters.base import BadConfig, Document, Limits

# Under these keys come names that the author chose, so `example` there is a name and not a keyword.
_NAMES = {"properties", "schemas", "definitions", "$defs", "parameters", "responses", "requestBodies", "headers"}


class Node(NamedTuple):
    """A value, and the file that its references start from."""

    value: Any
    file: str


def locate(reference: str, file: str) -> tuple[str, str]:
    """The file and the JSON pointer that `reference` means when it stands in `file`."""
    target, _, pointer = reference.partition("#")
    if target:
        target = unquote(target)
        file = posixpath.normpath(posixpath.join(posixpath.dirname(file), target))
        if re.search(r"^[A-Za-z][\w+.-]*:|[\\\x00]", target) or file.split("/")[0] in ("", ".."):
            raise folders.LeavesFolder(f"The reference {reference} leaves the document's folder.")
    return file, unquote(pointer)


def collect(path: Path, limits: Limits) -> Document:
    def refers_to(name: str, data: bytes) -> set[str]:
        return {locate(reference, name)[0] for reference in set(_references(documents.parse(data, name, limits)))}

    return folders.collect(path, limits, refers_to, (".json", ".yaml", ".yml"))


def alone(name: str, data: bytes, limits: Limits) -> Document:
    """A document of one file. With a part missing, the operations that need it would seem to have gone."""
    for reference in set(_references(documents.parse(data, name, limits))):
        if not reference.startswith("#"):
            raise BadConfig(f"The document refers to {reference[:200]}. One that a system serves must be one file.")
    return Document(name, {name: data})


def _references(value: Any, names: bool = False) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _references(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key == "$ref" and isinstance(item, str):
                yield item
            elif isinstance(item, dict | list) and (names or not key.startswith(("example", "x-"))):
                yield from _references(item, not names and key in _NAMES)


class Files:
    def __init__(self, document: Document, limits: Limits) -> None:
        if sum(map(len, document.files.values())) > limits.document_bytes:
            raise BadConfig(f"{document.entry} is larger than the limit of {limits.document_bytes:,} bytes.")
        self._document, self._limits = document, limits
        self._parsed: dict[str, Any] = {}
        self.root = self.at(document.entry, "")

    def at(self, file: str, pointer: str) -> Node:
        if file not in self._parsed:
            if file not in self._document.files:
                raise BadConfig(f"The file {file} is missing.")
            self._parsed[file] = documents.parse(self._document.files[file], file, self._limits)
        value = self._parsed[file]
        try:
            anchor, *steps = pointer.split("/")
            if anchor:
                raise KeyError
            for step in steps:
                value = value[int(step) if isinstance(value, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            raise BadConfig(f"The reference {file}#{pointer} leads nowhere.") from None
        return Node(value, file)

    def follow(self, value: Any, file: str) -> Node:
        """The object that `value` is or refers to. Keys beside a `$ref` win."""
        seen = set()
        while isinstance(value, dict) and isinstance(value.get("$ref"), str):
            place = locate(value["$ref"], file)
            if place in seen:
                raise BadConfig(f"The reference {value['$ref']} leads only to itself.")
            seen.add(place)
            beside = {key: item for key, item in value.items() if key != "$ref"}
            if any("$ref" in str(item) for item in beside.values()):
                beside = _anchored(beside, file, place[0])
            value, file = self.at(*place)
            if beside and isinstance(value, dict):
                value = value | beside
        return Node(value, file)


def _anchored(value: Any, source: str, target: str) -> Any:
    """`value` from the file `source`, with references that mean the same in the file `target`."""
    if isinstance(value, list):
        return [_anchored(item, source, target) for item in value]
    if not isinstance(value, dict):
        return value
    moved = {key: _anchored(item, source, target) for key, item in value.items()}
    if isinstance(value.get("$ref"), str):
        file = locate(value["$ref"], source)[0]
        moved["$ref"] = f"{'../' * target.count('/')}{file}#{value['$ref'].partition('#')[2]}"
    return moved
