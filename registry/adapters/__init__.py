"""Adapters, one folder per protocol. Each registers in the entry point group `agent_reach.adapters`."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from registry.adapters.base import Adapter, BadConfig

GROUP = "agent_reach.adapters"


def types() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


@cache
def load(connector_type: str) -> type[Adapter[Any]]:
    for entry in entry_points(group=GROUP, name=connector_type):
        adapter: type[Adapter[Any]] = entry.load()
        return adapter
    raise BadConfig(f"There is no connector type '{connector_type}'. The types are: {', '.join(types())}.")
