"""`${NAME}` in a configuration: a value from the command's environment, for what differs between installations."""

import os
import re
from fnmatch import fnmatchcase
from typing import Any

from reach_project.conf.keys import KEYS
from registry.adapters.base import BadConfig

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
# What decides calls, by section and key. A reviewer must be able to read it in the file.
RULES = {
    "connectors": (
        *("type", "tools", "approve_writes", "labels", "watch_labels", "refusals", "refusal_codes"),
        *("mapping", "tables", "statements", "workflows"),
    ),
    "agents": ("roles", "user", "sign_in", "tenants", "scenes"),
}

_REFERENCE = re.compile(rf"\$\$\{{|\$\{{(?:({NAME})\}})?")
_SECRETS = (
    *("REACH_SECRET_*", "DATABASE_URL", "BROKER_URL", "EMAIL_URL", *(key.variable for key in KEYS)),
    *("*PASSWORD", "*SECRET", "*TOKEN", "*API_KEY", "*PRIVATE_KEY", "*SECRET_KEY", "*SECRET_ACCESS_KEY"),
)
_ESCAPE = "For the characters themselves, write $${."


def expand(value: Any, path: tuple[str, ...]) -> Any:
    """A variable fills in text after the file is parsed, so its value can add no key."""
    if isinstance(value, dict):
        for key in value:
            if re.search(rf"\$\{{{NAME}\}}", key):
                raise BadConfig("a key takes no variable.", ".".join([*path, key]))
        return {key: expand(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [expand(item, (*path, str(number))) for number, item in enumerate(value)]
    if isinstance(value, str):
        return _REFERENCE.sub(lambda found: _value(found, path), value)
    return value


def escape(value: Any) -> Any:
    """The inverse of `expand`."""
    if isinstance(value, dict):
        return {key: escape(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escape(item) for item in value]
    if isinstance(value, str):
        return value.replace("${", "$${")
    return value


def _is_rule(path: tuple[str, ...]) -> bool:
    if path[2:3] == ("environments",):  # An environment has the keys of its connector.
        path = (*path[:2], *path[4:])
    return path[0] not in RULES or len(path) < 3 or path[2] in RULES[path[0]]


def _value(found: re.Match[str], path: tuple[str, ...]) -> str:
    name, place = found[1], ".".join(path)
    if found[0] == "$${":
        return "${"
    if _is_rule(path):
        if not name:  # No variable has such a name, so it is for the rule checker to judge.
            return found[0]
        raise BadConfig(f"rules take no variables, so write the value of {name} here. {_ESCAPE}", place)
    if not name:
        raise BadConfig(f"a variable is written ${{NAME}}, with no default. {_ESCAPE}", place)
    if path[-1] in ("secret", "password") or any(fnmatchcase(name.upper(), pattern) for pattern in _SECRETS):
        raise BadConfig(
            f"{name} looks like a secret, and the value of a variable is stored and printed. "
            "Give a secret's name here, and its value to the gateway.",
            place,
        )
    # CI systems set an unknown variable to the empty text.
    if not (value := os.environ.get(name, "").strip()):
        raise BadConfig(f"the variable {name} is not set, or is empty. {_ESCAPE}", place)
    return value
