"""Makes a connector's tools from its OpenAPI document and its hand-declared operations."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from registry.adapters import names
from registry.adapters.base import JSON, BadConfig, Description, Document, Limits
from registry.adapters.http.addresses import check_url
from registry.adapters.http.messages import HEADER_NAME
from registry.adapters.rest import swagger
from registry.adapters.rest.config import RestConfig
from registry.adapters.rest.operations import Operations, check_risk
from registry.adapters.rest.references import Files, Node
from registry.adapters.rest.requests import VARIABLE

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace", "query")
_EMPTY = Document("operations.json", {"operations.json": b'{"openapi": "3.1.0"}'})


class _Found(NamedTuple):
    method: str
    path: str
    item: Node
    operation: Node


def describe(config: RestConfig, document: Document | None, limits: Limits) -> Description:
    """An operation that cannot be imported becomes a warning. One declared by hand replaces its namesake."""
    if document is None and not config.operations:
        raise BadConfig("A REST connector needs an `openapi` document, `openapi_path` or `operations`.")
    warnings: list[str] = []
    imported = _from_document(config, Files(document, limits), warnings) if document else Description([])
    tools = {tool.name: tool for tool in imported.tools}
    maker = Operations(Files(_EMPTY, limits), config.supplies(), warnings)
    wanted = names.tool_names([(name, each.method, each.path) for name, each in config.operations.items()])
    for name, (given, declared) in zip(wanted, config.operations.items(), strict=True):
        with _explained(f"operations.{given}"):
            operation = Node(declared.as_openapi(name), _EMPTY.entry)
            tools[name] = maker.tool(name, declared.method, declared.path, Node({}, ""), operation)
    if not tools:
        raise BadConfig(" ".join(["The document has no operation that can be imported.", *warnings[:3]]))
    return Description(list(tools.values()), imported.defaults, list(dict.fromkeys(warnings)), imported.lacks_auth)


@contextmanager
def _explained(place: str, warnings: list[str] | None = None) -> Iterator[None]:
    """Turn whatever a malformed part causes into a warning that names it, or without `warnings` into `BadConfig`."""
    try:
        yield
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as exc:
        # A document can hold any type in any place. Checking each would double the importer.
        cause = str(exc).partition("\n")[0] if isinstance(exc, ValueError) else "A part of it has the wrong shape."
        if warnings is None:
            raise BadConfig(f"{place}: {cause}") from None
        warnings.append(f"{place} was not imported. {cause}")


def _from_document(config: RestConfig, files: Files, warnings: list[str]) -> Description:
    root, entry = files.root
    version = root.get("openapi", root.get("swagger")) if isinstance(root, dict) else None
    if not re.match(r"2(\.0)?$|3\.[0-2](\.|$)", str(version)):
        stated = f" It gives its version as {str(version)[:20]!r}." if version else ""
        raise BadConfig(f"{entry} is not a Swagger 2.0 or OpenAPI 3.0 to 3.2 document.{stated}")
    with _explained(entry):
        maker = Operations(files, config.supplies(), warnings)
        found = _operations(files, warnings)
    check_risk(root, entry)
    for each in found:
        check_risk(each.item.value, each.path)
        check_risk(each.operation.value, f"{each.method} {each.path}")
    tools = []
    given = [(str(each.operation.value.get("operationId") or ""), each.method, each.path) for each in found]
    for name, each in zip(names.tool_names(given), found, strict=True):
        with _explained(f"{name} ({each.method} {each.path})", warnings):
            tools.append(maker.tool(name, *each))
            servers = each.operation.value.get("servers") or each.item.value.get("servers")
            if servers and _server(servers) != _server(root.get("servers")):
                warnings.append(f"{_server(servers)} serves some operations, but all calls go to base_url.")
    has_credentials = config.auth or (config.tls and config.tls.cert)
    lacks_auth = not has_credentials and _declares_auth(root, found)
    try:
        return Description(tools, {"base_url": check_url(_base_url(root))}, lacks_auth=lacks_auth)
    except (ValueError, TypeError, AttributeError, LookupError):
        if not config.base_url:
            warnings.append("The document names no usable server. Set base_url.")
        return Description(tools, lacks_auth=lacks_auth)


def _declares_auth(root: JSON, found: list[_Found]) -> bool:
    """Many documents define a scheme and never apply it, so only an operation that says it is open counts as open."""
    if not (root.get("securityDefinitions") or (root.get("components") or {}).get("securitySchemes")):
        return False
    required = [each.operation.value.get("security", root.get("security")) for each in found]
    return not all(isinstance(ways, list) and (not ways or {} in ways) for ways in required)


def _operations(files: Files, warnings: list[str]) -> list[_Found]:
    found = []
    paths = files.follow(files.root.value.get("paths") or {}, files.root.file)
    for path, value in paths.value.items():
        if path.startswith("x-"):
            continue
        with _explained(path, warnings):
            item = files.follow(value or {}, paths.file)
            listed = {method.upper(): operation for method, operation in item.value.items() if method in _METHODS}
            for method, source in (listed | item.value.get("additionalOperations", {})).items():
                with _explained(f"{method} {path}", warnings):
                    operation = files.follow(source, item.file)
                    if not isinstance(operation.value, dict) or not HEADER_NAME.fullmatch(method):
                        raise BadConfig("It is not an operation.")
                    if method.upper() == "CONNECT":
                        raise BadConfig("The gateway opens no tunnels.")
                    found.append(_Found(method.upper(), path, item, operation))
    return found


def _base_url(root: JSON) -> str:
    return swagger.server(root).rstrip("/") if "swagger" in root else _server(root.get("servers"))


def _server(servers: list[JSON] | None) -> str:
    first = servers[0] if servers else {}
    defaults = {name: variable.get("default") for name, variable in (first.get("variables") or {}).items()}
    url = VARIABLE.sub(lambda found: str(defaults.get(found[1], found[0])), str(first.get("url", ""))).rstrip("/")
    return f"https:{url}" if url.startswith("//") else url
