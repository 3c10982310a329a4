"""Adapters, one folder per protocol. Each registers in the entry point group `agent_reach.adapters`."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from registry.adapters.base import Adapter, BadConfig
from registry.adapters.mapping.adapter import with_mapping
from registry.adapters.missing import placeholder_class

GROUP = "agent_reach.adapters"


def types() -> list[str]:
    """Every declared type, whether or not its extra is installed. Imports none of them."""
    return sorted(entry_points(group=GROUP).names)


@cache
def load(connector_type: str) -> type[Adapter[Any]]:
    """The type's adapter, with `mapping` added. Raises `BadConfig`."""
    for entry in entry_points(group=GROUP, name=connector_type):
        try:
            return with_mapping(entry.load())
        except ImportError as exc:
            raise BadConfig(_lacking(entry, exc)) from exc
    raise BadConfig(f"There is no connector type '{connector_type}'. The types are: {', '.join(types())}.")


def problem(connector_type: str) -> str:
    """Why this process cannot use the type, or nothing. For pages and lists that must go on without it."""
    try:
        load(connector_type)
    except BadConfig as exc:
        return str(exc)
    return ""


def available(connector_type: str) -> type[Adapter[Any]]:
    """`load`, or a stand-in that refuses every call."""
    why = problem(connector_type)
    return placeholder_class(why) if why else load(connector_type)


def _lacking(entry: EntryPoint, error: ImportError) -> str:
    start = f"The connector type '{entry.name}'"
    if not (entry.extras and entry.dist and isinstance(error, ModuleNotFoundError)):
        return f"{start} cannot be loaded: {error}."
    extras = ",".join(entry.extras)
    return f"{start} needs the extra `{extras}`, since {error.name} is missing. Install {entry.dist.name}[{extras}]."
