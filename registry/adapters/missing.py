"""Stands in for an adapter that this process cannot load, so that one connector's lack breaks no page or list."""

from functools import cache
from typing import Any, NoReturn

from pydantic import ConfigDict

from registry.adapters.base import JSON, Adapter, BadConfig, Config, Permanent


class AnyConfig(Config):
    model_config = ConfigDict(extra="ignore")

    def destination(self) -> JSON:
        return {}


@cache
def placeholder_class(problem: str) -> type[Adapter[Any]]:
    class Missing(Adapter[AnyConfig]):
        config_class = AnyConfig

        async def describe(self, document: object) -> NoReturn:
            raise BadConfig(problem)

        async def check(self, invocation: object = None) -> NoReturn:
            raise Permanent(problem)

        preview = execute = check

    return Missing
