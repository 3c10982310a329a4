"""Reads `reach.yaml`, or a folder of such files, and sorts its keys by owner. The services check the values."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from permissions.overrides import LIMITS
from permissions.rules import Rules
from reach_project.configuration import folders, variables
from reach_project.configuration.selecting import Selector
from registry import adapters, importing, typed_yaml
from registry.adapters.base import JSON, BadConfig, Document
from registry.models import AdapterClass
from registry.settings import AgentSettings, ConnectorSettings, read, unknown_key
from registry.staff import Duty

VERSION = 1
SECTIONS = ("connectors", "roles", "agents")
CONNECTOR_DUTIES: dict[str, Duty] = {"owners": "own_connector", "approvers": "approve_connector"}
AGENT_DUTIES: dict[str, Duty] = {"owners": "own_agent"}
# An export can hold the documents of many connectors.
DOCUMENTS_PER_FILE = 5

_NOT_CONFIGURATION = (
    "it is a document, not configuration. In a folder, one that no connector names goes in a subfolder."
)
_CURLY = re.compile(r"[\u2018\u2019\u201c\u201d][!-~]+[\u2018\u2019\u201c\u201d]")
_PROSE = ("description", "constraints", "hint", "reason", "question", "choices")
# Left blank, each of these would switch its guard off. Settings that take no null are refused by their models.
_GRANT_GUARDS = (*LIMITS, "budget.sum", "require.when")
_TOOL_GUARDS = ("risk", "confirm", "returns")
_CONNECTOR_GUARDS = ("approvers", "limits.rate", "limits.concurrency")


@dataclass(frozen=True)
class ConnectorEntry:
    type: str
    config: JSON
    settings: JSON
    document: Document | None
    document_path: str
    tools: dict[str, JSON]
    people: dict[str, list[str]]


@dataclass(frozen=True)
class GrantEntry:
    place: str
    tools: list[str]
    rules: JSON
    select: Selector | None = None


@dataclass(frozen=True)
class RoleEntry:
    description: str
    grants: list[GrantEntry]
    exempt: JSON | None = None


@dataclass(frozen=True)
class AgentEntry:
    settings: JSON
    roles: list[str]
    people: dict[str, list[str]]


@dataclass(frozen=True)
class Configuration:
    connectors: dict[str, ConnectorEntry]
    roles: dict[str, RoleEntry]
    agents: dict[str, AgentEntry]
    blank: bool  # It names nothing, and does not say that it means to.
    source: str  # The absolute path of the file or the folder.
    files: dict[str, str] = field(default_factory=dict)  # In a folder: the file of each, by `section.name`.

    def names(self) -> set[tuple[str, str]]:
        return {(section, name) for section in SECTIONS for name in getattr(self, section)}

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """In a folder, a refusal from the block names the file that each of its places is in."""
        try:
            yield
        except BadConfig as error:
            raise BadConfig("\n".join(map(self._with_file, str(error).splitlines()))) from None

    def _with_file(self, line: str) -> str:
        places = [place for place in self.files if line.startswith((f"{place}.", f"{place}:"))]
        return f"{self.files[max(places, key=len)]}: {line}" if places else line


def read_file(path: Path) -> Configuration:
    """Read a file or a folder. Raises `BadConfig`, which names the place and the cause and quotes no value."""
    if path.is_dir():
        return _folder(path)
    return _configuration(parse(path), path)


def parse(path: Path) -> JSON:
    """A file that staff wrote, as a mapping."""
    limits = importing.limits()
    limits = replace(limits, document_bytes=DOCUMENTS_PER_FILE * limits.document_bytes)
    try:
        with path.open("rb") as file:
            data = file.read(limits.document_bytes + 1)
    except OSError as error:
        raise BadConfig(f"Cannot read {path}: {error.strerror}.") from None
    return _mapping(typed_yaml.parse(data, path.name, limits), path.name)


@contextmanager
def in_file(path: Path) -> Iterator[None]:
    """A refusal from the block names this file."""
    try:
        yield
    except BadConfig as error:
        lines = [line if line.startswith(path.name) else f"{path.name}: {line}" for line in str(error).splitlines()]
        raise BadConfig("\n".join(lines)) from None


def _folder(folder: Path) -> Configuration:
    parts: dict[Path, Configuration] = {}
    unread: dict[Path, BadConfig] = {}
    for file in folders.configuration_files(folder):
        try:
            with in_file(file):
                top = parse(file)
                if "tests" not in top or top.keys() & SECTIONS:
                    parts[file] = _configuration(top, file)
        except BadConfig as error:
            unread[file] = error
    # Only the files that were read can say which of the others are documents. Those come last among the errors.
    documents = {path for part in parts.values() for path in _document_paths(part)}
    if errors := [error for file, error in unread.items() if file.resolve() not in documents]:
        raise min(errors, key=lambda error: _NOT_CONFIGURATION in str(error))
    if not parts:
        raise BadConfig(f"{folder} holds no configuration: no file whose name ends in .yaml, .yml or .json.")

    files: dict[str, str] = {}
    for file, part in parts.items():
        for place in sorted(map(".".join, part.names())):
            if files.setdefault(place, file.name) != file.name:
                raise BadConfig(f"it is defined twice, in {files[place]} and in {file.name}.", place)
    return Configuration(
        {name: entry for part in parts.values() for name, entry in part.connectors.items()},
        {name: entry for part in parts.values() for name, entry in part.roles.items()},
        {name: entry for part in parts.values() for name, entry in part.agents.items()},
        blank=all(part.blank for part in parts.values()),
        source=str(folder.resolve()),
        files=files,
    )


def _document_paths(part: Configuration) -> Iterator[Path]:
    for entry in part.connectors.values():
        if entry.document and entry.document_path:
            # A document's files are named from the lowest folder that holds them all.
            top = Path(entry.document_path).resolve().parents[entry.document.entry.count("/")]
            yield from (top.joinpath(name).resolve() for name in entry.document.files)


def _configuration(top: JSON, path: Path) -> Configuration:
    if top.keys() & {"openapi", "swagger", "components", "$schema"} and not top.keys() & SECTIONS:
        raise BadConfig(f"{path.name}: {_NOT_CONFIGURATION}")
    if "tests" in top and not top.keys() & SECTIONS:
        raise BadConfig(f"{path.name} holds tests, not configuration. Name the configuration first.")
    if str(top.get("version", VERSION)) != str(VERSION):
        raise BadConfig(f"version: this Agent-Reach reads format version {VERSION} only.")
    _only(top, ["version", *SECTIONS, "documents"], "")
    connectors, roles, agents = (variables.expand(_mapping(top.get(each), each), (each,)) for each in SECTIONS)
    for section in SECTIONS:
        refuse_curly_quotes(top.get(section), section, section)
    embedded = _mapping(top.get("documents"), "documents")
    _only(embedded, connectors, "documents")
    return Configuration(
        {name: _connector(name, value, path.parent, embedded.get(name)) for name, value in connectors.items()},
        {name: _role(value, f"roles.{name}") for name, value in roles.items()},
        {name: _agent(value, f"agents.{name}") for name, value in agents.items()},
        blank=not (connectors or roles or agents) and any(top.get(section) is None for section in SECTIONS),
        source=str(path.resolve()),
    )


@contextmanager
def placed(place: str) -> Iterator[None]:
    """A refusal from the block names this place in the file, unless it already names one within it."""
    try:
        yield
    except BadConfig as error:
        if error.problems[0].place.startswith(place):
            raise
        raise BadConfig(str(error), place) from None


def refuse_curly_quotes(value: Any, place: str, key: str) -> None:
    """To YAML, the quotes of a word processor are part of the text."""
    if isinstance(value, dict):
        for name, item in value.items():
            refuse_curly_quotes(item, f"{place}.{name}", name)
    elif isinstance(value, list):
        for number, item in enumerate(value):
            refuse_curly_quotes(item, f"{place}.{number}", key)
    elif isinstance(value, str) and key not in _PROSE and _CURLY.fullmatch(value):
        raise BadConfig(f'{place}: it is in curly quotes. Use straight ones ("), or none.')


def _refuse_blanks(given: JSON, paths: Iterable[str], place: str) -> None:
    for path in paths:
        parent, _, key = path.rpartition(".")
        holder = given.get(parent) if parent else given
        if not isinstance(holder, dict) or key not in holder:
            continue
        value = holder[key]
        if value in (None, [], {}) or (isinstance(value, str) and not value.strip()):
            advice = ""
            if key in typed_yaml.CONDITIONS:
                advice = f" YAML drops what follows `#`. {typed_yaml.HOW_TO_QUOTE}"
            raise BadConfig(
                f"{place}.{path}: it has no value, so it limits nothing. Give it one, or remove it.{advice}"
            )


def _connector(name: str, value: Any, folder: Path, embedded: Any) -> ConnectorEntry:
    place = f"connectors.{name}"
    given = _mapping(value, place)
    kind = _text(given.pop("type", "rest"), f"{place}.type")
    with placed(f"{place}.type"):
        adapter = adapters.load(kind)
    key, shared = adapter.document_key, _keys(ConnectorSettings)
    ours = ["type", "tools", *CONNECTOR_DUTIES, *([key] if key else [])]
    if "command" in given and "command" not in _keys(adapter.config_class):
        raise BadConfig(
            "the gateway starts no command. Run a stdio MCP server behind mcp-proxy, and give its address as url: "
            'see "Stdio servers" in docs/connectors/mcp.md.',
            f"{place}.command",
        )
    _only(given, [*ours, *shared, *_keys(adapter.config_class)], place)

    document, path = None, ""
    if key and key in given:
        entry = _text(given[key], f"{place}.{key}")
        if embedded is not None:
            document = _embedded(entry, embedded, f"documents.{name}")
        else:
            path = str((folder / entry).absolute())
            document = _collected(adapter, Path(path), folder, f"{place}.{key}")
    _refuse_blanks(given, _CONNECTOR_GUARDS, place)
    tools = _mapping(given.get("tools"), f"{place}.tools")
    for tool, item in tools.items():
        _refuse_blanks(_mapping(item, f"{place}.tools.{tool}"), _TOOL_GUARDS, f"{place}.tools.{tool}")
    return ConnectorEntry(
        kind,
        config={key: item for key, item in given.items() if key not in ours and key not in shared},
        settings={key: item for key, item in given.items() if key in shared},
        document=document,
        document_path=path,
        tools={tool: _mapping(item, f"{place}.tools.{tool}") for tool, item in tools.items()},
        people={key: _names(given.get(key), f"{place}.{key}") for key in CONNECTOR_DUTIES},
    )


def _collected(adapter: AdapterClass, path: Path, folder: Path, place: str) -> Document:
    if ":/" in str(path):
        raise BadConfig(f"{place}: expected a file, not a URL. Download the document and name its path.")
    with placed(place):
        return adapter.collect(path, replace(importing.limits(), document_root=folder))


def _embedded(entry: str, value: Any, place: str) -> Document:
    files = {}
    for name, content in _mapping(value, place).items():
        try:
            files[name] = content.encode() if isinstance(content, str) else base64.b64decode(content["base64"])
        except (TypeError, KeyError, ValueError):
            raise BadConfig(f"{place}.{name}: expected the file's text, or {{base64: ...}}.") from None
    if entry not in files:
        raise BadConfig(f"{place}: the file {entry} is missing.")
    return Document(entry, files)


def _role(value: Any, place: str) -> RoleEntry:
    given = _mapping(value, place)
    _only(given, ["description", "exempt", "grants"], place)
    grants = []
    for number, item in enumerate(_list(given.get("grants"), f"{place}.grants")):
        at = f"{place}.grants.{number}"
        rules = _mapping(item, at)
        _only(rules, ["tools", "select", *_keys(Rules)], at)
        _refuse_blanks(rules, _GRANT_GUARDS, at)
        tools, selector = _names(rules.pop("tools", None), f"{at}.tools"), None
        if "select" in rules:
            selector = read(Selector, _mapping(rules.pop("select"), f"{at}.select"), f"{at}.select")
            if any("*" in name for name in tools):
                raise BadConfig(f"{at}.select: a wildcard needs a grant of its own.")
        grants.append(GrantEntry(at, tools, rules, selector))
    exempt = _mapping(given["exempt"], f"{place}.exempt") if "exempt" in given else None
    return RoleEntry(_text(given.get("description") or "", f"{place}.description"), grants, exempt)


def _agent(value: Any, place: str) -> AgentEntry:
    given = _mapping(value, place)
    _only(given, ["roles", *AGENT_DUTIES, *_keys(AgentSettings)], place)
    roles = _names(given.pop("roles", None), f"{place}.roles")
    people = {key: _names(given.pop(key, None), f"{place}.{key}") for key in AGENT_DUTIES}
    return AgentEntry(given, roles, people)


def _keys(model: type[BaseModel]) -> list[str]:
    return [each.alias or name for name, each in model.model_fields.items()]


def _only(given: JSON, keys: Iterable[str], place: str) -> None:
    valid = set(keys)
    if lines := [f"{place}.{key}: {unknown_key(key, valid)}".removeprefix(".") for key in given if key not in valid]:
        raise BadConfig("\n".join(lines))


def _mapping(value: Any, place: str) -> JSON:
    """A copy, since an alias shares its anchor's value."""
    if not isinstance(value, dict | None):
        raise BadConfig(f"{place}: expected a mapping of `key: value` lines.")
    return dict(value or {})


def _list(value: Any, place: str) -> list[Any]:
    if not isinstance(value, list | None):
        raise BadConfig(f"{place}: expected a list, such as [a, b] or lines that start with `- `.")
    return value or []


def _text(value: Any, place: str) -> str:
    if not isinstance(value, str):
        raise BadConfig(f"{place}: expected text. Put a number, true or false in quotes.")
    return value


def _names(value: Any, place: str) -> list[str]:
    return [_text(item, f"{place}.{number}") for number, item in enumerate(_list(value, place))]
