import asyncio
from functools import cache
from pathlib import Path

from registry import adapters
from registry.adapters.base import Limits
from registry.settings import read

CRM = Path(__file__).with_name("crm") / "crm.wsdl"


def soap(secrets=None, limits=None, **config):
    kind = adapters.load("soap")
    return kind(read(kind.config_class, config), secrets or {}, limits or Limits())


def collect(path=CRM):
    return adapters.load("soap").collect(path, Limits())


def describe(path=CRM, **config):
    return asyncio.run(soap(**config).describe(collect(path)))


@cache
def _usual():
    return describe()


def tools(path=CRM, **config):
    found = _usual() if path == CRM and not config else describe(path, **config)
    return {tool.name: tool for tool in found.tools}
