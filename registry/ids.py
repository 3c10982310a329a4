"""Tells the audit log which of a tool's parameters stand where in its path."""

from functools import lru_cache

from audit.ids import Finder
from registry.adapters.mapping.importer import KEY as MAPPING
from registry.catalogue import LiveVersion


@lru_cache(maxsize=4096)
def finder(version: LiveVersion) -> Finder:
    spec = version.spec
    operation, renames = spec.operation, {}
    if MAPPING in operation:
        operation, renames = operation["operation"], operation[MAPPING]["params"]
    arguments = {}
    parameters = operation.get("parameters")
    if isinstance(parameters, dict):
        for argument, rule in parameters.items():
            if isinstance(rule, dict) and rule.get("in") == "path":
                arguments[rule["name"]] = renames.get(argument, {}).get("name", argument)
    return Finder(spec.name, spec.path, arguments)
