"""Which parameters a tool's mapping renames, for the rules that knew them by the system's names."""

from registry.adapters.base import JSON
from registry.adapters.mapping import values
from registry.adapters.mapping.importer import KEY


def renames(operation: JSON) -> dict[values.Steps, str]:
    """The path of each in mapped names, with the system's name for it."""
    rules = operation[KEY]["params"] if KEY in operation else {}
    found = {}
    for path, rule in values.walk(rules):
        shown = values.shown_path(path, rules)
        if shown and "name" in rule:
            found[tuple(shown)] = path[-1]
    return found
